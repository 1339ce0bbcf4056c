package dev.cairn.internal.ranks;

import dev.cairn.Collective;
import dev.cairn.Ranks;
import dev.cairn.internal.shared.LentCollective;
import dev.cairn.internal.store.Claim;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.task.Io;
import java.time.Duration;
import java.util.List;
import java.util.function.BooleanSupplier;
import org.jspecify.annotations.Nullable;

/**
 * One process's place among the ranks of a run, and the ways in which it reaches the others.
 *
 * @param patient the store, with its requests repeated after a failure
 * @param dropped says whether the save that is running should make way for the last one
 * @param checkAlive throws if one of these ranks is known to have been started again
 */
public record Membership(
    RankGroup group,
    OpenStore patient,
    Duration timeout,
    BooleanSupplier dropped,
    Io.Task<List<Integer>> checkAlive) {
  /**
   * Joins through the caller's own collective if there is one, and otherwise through the store.
   *
   * @param meeting the view of the store in which the ranks then meet
   */
  public static Membership of(
      OpenStore patient,
      OpenStore meeting,
      BooleanSupplier dropped,
      String run,
      Ranks ranks,
      @Nullable Claim claim,
      @Nullable Collective own,
      Duration timeout) {
    if (own != null && !(own instanceof LentCollective)) {
      // The caller's own collective may rely on the bytes that it is given, so they carry no tag.
      return new Membership(
          new RankGroup(ranks, () -> own, ""), patient, timeout, dropped, missing -> {});
    }
    StorageCollective collective = new StorageCollective(meeting, run, ranks, claim, timeout);
    return new Membership(
        new RankGroup(
            ranks,
            () -> own instanceof LentCollective lent && lent.isAvailable() ? own : collective,
            "gatherOnAllRanks"),
        patient,
        timeout,
        dropped,
        collective::checkAlive);
  }

  /** Starts a wait within a save, of this many time-outs. */
  public PollDeadline deadline(int timeouts) {
    return new PollDeadline(timeout.multipliedBy(timeouts), ranks(), dropped);
  }

  public Ranks ranks() {
    return group.ranks();
  }
}
