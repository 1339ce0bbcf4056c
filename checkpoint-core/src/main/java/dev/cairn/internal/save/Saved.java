package dev.cairn.internal.save;

import dev.cairn.StorageMetadata;
import java.time.Duration;
import org.jspecify.annotations.Nullable;

/**
 * How a save ended, if not in an exception.
 *
 * @param metadata null if nothing was committed
 * @param delayed whether the store failed, or was silent for some seconds, on the way
 */
public record Saved(@Nullable StorageMetadata metadata, Duration duration, boolean delayed) {
  public static final Saved SKIPPED = new Saved(null, Duration.ZERO, false);
}
