package dev.cairn.djl;

import java.util.Objects;
import org.jspecify.annotations.Nullable;

/** How far training has come, over all starts of the job. */
public final class Position {
  private final long step;
  private final int epoch;
  private final long batch;

  Position(long step, int epoch, long batch) {
    this.step = step;
    this.epoch = epoch;
    this.batch = batch;
  }

  /** Returns the number of optimizer steps taken. */
  public long step() {
    return step;
  }

  /** Returns the number of epochs completed, which is also the index of the current one. */
  public int epoch() {
    return epoch;
  }

  /** Returns the number of batches taken in the current epoch. */
  public long batch() {
    return batch;
  }

  @Override
  public boolean equals(@Nullable Object other) {
    return other instanceof Position that
        && step == that.step
        && epoch == that.epoch
        && batch == that.batch;
  }

  @Override
  public int hashCode() {
    return Objects.hash(step, epoch, batch);
  }

  @Override
  public String toString() {
    return "step " + step + " (epoch " + epoch + ", batch " + batch + ")";
  }
}
