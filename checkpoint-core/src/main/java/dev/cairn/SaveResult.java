package dev.cairn;

import java.time.Duration;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/** What a save did on this rank. */
public final class SaveResult {
  static final SaveResult SKIPPED = new SaveResult(null, Duration.ZERO);

  private final @Nullable StorageMetadata metadata;
  private final Duration duration;

  SaveResult(@Nullable StorageMetadata metadata, Duration duration) {
    this.metadata = metadata;
    this.duration = duration;
  }

  /** Returns whether nothing was done, because this rank is not the chief. */
  public boolean skipped() {
    return metadata == null;
  }

  /** Returns the committed checkpoint, unless the save was skipped. */
  public Optional<StorageMetadata> metadata() {
    return Optional.ofNullable(metadata);
  }

  /** Returns the time from the start of writing to the end of retention. */
  public Duration duration() {
    return duration;
  }

  @Override
  public String toString() {
    return metadata == null ? "skipped" : "saved " + metadata;
  }
}
