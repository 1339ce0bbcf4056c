package dev.cairn.djl;

import dev.cairn.djl.internal.state.TrainingCursor;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/** How far training has come, over all starts of the job. */
public final class Position {
  private final TrainingCursor.Place place;

  Position(TrainingCursor.Place place) {
    this.place = place;
  }

  /** Returns the number of optimizer steps taken. */
  public long step() {
    return place.step();
  }

  /** Returns the number of epochs completed, which is also the index of the current one. */
  public int epoch() {
    return place.epoch();
  }

  /** Returns the number of batches taken in the current epoch. */
  public long batch() {
    return place.batch();
  }

  @Override
  public boolean equals(@Nullable Object other) {
    return other instanceof Position that && place.equals(that.place);
  }

  @Override
  public int hashCode() {
    return Objects.hash(step(), epoch(), batch());
  }

  @Override
  public String toString() {
    return place.toString();
  }
}
