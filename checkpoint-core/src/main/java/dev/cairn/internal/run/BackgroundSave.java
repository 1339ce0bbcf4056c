package dev.cairn.internal.run;

import dev.cairn.internal.task.Io;
import dev.cairn.internal.task.Workers;
import java.io.IOException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.FutureTask;
import org.jspecify.annotations.Nullable;

/** At most one save on a thread of its own, whose failure is kept until somebody has been told. */
public final class BackgroundSave<T> {

  private volatile @Nullable FutureTask<T> running;
  private volatile @Nullable Thread thread;

  public CompletionStage<T> start(Io.Call<T> save) {
    CompletableFuture<T> result = new CompletableFuture<>();
    running =
        new FutureTask<>(
            () -> {
              try {
                T saved = save.call();
                result.complete(saved);
                return saved;
              } catch (Throwable e) {
                result.completeExceptionally(e);
                throw e;
              }
            });
    Thread saving = new Thread(running, "cairn-save");
    thread = saving;
    // A program that returns from main without closing its run still finishes the save.
    saving.setDaemon(false);
    saving.start();
    return result.minimalCompletionStage();
  }

  public boolean isBusy() {
    return running != null && !running.isDone();
  }

  public void await() throws IOException {
    if (Thread.currentThread().equals(thread)) {
      throw new IllegalStateException(
          "A background save, or a callback on its thread, cannot use its run: it would wait for itself");
    }
    FutureTask<T> last = running;
    running = null;
    if (last != null) {
      Workers.await(last);
    }
  }
}
