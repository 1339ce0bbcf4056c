package dev.cairn;

import java.io.IOException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.FutureTask;
import org.jspecify.annotations.Nullable;

/** At most one save on a thread of its own, whose failure is kept until somebody has been told. */
final class Background {
  /** A save that is ready to run on any thread. */
  interface Save {
    SaveResult call() throws IOException;
  }

  private volatile @Nullable FutureTask<SaveResult> running;
  private volatile @Nullable Thread thread;

  CompletionStage<SaveResult> start(Save save) {
    CompletableFuture<SaveResult> result = new CompletableFuture<>();
    running =
        new FutureTask<>(
            () -> {
              try {
                SaveResult saved = save.call();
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

  boolean isBusy() {
    return running != null && !running.isDone();
  }

  void await() throws IOException {
    if (Thread.currentThread().equals(thread)) {
      throw new IllegalStateException(
          "A background save, or a callback on its thread, cannot use its run: it would wait for itself");
    }
    FutureTask<SaveResult> last = running;
    running = null;
    if (last != null) {
      Workers.await(last);
    }
  }
}
