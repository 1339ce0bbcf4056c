package dev.cairn.internal.ranks;

import dev.cairn.internal.task.Workers;
import dev.cairn.spi.Durations;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.function.BooleanSupplier;
import java.util.stream.Collectors;

/** Paces a loop that polls the store for another rank, and ends it at a time-out. */
public final class PollDeadline {
  private static final long MAX_PAUSE_MILLIS = 250;

  private static final long MOST_NANOS_FOR_A_LOOK = TimeUnit.SECONDS.toNanos(5);

  private long start = System.nanoTime();
  private long lastPause = start;
  private final Duration timeout;
  private final BooleanSupplier unwanted;

  public PollDeadline(Duration timeout) {
    this(timeout, () -> false);
  }

  /** Also ends after two seconds, once what is waited for is no longer wanted. */
  PollDeadline(Duration timeout, BooleanSupplier unwanted) {
    this.unwanted = unwanted;
    this.timeout = timeout;
  }

  /** Returns whether a sixtieth of the time is up, which is 10 s of the default time-out. */
  public boolean isGettingLong() {
    return Duration.ofNanos(lastPause - start).compareTo(timeout.dividedBy(60)) >= 0;
  }

  /** Pauses for a fraction of the time waited so far, or returns false if time is up. */
  public boolean pause() throws InterruptedIOException {
    // A look that took this long has waited for the store, which is not the other rank's fault.
    start += Math.max(0, System.nanoTime() - lastPause - MOST_NANOS_FOR_A_LOOK);
    Duration waited = Duration.ofNanos(System.nanoTime() - start);
    if (waited.compareTo(timeout) >= 0 || (waited.toSeconds() >= 2 && unwanted.getAsBoolean())) {
      return false;
    }
    Workers.pause(Math.min(MAX_PAUSE_MILLIS, 1 + waited.toMillis() / 8));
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
