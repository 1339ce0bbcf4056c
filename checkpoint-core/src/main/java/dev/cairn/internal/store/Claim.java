package dev.cairn.internal.store;

import dev.cairn.StaleWriterException;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.RunId;
import dev.cairn.internal.shared.LocalFiles;
import java.io.IOException;
import java.util.List;

/** One start of a run, numbered from 1. Only the highest may commit and delete. */
public record Claim(OpenStore store, String run, long start, long lastSequence) {
  /**
   * Takes the number after every claim and every checkpoint, which may have come without claims.
   */
  public static Claim take(OpenStore store, String run, Attempt attempt) throws IOException {
    try {
      List<RunId> series = new Catalog(store).members(run);
      long lastSequence = series.stream().mapToLong(RunId::sequence).max().orElse(0);
      return new Claim(
          store, run, tickets(store, run).take(lastStart(series), attempt), lastSequence);
    } catch (IOException e) {
      throw cannotOpen(store, run, e);
    }
  }

  public static IOException cannotOpen(OpenStore store, String run, IOException cause) {
    return cause instanceof StaleWriterException
        ? cause
        : new IOException(
            "Cannot open run %s for writing in %s: %s"
                .formatted(run, store.location(), LocalFiles.reason(cause)),
            cause);
  }

  public Claim in(OpenStore view) {
    return new Claim(view, run, start, lastSequence);
  }

  public static Tickets tickets(OpenStore store, String run) {
    return new Tickets(store, Layout.claims(run));
  }

  public static long lastStart(List<RunId> series) {
    return series.stream().mapToLong(RunId::start).max().orElse(0);
  }

  public void check() throws IOException {
    check(List.of());
  }

  /**
   * Throws if a later start shows in the claims or among these ids, or if this claim is gone.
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
    if (!names.contains(Long.toString(start))) {
      throw new StaleWriterException(
          ("The claim of run %s has vanished from %s. The volume was unmounted, or the store was"
                  + " emptied or replaced, so this process saves nothing more there. Put the store back, and start the job again")
              .formatted(run, store.location()));
    }
    return RemovalHint.among(names);
  }
}
