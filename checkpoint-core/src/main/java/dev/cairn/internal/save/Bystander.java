package dev.cairn.internal.save;

import dev.cairn.internal.format.RunId;
import dev.cairn.internal.ranks.Membership;
import dev.cairn.internal.ranks.PollDeadline;
import dev.cairn.internal.store.Catalog;
import dev.cairn.internal.store.Claim;
import dev.cairn.internal.store.OpenStore;
import java.io.IOException;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayDeque;
import java.util.Collections;
import java.util.Deque;
import java.util.List;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A rank that leaves its saves to the chief. It makes sure that there is one: independent jobs that
 * one launcher has started look like ranks, and all but the first would never store anything.
 */
final class Bystander {
  private static final Logger log = LoggerFactory.getLogger(Bystander.class);
  private static final Duration LAST_WAIT = Duration.ofSeconds(30);
  private static final int MOST_STEPS = 1_000;

  private final OpenStore store;
  private final String run;
  private final Membership membership;
  private final Instant opened;
  private final Deque<Long> skipped = new ArrayDeque<>();
  private boolean settled;

  Bystander(OpenStore store, String run, Membership membership) {
    this.store = store;
    this.run = run;
    this.membership = membership;
    this.opened = store.now();
  }

  /** A save waits for no other rank, so the chief has the rank time-out to open the run. */
  void skipsSave(long step) throws IOException {
    skipped.addLast(step);
    if (skipped.size() > MOST_STEPS) {
      skipped.removeFirst();
    }
    if (!settled && store.now().isAfter(opened.plus(membership.timeout())) && !mayHaveChief()) {
      throw noChief();
    }
  }

  void close() throws IOException {
    Duration wait = Collections.min(List.of(LAST_WAIT, membership.timeout()));
    PollDeadline deadline = new PollDeadline(wait, membership.ranks());
    while (!skipped.isEmpty() && !settled && !mayHaveChief()) {
      if (!deadline.pause()) {
        throw noChief();
      }
    }
  }

  private boolean mayHaveChief() {
    try {
      long start = Claim.tickets(store, run).highest();
      settled = start > 0 && mayBeThisLaunch(start);
      return settled;
    } catch (IOException e) {
      // A failing store is for the chief to tolerate or to report.
      log.debug("Cannot look for the chief of run {}", run, e);
      return true;
    }
  }

  /**
   * An earlier launch's start has checkpoints, all of them older than this rank and of other steps.
   */
  private boolean mayBeThisLaunch(long start) throws IOException {
    Catalog catalog = new Catalog(store);
    List<RunId> saves = catalog.series(run).stream().filter(id -> id.start() >= start).toList();
    return saves.isEmpty()
        || saves.stream().anyMatch(id -> skipped.stream().anyMatch(id::isOfStep))
        || !catalog.manifest(Collections.max(saves).id()).metadata().createdAt().isBefore(opened);
  }

  private IOException noChief() {
    skipped.clear();
    return new IOException(
        ("Nothing that %s saved to run %s in %s is stored, because no chief has opened that run."
                + " If this process is a job of its own, say so: Ranks.single() in Java, or rank=0, world_size=1 in Python."
                + " Otherwise give all ranks the same store and run name")
            .formatted(membership.ranks(), run, store.location()));
  }
}
