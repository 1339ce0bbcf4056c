package dev.cairn.internal.read;

import static java.util.Objects.requireNonNull;

import dev.cairn.CheckpointNotFoundException;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.task.Io;
import java.io.IOException;
import org.jspecify.annotations.Nullable;

/** How one rank's try at loading one checkpoint ended. */
public record LoadAttempt<T>(
    LoadAttempt.Outcome outcome, @Nullable T value, @Nullable Exception failure) {
  /** From the best to the worst. The worst among the ranks decides for all. */
  public enum Outcome {
    LOADED,
    DAMAGED,
    VANISHED,
    FAILED
  }

  public static <T> LoadAttempt<T> of(Io.Call<T> action) {
    try {
      return new LoadAttempt<>(
          Outcome.LOADED, requireNonNull(action.call(), "The loader returned null"), null);
    } catch (IOException | RuntimeException e) {
      // A parser in the loader may have wrapped what the checkpoint threw.
      Throwable cause = e;
      for (int depth = 0; cause != null && depth < 20; depth++, cause = cause.getCause()) {
        if (cause instanceof CorruptCheckpointException damage) {
          return new LoadAttempt<>(Outcome.DAMAGED, null, damage);
        } else if (cause instanceof CheckpointNotFoundException gone) {
          return new LoadAttempt<>(Outcome.VANISHED, null, gone);
        }
      }
      return new LoadAttempt<>(Outcome.FAILED, null, e);
    }
  }

  /** A loader may read other checkpoints too, and their faults are not this one's. */
  public LoadAttempt<T> blaming(OpenCheckpoint checkpoint) {
    return failure == null || checkpoint.reader().hasFailed()
        ? this
        : new LoadAttempt<>(Outcome.FAILED, null, failure);
  }

  public String reason() {
    return failure == null ? "" : LocalFiles.reason(failure);
  }

  public T valueOrThrow() throws IOException {
    if (failure instanceof RuntimeException unchecked) {
      throw unchecked;
    } else if (failure != null) {
      throw (IOException) failure;
    }
    return requireNonNull(value);
  }
}
