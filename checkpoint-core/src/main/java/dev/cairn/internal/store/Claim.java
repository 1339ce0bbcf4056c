package dev.cairn.internal.store;

import dev.cairn.StaleWriterException;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.RunId;
import dev.cairn.spi.LocalFiles;
import java.io.IOException;
import java.util.List;

/** One start of a run, numbered from 1. Only the highest may commit and delete. */
public record Claim(OpenStore store, String run, long start, long lastSequence) {
  /**
   * Takes the number after every claim and every checkpoint, which may have come without claims.
   */
  public static Claim take(OpenStore store, String run) throws IOException {
    try {
      List<RunId> series = new Catalog(store).series(run);
      long lastSequence = series.stream().mapToLong(RunId::sequence).max().orElse(0);
      return new Claim(store, run, tickets(store, run).take(lastStart(series)), lastSequence);
    } catch (IOException e) {
      throw new IOException(
          "Cannot open run %s for writing in %s: %s"
              .formatted(run, store.location(), LocalFiles.reason(e)),
          e);
    }
  }

  public static Tickets tickets(OpenStore store, String run) {
    return new Tickets(store, Layout.claims(run));
  }

  private static long lastStart(List<RunId> series) {
    return series.stream().mapToLong(RunId::start).max().orElse(0);
  }

  public void check() throws IOException {
    check(List.of());
  }

  /**
   * Throws if a later start shows in the claims, or among these ids.
   *
   * @return the ids that have a {@link RemovalHint}, which the same listing shows
   */
  public List<String> check(List<RunId> series) throws IOException {
    List<String> names = store.backend().children(Layout.claims(run));
    long seen = Math.max(Tickets.highest(names), lastStart(series));
    if (seen > start) {
      throw new StaleWriterException(
          ("Run %s in %s was started again, as start %s, while this process was start %s. This"
                  + " process must stop. Two jobs that share a root need different run names")
              .formatted(run, store.location(), seen, start));
    }
    return RemovalHint.among(names);
  }
}
