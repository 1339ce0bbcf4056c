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

  private @Nullable FutureTask<SaveResult> running;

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
    Thread thread = new Thread(running, "cairn-save");
    // A program that returns from main without closing its run still finishes the save.
    thread.setDaemon(false);
    thread.start();
    return result.minimalCompletionStage();
  }

  boolean isBusy() {
    return running != null && !running.isDone();
  }

  void await() throws IOException {
    FutureTask<SaveResult> last = running;
    running = null;
    if (last != null) {
      Workers.await(last);
    }
  }
}
