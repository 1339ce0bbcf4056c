package dev.cairn.internal.store;

import dev.cairn.internal.format.Json;
import dev.cairn.internal.format.Layout;
import java.io.IOException;
import java.util.Map;

/**
 * What {@code notes/pin} says. In the stores of releases before 0.3.0, deleters and sweepers took
 * that name too.
 */
public enum PinState {
  /** There is no such note. */
  OPEN,
  /** This is also the safe reading of a note that is torn or unknown. */
  PINNED,
  /** A deleter has been here, and may have removed files. */
  DELETING,
  /** A sweeper has been here. Whether it is still at work shows in its announcement. */
  SWEPT;

  public static PinState of(byte[] note) {
    Map<String, String> fields = Json.parseStrings(note);
    if (!"deletion".equals(fields.get("kind"))) {
      return PINNED;
    }
    return "sweep".equals(fields.get("by")) ? SWEPT : DELETING;
  }

  public static PinState read(OpenStore store, String id) throws IOException {
    return store.blobs().readSmall(key(id)).map(PinState::of).orElse(OPEN);
  }

  public static String key(String id) {
    return Layout.notes(id) + Notes.PIN;
  }
}
