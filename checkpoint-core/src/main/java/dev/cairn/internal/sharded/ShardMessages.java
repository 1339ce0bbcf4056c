package dev.cairn.internal.sharded;

import dev.cairn.internal.format.Json;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.Names;
import dev.cairn.internal.format.RunId;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.store.Claim;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.store.UnfinishedMarker;
import dev.cairn.internal.task.Workers;
import java.io.IOException;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.stream.Collectors;

/**
 * What the ranks of one sharded save leave for each other under {@code <id>/ranks/}. The chief's
 * messages lie there, and those to the chief in a directory below, so that only the chief lists an
 * entry for every rank.
 */
public record ShardMessages(OpenStore store, String id) {
  /** From the chief: it will never commit. */
  public static final String ABORTED = "aborted";

  /** From the chief: it cannot tell whether it has committed. */
  public static final String UNKNOWN = "unknown";

  static final String PARTS = "parts/";

  /** The pauses between them add up to a second. */
  private static final int MOST_LOOKS = 10;

  /** From another rank: a manifest of its part, which is durable. */
  public static String receipt(int rank) {
    return PARTS + rank + ".json";
  }

  /** From another rank: its part will not come. */
  public static String failure(int rank) {
    return PARTS + rank + ".failed";
  }

  public String key(String name) {
    return Layout.ranks(id) + name;
  }

  /** Throws if the run has been started again since this save began. */
  public void checkCurrent() throws IOException {
    RunId parsed = RunId.parse(id).orElseThrow();
    new Claim(store, parsed.run(), parsed.start(), 0).check();
  }

  public Set<String> names() throws IOException {
    return Set.copyOf(store.backend().children(Layout.ranks(id)));
  }

  /**
   * Returns the messages to the chief.
   *
   * @param seen whether there have been some. Until then it lists from the top down, because NFS
   *     would remember that a directory was not found.
   */
  public Set<String> parts(boolean seen) throws IOException {
    if (!seen) {
      store.backend().names(Layout.directory(id));
      if (!names().contains(PARTS)) {
        return Set.of();
      }
    }
    return store.backend().names(key(PARTS)).stream()
        .map(name -> PARTS + name)
        .collect(Collectors.toSet());
  }

  /** Tells the other ranks of a failure, as far as the store allows. */
  public void report(String name, Exception failure) {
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

  /** On a mount without links, a message has its name before its content. */
  public String reasonIn(String name) throws IOException {
    for (int looks = 1; ; looks++) {
      Optional<byte[]> message = store.blobs().readSmall(key(name));
      Optional<String> reason = message.map(json -> Json.parseStrings(json).get("reason"));
      if (reason.isPresent() || message.isEmpty() || looks == MOST_LOOKS) {
        return reason.orElse("no reason was left");
      }
      Workers.pause(1L << looks);
    }
  }
}
