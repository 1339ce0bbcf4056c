package dev.cairn.djl;

import dev.cairn.StorageMetadata;
import dev.cairn.spi.Durations;
import java.time.Duration;
import java.util.Locale;

/** What one save or restore cost. */
public final class Report {
  private final StorageMetadata checkpoint;
  private final Duration duration;
  private final Duration blocked;
  private final boolean background;

  Report(StorageMetadata checkpoint, Duration duration, Duration blocked, boolean background) {
    this.checkpoint = checkpoint;
    this.duration = duration;
    this.blocked = blocked;
    this.background = background;
  }

  /** Returns the checkpoint that was committed or loaded. */
  public StorageMetadata checkpoint() {
    return checkpoint;
  }

  /** Returns the size of the whole checkpoint. */
  public long bytes() {
    return checkpoint.totalBytes();
  }

  /** Returns how long the writing and retention, or the finding and reading, took. */
  public Duration duration() {
    return duration;
  }

  /** Returns all the time that the training thread spent on it or waited for it. */
  public Duration blocked() {
    return blocked;
  }

  /** Returns whether it was written from a snapshot, off the training thread. */
  public boolean inBackground() {
    return background;
  }

  @Override
  public String toString() {
    return String.format(
        Locale.ROOT,
        "%s: %.1f MiB in %s, blocking training for %s",
        checkpoint,
        bytes() / (double) (1 << 20),
        Durations.format(duration),
        Durations.format(blocked));
  }
}
