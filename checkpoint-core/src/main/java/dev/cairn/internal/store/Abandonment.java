package dev.cairn.internal.store;

import dev.cairn.internal.format.Json;
import dev.cairn.internal.format.Layout;
import dev.cairn.spi.WriteRefusedException;
import java.io.IOException;
import java.nio.file.AccessDeniedException;
import java.util.Map;
import java.util.Optional;

/**
 * The record that a save under a made-up id was swept, so that whatever lands under its id
 * afterwards is debris. It lies outside the id's directory, to outlive the mark. An id that was
 * chosen, as a copy's is, may be used again and gets none.
 */
public final class Abandonment {
  private Abandonment() {}

  public static boolean exists(OpenStore store, String id) throws IOException {
    Optional<String> key = Layout.abandoned(id);
    try {
      return key.isPresent() && store.blobs().readSmall(key.get()).isPresent();
    } catch (AccessDeniedException e) {
      // Somebody who may not see the writers' records leaves such debris to them.
      return false;
    }
  }

  /** Records the id, and returns false if the store refuses, as a full one does. */
  public static boolean record(OpenStore store, String id) throws IOException {
    Optional<String> key = Layout.abandoned(id);
    try {
      return key.isEmpty()
          || store.blobs().create(key.get(), Json.strings(Map.of("kind", "abandoned")));
    } catch (WriteRefusedException e) {
      return false;
    }
  }

  /** Lets a caller choose an id that was once made up and swept. */
  public static void erase(OpenStore store, String id) throws IOException {
    if (exists(store, id)) {
      store.blobs().delete(Layout.abandoned(id).orElseThrow());
    }
  }
}
