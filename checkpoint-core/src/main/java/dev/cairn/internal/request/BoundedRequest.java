package dev.cairn.internal.request;

import dev.cairn.internal.task.Workers;
import java.io.Closeable;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.jspecify.annotations.Nullable;

/**
 * One request to a store, with all its tries. This is the only place that waits for an answer and
 * asks again. A subclass says for how long.
 */
public abstract class BoundedRequest<T extends @Nullable Object> {
  private static final long POLL_MILLIS = 50;

  /** A write that is under way must not land after its interrupted caller has cleaned up. */
  private static final Duration AFTER_INTERRUPT = Duration.ofSeconds(3);

  /**
   * The answer to the outer request that this thread works for, as a backend's does for a run's.
   */
  private static final ThreadLocal<CompletableFuture<?>> OUTER = new ThreadLocal<>();

  private final String what;
  private final boolean watched;

  /**
   * Sends nothing yet.
   *
   * @param what the action and its place, for a message
   * @param watched whether tries run on another thread, because nothing wakes one that is blocked
   *     on a socket or a mount
   */
  protected BoundedRequest(String what, boolean watched) {
    this.what = what;
    this.watched = watched;
  }

  /** Makes one try. It may go on after it was given up. */
  protected abstract T send() throws IOException;

  /** Is called now and then while a try has no answer, and throws to give it up. */
  protected abstract void checkSilence(Duration waited) throws NoAnswerException;

  /** Returns whether to try again, after a pause. */
  protected abstract boolean repeats(IOException failure, int failures)
      throws InterruptedIOException;

  public final T call() throws IOException {
    for (int failures = 1; ; failures++) {
      try {
        return watched ? watch() : send();
      } catch (IOException e) {
        if (Thread.currentThread().isInterrupted() || !repeats(e, failures) || isGivenUp()) {
          throw e;
        }
      }
    }
  }

  /** A late try could bring back a manifest whose checkpoint has been deleted since. */
  private static boolean isGivenUp() {
    CompletableFuture<?> outer = OUTER.get();
    return outer != null && outer.isDone();
  }

  private T watch() throws IOException {
    long start = System.nanoTime();
    CompletableFuture<T> answer = new CompletableFuture<>();
    Workers.inBackground(() -> sendInto(answer));
    boolean interrupted = false;
    try {
      while (true) {
        try {
          return answer.get(POLL_MILLIS, TimeUnit.MILLISECONDS);
        } catch (ExecutionException e) {
          throw Workers.rethrow(e);
        } catch (InterruptedException e) {
          interrupted = true;
        } catch (TimeoutException e) {
          giveUpIfSilent(answer, Duration.ofNanos(System.nanoTime() - start), interrupted);
        }
      }
    } finally {
      if (interrupted) {
        Thread.currentThread().interrupt();
      }
    }
  }

  private void sendInto(CompletableFuture<T> answer) {
    OUTER.set(answer);
    try {
      T result = send();
      if (!answer.complete(result) && result instanceof Closeable unwanted) {
        unwanted.close();
      }
    } catch (IOException | RuntimeException | Error e) {
      answer.completeExceptionally(e);
    } finally {
      OUTER.remove();
    }
  }

  private void giveUpIfSilent(CompletableFuture<T> answer, Duration waited, boolean interrupted) {
    try {
      checkSilence(waited);
      if (interrupted && waited.compareTo(AFTER_INTERRUPT) >= 0) {
        answer.completeExceptionally(
            new InterruptedIOException("Interrupted, and so could not " + what));
      }
    } catch (NoAnswerException e) {
      answer.completeExceptionally(e);
    }
  }
}
