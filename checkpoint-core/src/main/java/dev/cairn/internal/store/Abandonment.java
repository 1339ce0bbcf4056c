package dev.cairn.internal.store;

import dev.cairn.internal.format.Json;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.RunId;
import java.io.IOException;
import java.util.Map;
import java.util.Optional;

/**
 * The record that a run's save was swept, so that whatever lands under its id afterwards is debris.
 * It lies outside the id's directory, to outlive the mark. Other ids may be used again, and get
 * none.
 */
public final class Abandonment {
  private Abandonment() {}

  public static boolean exists(OpenStore store, String id) throws IOException {
    Optional<String> key = RunId.parse(id).map(Layout::abandoned);
    return key.isPresent() && store.blobs().readSmall(key.get()).isPresent();
  }

  static void record(OpenStore store, String id) throws IOException {
    Optional<String> key = RunId.parse(id).map(Layout::abandoned);
    if (key.isPresent()) {
      store.blobs().create(key.get(), Json.strings(Map.of("kind", "abandoned")));
    }
  }

  /** Lets a copy that was swept be made again. */
  public static void erase(OpenStore store, String id) throws IOException {
    if (exists(store, id)) {
      store.blobs().delete(Layout.abandoned(RunId.parse(id).orElseThrow()));
    }
  }
}
