package dev.cairn.djl.internal.save;

import java.time.Duration;
import org.jspecify.annotations.Nullable;

/**
 * When a save is due. Counts are multiples of the position, so that every rank and every restart
 * finds the same ones. Times are the chief's alone.
 */
public final class SaveSchedule {
  private final long steps;
  private final int epochs;
  private final @Nullable Duration interval;
  private final double budget;
  private long lastSave = System.nanoTime();
  private long costNanos;

  /** With no rule set, every epoch is saved. */
  public SaveSchedule(SaveSettings settings) {
    steps = settings.everySteps;
    interval = settings.interval;
    budget = settings.budget;
    epochs = settings.everyEpochs == 0 && steps == 0 && !isTimed() ? 1 : settings.everyEpochs;
  }

  public boolean isDueAtStep(long step) {
    return steps > 0 && step % steps == 0;
  }

  public boolean isDueAtEpoch(int epoch) {
    return epochs > 0 && epoch % epochs == 0;
  }

  public boolean isTimed() {
    return interval != null || budget > 0;
  }

  public boolean isDueByTime(boolean busy) {
    long elapsed = System.nanoTime() - lastSave;
    return (interval != null && Duration.ofNanos(elapsed).compareTo(interval) >= 0)
        || (budget > 0 && !busy && (double) costNanos <= budget * elapsed);
  }

  public void restart() {
    lastSave = System.nanoTime();
  }

  /** A background save also takes one processor from training for as long as it runs. */
  public void learnFrom(Timing save) {
    int processors = Runtime.getRuntime().availableProcessors();
    long shared = save.background() ? save.duration().toNanos() / processors : 0;
    costNanos = save.blocked().toNanos() + shared;
  }
}
