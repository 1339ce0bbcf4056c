package dev.cairn.gcs.internal;

import com.google.cloud.storage.StorageException;
import dev.cairn.internal.task.Workers;
import dev.cairn.spi.Retries;
import java.io.IOException;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/**
 * One call on a resumable upload. Only the SDK can repeat it, because it first asks the server how
 * much arrived. So the call runs on a thread of its own, and stops at each failure until {@link
 * Retries} asks for another try.
 */
final class SessionCall<T> {
  private static final ThreadLocal<SessionCall<?>> CURRENT = new ThreadLocal<>();

  interface Action<T> {
    T run() throws IOException;
  }

  private final Action<T> action;
  private final BlockingQueue<Boolean> verdicts = new LinkedBlockingQueue<>();
  private volatile CompletableFuture<T> outcome = new CompletableFuture<>();
  private volatile Runnable sending = () -> {};
  private volatile boolean ended;
  private boolean started;

  private SessionCall(Action<T> action) {
    this.action = action;
  }

  static <T> T run(
      Bucket bucket, String key, Function<Exception, IOException> explain, Action<T> action)
      throws IOException {
    if (bucket.usersClient()) {
      try {
        return action.run();
      } catch (IOException | StorageException e) {
        throw explain.apply(e);
      }
    }
    SessionCall<T> call = new SessionCall<>(action);
    try {
      return bucket
          .retries()
          .call(
              "write " + bucket.uri() + "/" + key,
              e -> call.ended ? Retries.Failure.FINAL : Failures.judge(e),
              sending -> {
                try {
                  return call.nextTry(sending).join();
                } catch (CompletionException e) {
                  if (e.getCause() instanceof Error error) {
                    throw error;
                  }
                  throw explain.apply(e.getCause() instanceof Exception cause ? cause : e);
                }
              });
    } finally {
      call.verdicts.add(false);
    }
  }

  /** If the last try was given up and is still running, this one goes on waiting for it. */
  private synchronized CompletableFuture<T> nextTry(Runnable onSending) {
    sending = onSending;
    if (!started) {
      started = true;
      Workers.inBackground(this::perform);
    } else if (outcome.isDone() && !ended) {
      outcome = new CompletableFuture<>();
      verdicts.add(true);
    }
    return outcome;
  }

  private void perform() {
    CURRENT.set(this);
    Clients.SENDING.set(() -> sending.run());
    try {
      end(action.run(), null);
    } catch (IOException | RuntimeException | Error e) {
      end(null, e);
    }
  }

  private synchronized void end(@Nullable T result, @Nullable Throwable failure) {
    ended = true;
    if (failure == null) {
      outcome.complete(result);
    } else {
      outcome.completeExceptionally(failure);
    }
  }

  /** Answers the SDK's question whether to retry. Outside such a call, the answer is no. */
  static boolean shouldRetry(Throwable failure) {
    SessionCall<?> call = CURRENT.get();
    if (call == null) {
      return false;
    }
    call.outcome.completeExceptionally(failure);
    try {
      return call.verdicts.take();
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      return false;
    }
  }
}
