package dev.cairn;

import dev.cairn.internal.save.Saved;
import java.time.Duration;
import java.util.Optional;

/** What a save did on this rank. */
public final class SaveResult {
  private final Saved saved;

  SaveResult(Saved saved) {
    this.saved = saved;
  }

  /**
   * Returns whether nothing was committed. This rank is not the chief, or, in a run that
   * {@linkplain Run.Builder#tolerateOutages tolerates outages}, the save failed or made way for
   * another.
   */
  public boolean skipped() {
    return saved.metadata() == null;
  }

  /** Returns the committed checkpoint, unless the save was skipped. */
  public Optional<StorageMetadata> metadata() {
    return Optional.ofNullable(saved.metadata());
  }

  /** Returns the time from the start of writing to the end of retention. */
  public Duration duration() {
    return saved.duration();
  }

  /**
   * Returns whether an outage that was tolerated held this save up or defeated it. The job has
   * probably come further by now, and it is worth saving again.
   */
  public boolean delayed() {
    return saved.delayed();
  }

  @Override
  public String toString() {
    return skipped() ? "skipped" : "saved " + saved.metadata();
  }
}
