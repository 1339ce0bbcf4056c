package dev.cairn;

import static java.util.Objects.requireNonNull;

import dev.cairn.spi.LocalFiles;
import java.io.IOException;
import org.jspecify.annotations.Nullable;

/** How one rank's try at loading one checkpoint ended. */
record Attempt<T>(Attempt.Outcome outcome, @Nullable T value, @Nullable Exception failure) {
  /** From the best to the worst. The worst among the ranks decides for all. */
  enum Outcome {
    LOADED,
    DAMAGED,
    VANISHED,
    FAILED
  }

  /** The try itself. */
  interface Action<T> {
    T run() throws IOException;
  }

  static <T> Attempt<T> of(Action<T> action) {
    try {
      return new Attempt<>(
          Outcome.LOADED, requireNonNull(action.run(), "The loader returned null"), null);
    } catch (IOException | RuntimeException e) {
      // A parser in the loader may have wrapped what the checkpoint threw.
      Throwable cause = e;
      for (int depth = 0; cause != null && depth < 20; depth++, cause = cause.getCause()) {
        if (cause instanceof CorruptCheckpointException damage) {
          return new Attempt<>(Outcome.DAMAGED, null, damage);
        } else if (cause instanceof CheckpointNotFoundException gone) {
          return new Attempt<>(Outcome.VANISHED, null, gone);
        }
      }
      return new Attempt<>(Outcome.FAILED, null, e);
    }
  }

  /** A loader may read other checkpoints too, and their faults are not this one's. */
  Attempt<T> blaming(Checkpoint checkpoint) {
    return failure == null || checkpoint.reader().hasFailed()
        ? this
        : new Attempt<>(Outcome.FAILED, null, failure);
  }

  String reason() {
    return failure == null ? "" : LocalFiles.reason(failure);
  }

  T valueOrThrow() throws IOException {
    if (failure instanceof RuntimeException unchecked) {
      throw unchecked;
    } else if (failure != null) {
      throw (IOException) failure;
    }
    return requireNonNull(value);
  }
}
