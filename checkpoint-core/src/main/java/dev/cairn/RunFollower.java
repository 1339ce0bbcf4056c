package dev.cairn;

import static java.util.Objects.requireNonNull;

import dev.cairn.internal.io.Interrupts;
import dev.cairn.internal.resume.Following;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.time.temporal.ChronoUnit;
import java.util.Iterator;
import java.util.NoSuchElementException;
import java.util.Optional;

/**
 * A run's checkpoints as they are committed, for an evaluator or a server beside the job. It begins
 * with what the run has already, and passes over those that have diverged or are known to be
 * damaged.
 *
 * <pre>{@code
 * try (RunFollower commits = Run.reader(storage, "mnist").follow()) {
 *   for (Checkpoint checkpoint : commits) {
 *     storage.addMetric(checkpoint.metadata().storageId(), "bleu", evaluate(checkpoint));
 *   }
 * }
 * }</pre>
 *
 * <p>Retention spares the checkpoint that was handed out last, until the next is asked for. That
 * takes {@linkplain StorageManager#read permission to write}. It lists the store at least every
 * five seconds. One that follows the best finds a late metric within a minute. Use a follower from
 * one thread at a time, and interrupt that thread to end a wait.
 */
public final class RunFollower implements Iterable<Checkpoint>, AutoCloseable {
  private final Following following;

  RunFollower(Following following) {
    this.following = following;
  }

  /**
   * Makes this end once it has handed out everything, and the run has not been {@linkplain
   * RunReader#isLive live} for this long. Allow for the time that a killed job takes to start
   * again. Without this, a follower waits for ever.
   */
  public RunFollower untilIdle(Duration idle) {
    following.endWhenIdle(requireNonNull(idle));
    return this;
  }

  /**
   * Waits for the next checkpoint, or with a time-out of zero looks once. After a failure of the
   * store it can be called again.
   *
   * @return empty if the time is up, or if this {@linkplain #hasEnded has ended}
   * @throws CheckpointNotFoundException if this ends, and the run was never started
   */
  public Optional<Checkpoint> poll(Duration timeout) throws IOException {
    return Interrupts.during(() -> following.poll(timeout).map(Checkpoint::new));
  }

  /** Returns whether this was closed, or has found the run {@linkplain #untilIdle idle}. */
  public boolean hasEnded() {
    return following.hasEnded();
  }

  /**
   * Returns an iterator that waits for each checkpoint, and throws {@link UncheckedIOException} if
   * that fails.
   */
  @Override
  public Iterator<Checkpoint> iterator() {
    return new Iterator<>() {
      private Optional<Checkpoint> next = Optional.empty();

      @Override
      public boolean hasNext() {
        try {
          next = next.isPresent() ? next : poll(ChronoUnit.FOREVER.getDuration());
          return next.isPresent();
        } catch (IOException e) {
          throw new UncheckedIOException(e);
        }
      }

      @Override
      public Checkpoint next() {
        if (!hasNext()) {
          throw new NoSuchElementException();
        }
        Checkpoint found = next.orElseThrow();
        next = Optional.empty();
        return found;
      }
    };
  }

  /** Lets go of the last checkpoint. */
  @Override
  public void close() {
    following.close();
  }
}
