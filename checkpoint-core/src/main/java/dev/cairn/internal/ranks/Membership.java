package dev.cairn.internal.ranks;

import dev.cairn.internal.store.Claim;
import dev.cairn.Collective;
import dev.cairn.internal.task.Io;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.Ranks;
import java.time.Duration;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * One process's place among the ranks of a run, and the ways in which it reaches the others.
 *
 * @param patient the store, with its requests repeated after a failure
 * @param checkAlive throws if one of these ranks is known to have been started again
 */
public record Membership(
    RankGroup group, OpenStore patient, Duration timeout, Io.Task<List<Integer>> checkAlive) {
  /** Joins through the caller's own collective if there is one, and otherwise through the store. */
  public static Membership of(
      OpenStore patient,
      OpenStore forCollective,
      String run,
      Ranks ranks,
      @Nullable Claim claim,
      @Nullable Collective own,
      Duration timeout) {
    if (own != null) {
      // The caller's own collective may rely on the bytes that it is given, so they carry no tag.
      return new Membership(new RankGroup(ranks, own, ""), patient, timeout, missing -> {});
    }
    StorageCollective collective = new StorageCollective(forCollective, run, ranks, claim, timeout);
    return new Membership(
        new RankGroup(ranks, collective, "gatherOnAllRanks"),
        patient,
        timeout,
        collective::checkAlive);
  }

  public Ranks ranks() {
    return group.ranks();
  }
}
