package dev.cairn.djl;

import dev.cairn.StorageMetadata;
import dev.cairn.djl.internal.save.Timing;
import java.time.Duration;

/** What one save or restore cost. */
public final class Report {
  private final Timing timing;

  Report(Timing timing) {
    this.timing = timing;
  }

  /** Returns the checkpoint that was committed or loaded. */
  public StorageMetadata checkpoint() {
    return timing.checkpoint();
  }

  /** Returns the size of the whole checkpoint. */
  public long bytes() {
    return checkpoint().totalBytes();
  }

  /** Returns how long the writing and retention, or the finding and reading, took. */
  public Duration duration() {
    return timing.duration();
  }

  /** Returns all the time that the training thread spent on it or waited for it. */
  public Duration blocked() {
    return timing.blocked();
  }

  /** Returns whether it was written from a snapshot, off the training thread. */
  public boolean inBackground() {
    return timing.background();
  }

  @Override
  public String toString() {
    return timing.toString();
  }
}
