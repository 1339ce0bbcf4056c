package dev.cairn.internal.store;

import dev.cairn.StaleWriterException;
import dev.cairn.internal.format.Json;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.Names;
import dev.cairn.internal.format.RunId;
import dev.cairn.spi.LocalFiles;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;

/** One start of a run. The highest claim is the only one that may commit and delete. */
public record Claim(OpenStore store, String run, long start, long lastSequence) {
  private static final Pattern START = Pattern.compile("[0-9]{1,18}");

  /**
   * Takes the number after every claim and every checkpoint, which may have come without claims.
   */
  public static Claim take(OpenStore store, String run) throws IOException {
    try {
      List<RunId> series = new Catalog(store).series(run);
      long lastSequence = series.stream().mapToLong(RunId::sequence).max().orElse(0);
      long start =
          Math.max(highest(store, run), series.stream().mapToLong(RunId::start).max().orElse(0));
      byte[] claim =
          Json.strings(Map.of("nonce", Names.newNonce(), "claimed_at", store.now().toString()));
      do {
        start++;
      } while (!store.blobs().create(Layout.claims(run) + start, claim));
      return new Claim(store, run, start, lastSequence);
    } catch (IOException e) {
      throw new IOException(
          "Cannot open run %s for writing in %s: %s"
              .formatted(run, store.location(), LocalFiles.reason(e)),
          e);
    }
  }

  public static long highest(OpenStore store, String run) throws IOException {
    return store.backend().children(Layout.claims(run)).stream()
        .filter(name -> START.matcher(name).matches())
        .mapToLong(Long::parseLong)
        .max()
        .orElse(0);
  }

  public void check() throws IOException {
    check(highest(store, run));
  }

  public void check(long seen) throws StaleWriterException {
    if (seen > start) {
      throw stale(store, run, start, seen);
    }
  }

  public static StaleWriterException stale(OpenStore store, String run, long start, long seen) {
    return new StaleWriterException(
        ("Run %s in %s was started again, as start %s, while this process was start %s. This"
                + " process must stop. Two jobs that share a root need different run names")
            .formatted(run, store.location(), seen, start));
  }
}
