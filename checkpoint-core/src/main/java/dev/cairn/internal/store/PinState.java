package dev.cairn.internal.store;

import dev.cairn.internal.format.Json;
import dev.cairn.internal.format.Layout;
import java.io.IOException;
import java.util.Map;

/**
 * What {@code notes/pin} says of a checkpoint. A pinner and a deleter both try to create that one
 * blob, so exactly one of them wins, whoever else is about and whenever either is killed.
 */
public enum PinState {
  /** There is no such note. */
  OPEN,
  /** A pinner won. This is also the safe reading of a note that is torn. */
  PINNED,
  /** A deleter won. It may yet act at any time, so this is never taken back. */
  CONDEMNED;

  private static final String DELETION = "deletion";

  public static PinState read(OpenStore store, String id) throws IOException {
    return store
        .blobs()
        .readSmall(key(id))
        .map(note -> DELETION.equals(Json.parseStrings(note).get("kind")) ? CONDEMNED : PINNED)
        .orElse(OPEN);
  }

  /** Returns whether the checkpoint now has this fate, by this call or by an earlier one. */
  boolean seal(OpenStore store, String id) throws IOException {
    return store
        .blobs()
        .create(key(id), Json.strings(Map.of("kind", this == CONDEMNED ? DELETION : Notes.PIN)));
  }

  static String key(String id) {
    return Layout.notes(id) + Notes.PIN;
  }
}
