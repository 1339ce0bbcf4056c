package dev.cairn.internal.run;

import dev.cairn.internal.format.Json;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.Names;
import dev.cairn.internal.format.RunId;
import dev.cairn.internal.store.Claim;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.store.UnfinishedMarker;
import dev.cairn.internal.task.Workers;
import dev.cairn.spi.LocalFiles;
import java.io.IOException;
import java.util.Map;
import java.util.Set;

/** What the ranks of one sharded save leave for each other under {@code <id>/ranks/}. */
record ShardMessages(OpenStore store, String id) {
  /** From the chief: it will never commit. */
  static final String ABORTED = "aborted";

  /** From the chief: it cannot tell whether it has committed. */
  static final String UNKNOWN = "unknown";

  /** From another rank: a manifest of its part, which is durable. */
  static String receipt(int rank) {
    return rank + ".json";
  }

  /** From another rank: its part will not come. */
  static String failure(int rank) {
    return rank + ".failed";
  }

  String key(String name) {
    return Layout.ranks(id) + name;
  }

  /** Throws if the run has been started again since this save began. */
  void checkCurrent() throws IOException {
    RunId parsed = RunId.parse(id).orElseThrow();
    new Claim(store, parsed.run(), parsed.start(), 0).check();
  }

  Set<String> names() throws IOException {
    return Set.copyOf(store.backend().children(Layout.ranks(id)));
  }

  /** Tells the other ranks of a failure, as far as the store allows. */
  void report(String name, Exception failure) {
    try {
      Workers.despiteInterrupt(
          () -> {
            if (UnfinishedMarker.read(store, id).isPresent()) {
              store
                  .blobs()
                  .create(
                      key(name),
                      Json.strings(Map.of("reason", Names.brief(LocalFiles.reason(failure)))));
            }
          });
    } catch (IOException e) {
      failure.addSuppressed(e);
    }
  }

  String reasonIn(String name) throws IOException {
    return store
        .blobs()
        .readSmall(key(name))
        .map(json -> Json.parseStrings(json).get("reason"))
        .orElse("no reason was left");
  }
}
