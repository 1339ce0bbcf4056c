package dev.cairn.djl.internal.save;

import dev.cairn.StorageMetadata;
import dev.cairn.internal.shared.Durations;
import java.time.Duration;
import java.util.Locale;

/** How long one save or restore took, and how much of that time training was blocked. */
public record Timing(
    StorageMetadata checkpoint, Duration duration, Duration blocked, boolean background) {
  @Override
  public String toString() {
    return String.format(
        Locale.ROOT,
        "%s: %.1f MiB in %s, blocking training for %s",
        checkpoint,
        checkpoint.totalBytes() / (double) (1 << 20),
        Durations.format(duration),
        Durations.format(blocked));
  }
}
