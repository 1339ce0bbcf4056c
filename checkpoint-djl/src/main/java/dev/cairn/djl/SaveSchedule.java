package dev.cairn.djl;

import java.time.Duration;
import org.jspecify.annotations.Nullable;

/**
 * When a save is due. Counts are multiples of the position, so that every rank and every restart
 * finds the same ones. Times are the chief's alone.
 */
final class SaveSchedule {
  private final long steps;
  private final int epochs;
  private final @Nullable Duration interval;
  private final double budget;
  private long lastSave = System.nanoTime();
  private long costNanos;

  /** Zero or null switches a rule off. With all of them off, every epoch is saved. */
  SaveSchedule(long steps, int epochs, @Nullable Duration interval, double budget) {
    this.steps = steps;
    this.epochs = steps == 0 && epochs == 0 && interval == null && budget == 0 ? 1 : epochs;
    this.interval = interval;
    this.budget = budget;
  }

  boolean isDueAtStep(long step) {
    return steps > 0 && step % steps == 0;
  }

  boolean isDueAtEpoch(int epoch) {
    return epochs > 0 && epoch % epochs == 0;
  }

  boolean isTimed() {
    return interval != null || budget > 0;
  }

  boolean isDueByTime(boolean busy) {
    long elapsed = System.nanoTime() - lastSave;
    return (interval != null && Duration.ofNanos(elapsed).compareTo(interval) >= 0)
        || (budget > 0 && !busy && (double) costNanos <= budget * elapsed);
  }

  void restart() {
    lastSave = System.nanoTime();
  }

  /** A background save also takes one processor from training for as long as it runs. */
  void learnFrom(Report save) {
    long shared =
        save.inBackground()
            ? save.duration().toNanos() / Runtime.getRuntime().availableProcessors()
            : 0;
    costNanos = save.blocked().toNanos() + shared;
  }
}
