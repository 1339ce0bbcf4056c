package dev.cairn.internal.ranks;

import dev.cairn.Ranks;
import dev.cairn.internal.shared.Durations;
import dev.cairn.internal.task.Workers;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.function.BooleanSupplier;
import java.util.stream.Collectors;

/**
 * Paces a loop that polls the store for another rank, and ends it at a time-out. The more ranks
 * poll, the less often each does, so that together they stay within what a store allows. The chief
 * is always eager, because all wait for it.
 */
public final class PollDeadline {
  private static final int CROWD = 32;

  private static final long MOST_NANOS_FOR_A_LOOK = TimeUnit.SECONDS.toNanos(5);

  private long start = System.nanoTime();
  private long lastPause = start;
  private final Duration timeout;
  private final BooleanSupplier unwanted;

  private final int pollers;
  private int pauses;

  public PollDeadline(Duration timeout, Ranks ranks) {
    this(timeout, ranks, () -> false);
  }

  /** Also ends after two seconds, once what is waited for is no longer wanted. */
  PollDeadline(Duration timeout, Ranks ranks, BooleanSupplier unwanted) {
    this.pollers = ranks.isChief() ? 1 : ranks.worldSize();
    this.unwanted = unwanted;
    this.timeout = timeout;
  }

  /** Returns whether a sixtieth of the time is up, which is 10 s of the default time-out. */
  public boolean isGettingLong() {
    return Duration.ofNanos(lastPause - start).compareTo(timeout.dividedBy(60)) >= 0;
  }

  /**
   * Returns whether this poll should also check for what is rare. Among few ranks, every poll does.
   */
  public boolean isTimeForACloserLook() {
    return pollers < CROWD || pauses % 8 == 7;
  }

  /** Pauses before the first poll, which in a crowd would be in vain. */
  public void letOthersCatchUp() throws InterruptedIOException {
    if (pollers >= CROWD) {
      Workers.pause(pauseMillis(0));
    }
  }

  private long pauseMillis(long waited) {
    return pollers < CROWD
        ? Math.min(250, 1 + waited / 8)
        : Math.min(Math.min(2_000, 8L * pollers), Math.max(pollers / 8, waited / 3));
  }

  /** Pauses for a fraction of the time waited so far, or returns false if time is up. */
  public boolean pause() throws InterruptedIOException {
    // A look that took this long has waited for the store, which is not the other rank's fault.
    start += Math.max(0, System.nanoTime() - lastPause - MOST_NANOS_FOR_A_LOOK);
    Duration waited = Duration.ofNanos(System.nanoTime() - start);
    if (waited.compareTo(timeout) >= 0 || (waited.toSeconds() >= 2 && unwanted.getAsBoolean())) {
      return false;
    }
    Workers.pause(pauseMillis(waited.toMillis()));
    pauses++;
    lastPause = System.nanoTime();
    return true;
  }

  public IOException timedOut(List<Integer> ranks, String what) {
    String who = ranks.stream().limit(20).map(String::valueOf).collect(Collectors.joining(", "));
    return new IOException(
        "Timed out after %s waiting for rank%s %s%s %s"
            .formatted(
                unwanted.getAsBoolean() ? "a preemption notice," : Durations.format(timeout),
                ranks.size() == 1 ? "" : "s",
                who,
                ranks.size() > 20 ? " and more" : "",
                what));
  }
}
