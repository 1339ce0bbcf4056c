package dev.cairn.internal.ranks;

import dev.cairn.internal.task.Io;
import java.io.IOException;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.function.BooleanSupplier;

/**
 * Finds the most drastic of the ranks' choices, as often as the collective's speed allows. Ranks
 * cannot meet by the clock, so at each meeting they agree in how many calls the next is.
 */
public final class DecisionPacer {
  private static final long LEAST_INTERVAL_NANOS = TimeUnit.SECONDS.toNanos(1);
  private static final long MOST_INTERVAL_NANOS = TimeUnit.SECONDS.toNanos(5);

  private final RankGroup group;
  private final boolean slow;
  private final BooleanSupplier hasBusiness;
  private final Io.Action business;
  private long stride = 1;
  private long calls;
  private long lastEnd = System.nanoTime();
  private long lastCost;

  /**
   * Paces a group. A slow one is too slow to meet at every training step.
   *
   * @param business what all ranks do at a meeting, if one of them {@code hasBusiness}
   */
  public DecisionPacer(
      RankGroup group, boolean slow, BooleanSupplier hasBusiness, Io.Action business) {
    this.hasBusiness = hasBusiness;
    this.business = business;
    this.group = group;
    this.slow = slow;
  }

  /**
   * Returns the highest of the ranks' choices if they meet at this call, and otherwise the lowest.
   */
  public <E extends Enum<E>> E decide(E choice, E lowest) throws IOException {
    if (group.ranks().worldSize() == 1) {
      return choice;
    } else if (++calls < stride) {
      return lowest;
    }
    long start = System.nanoTime();
    long perCall = Math.max(1, (start - lastEnd) / calls);
    long interval = Math.min(MOST_INTERVAL_NANOS, Math.max(LEAST_INTERVAL_NANOS, 20 * lastCost));
    // It at most doubles, so that a few quick calls cannot put the next meeting far off.
    long proposal = slow ? Math.max(1, Math.min(interval / perCall, 2 * stride)) : 1;
    E highest = lowest;
    boolean anyBusiness = false;
    for (String value : group.gather(choice + " " + proposal + " " + hasBusiness.getAsBoolean())) {
      String[] theirs = value.split(" ", 3);
      anyBusiness |= Boolean.parseBoolean(theirs[2]);
      highest =
          Collections.max(List.of(highest, Enum.valueOf(choice.getDeclaringClass(), theirs[0])));
      proposal = Math.min(proposal, Long.parseLong(theirs[1]));
    }
    if (anyBusiness) {
      business.run();
    }
    stride = proposal;
    calls = 0;
    lastEnd = System.nanoTime();
    lastCost = lastEnd - start;
    return highest;
  }
}
