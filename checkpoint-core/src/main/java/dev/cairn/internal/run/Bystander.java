package dev.cairn.internal.run;

import dev.cairn.internal.ranks.Membership;
import dev.cairn.internal.ranks.PollDeadline;
import dev.cairn.internal.store.Claim;
import dev.cairn.internal.store.OpenStore;
import java.io.IOException;
import java.time.Duration;
import java.time.Instant;
import java.util.Collections;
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

  private final OpenStore store;
  private final String run;
  private final Membership membership;
  private final Instant opened;
  private boolean skipped;
  private boolean settled;

  Bystander(OpenStore store, String run, Membership membership) {
    this.store = store;
    this.run = run;
    this.membership = membership;
    this.opened = store.now();
  }

  /** A save waits for no other rank, so the chief has the rank time-out to open the run. */
  void skipsSave() throws IOException {
    skipped = true;
    if (!settled && store.now().isAfter(opened.plus(membership.timeout())) && !mayHaveChief()) {
      throw noChief();
    }
  }

  void close() throws IOException {
    Duration wait = Collections.min(List.of(LAST_WAIT, membership.timeout()));
    PollDeadline deadline = new PollDeadline(wait, membership.ranks());
    while (skipped && !settled && !mayHaveChief()) {
      if (!deadline.pause()) {
        throw noChief();
      }
    }
  }

  private boolean mayHaveChief() {
    try {
      settled = Claim.tickets(store, run).highest() > 0;
      return settled;
    } catch (IOException e) {
      // A failing store is for the chief to tolerate or to report.
      log.debug("Cannot look for the chief of run {}", run, e);
      return true;
    }
  }

  private IOException noChief() {
    skipped = false;
    return new IOException(
        ("Nothing that %s saved to run %s in %s is stored, because no chief has opened that run."
                + " If this process is a job of its own, say so: Ranks.single() in Java, or rank=0, world_size=1 in Python."
                + " Otherwise give all ranks the same store and run name")
            .formatted(membership.ranks(), run, store.location()));
  }
}
