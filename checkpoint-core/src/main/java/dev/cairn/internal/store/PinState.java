package dev.cairn.internal.store;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.cairn.internal.format.Json;
import dev.cairn.internal.format.Layout;
import java.io.IOException;
import java.util.Map;

/**
 * What {@code notes/pin} says. Pinners, deleters and sweepers all try to create that one blob, so
 * one of them wins.
 */
public enum PinState {
  /** There is no such note. */
  OPEN(Map.of()),
  /** A pinner won. This is also the safe reading of a note that is torn or unknown. */
  PINNED(Map.of("kind", "pin")),
  /** A deleter won. It may yet act at any time, so this is never taken back. */
  DELETING(Map.of("kind", "deletion")),
  /** A sweeper won. Whether it is still at work shows in its announcement, not here. */
  SWEPT(Map.of("kind", "deletion", "by", "sweep"));

  private final String json;

  PinState(Map<String, String> fields) {
    json = new String(Json.strings(fields), UTF_8);
  }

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

  /** Tries to create the note, and returns what it says then. */
  PinState place(OpenStore store, String id) throws IOException {
    return store.blobs().create(key(id), json.getBytes(UTF_8)) ? this : read(store, id);
  }

  public static String key(String id) {
    return Layout.notes(id) + Notes.PIN;
  }
}
