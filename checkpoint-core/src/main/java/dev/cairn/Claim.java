package dev.cairn;

import dev.cairn.spi.LocalFiles;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;

/** One start of a run. The highest claim is the only one that may commit and delete. */
record Claim(Root root, String run, long epoch, long lastSequence) {
  private static final Pattern EPOCH = Pattern.compile("[0-9]{1,18}");

  /** Takes the epoch after every claim and every checkpoint, which may have come without claims. */
  static Claim take(Root root, String run) throws IOException {
    try {
      List<RunId> series = new Catalog(root).series(run);
      long lastSequence = series.stream().mapToLong(RunId::sequence).max().orElse(0);
      long epoch =
          Math.max(highest(root, run), series.stream().mapToLong(RunId::epoch).max().orElse(0));
      byte[] claim =
          Json.strings(
              Map.of("nonce", Root.newNonce(), "claimed_at", root.options().now().toString()));
      do {
        epoch++;
      } while (!root.create(Layout.claims(run) + epoch, claim));
      return new Claim(root, run, epoch, lastSequence);
    } catch (IOException e) {
      throw new IOException(
          "Cannot open run "
              + run
              + " for writing in "
              + root.location()
              + ": "
              + LocalFiles.reason(e),
          e);
    }
  }

  static long highest(Root root, String run) throws IOException {
    return root.backend().children(Layout.claims(run)).stream()
        .filter(name -> EPOCH.matcher(name).matches())
        .mapToLong(Long::parseLong)
        .max()
        .orElse(0);
  }

  void check() throws IOException {
    check(highest(root, run));
  }

  void check(long seen) throws StaleWriterException {
    if (seen > epoch) {
      throw stale(root, run, epoch, seen);
    }
  }

  static StaleWriterException stale(Root root, String run, long epoch, long seen) {
    return new StaleWriterException(
        ("Run %s in %s was started again, as epoch %s, while this process held epoch %s. This"
                + " process must stop. Two jobs that share a root need different run names")
            .formatted(run, root.location(), seen, epoch));
  }
}
