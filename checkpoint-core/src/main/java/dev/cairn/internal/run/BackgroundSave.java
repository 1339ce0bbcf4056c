package dev.cairn.internal.run;

import dev.cairn.internal.outage.Saved;
import dev.cairn.internal.task.Io;
import dev.cairn.internal.task.Workers;
import java.io.IOException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.FutureTask;
import org.jspecify.annotations.Nullable;

/**
 * At most one save on a thread of its own, and at most one that waits for it. A failure is kept
 * until somebody has been told.
 */
final class BackgroundSave {
  private record Job(Io.Call<Saved> save, CompletableFuture<Saved> result) {}

  private @Nullable FutureTask<Boolean> running;
  private @Nullable Thread thread;
  private @Nullable Job waiting;
  private boolean accepting;

  /** Starts a save, or has it take the place of the one that waits, which is then skipped. */
  CompletionStage<Saved> start(Io.Call<Saved> save) throws IOException {
    Job job = new Job(save, new CompletableFuture<>());
    Job replaced;
    boolean queued;
    synchronized (this) {
      queued = accepting;
      replaced = waiting;
      waiting = queued ? job : null;
    }
    if (replaced != null) {
      replaced.result().complete(Saved.SKIPPED);
    }
    if (!queued) {
      await();
      launch(job);
    }
    return job.result().minimalCompletionStage();
  }

  private synchronized void launch(Job first) {
    accepting = true;
    running = new FutureTask<>(() -> work(first));
    thread = new Thread(running, "cairn-save");
    // A program that returns from main without closing its run still finishes the save.
    thread.setDaemon(false);
    thread.start();
  }

  private boolean work(Job first) throws IOException {
    for (Job job = first; job != null; ) {
      Saved saved;
      try {
        saved = job.save().call();
      } catch (Throwable e) {
        Job doomed = next(false);
        job.result().completeExceptionally(e);
        if (doomed != null) {
          doomed.result().completeExceptionally(e);
        }
        throw e;
      }
      // Whoever sees the last result must not find this thread still taking saves.
      Job next = next(true);
      job.result().complete(saved);
      job = next;
    }
    return true;
  }

  private synchronized @Nullable Job next(boolean goOn) {
    Job next = waiting;
    waiting = null;
    accepting = goOn && next != null;
    return next;
  }

  synchronized boolean hasWaiting() {
    return waiting != null;
  }

  synchronized boolean isBusy() {
    return running != null && !running.isDone();
  }

  /** Returns whether a save has yet to end, as opposed to its callbacks. */
  synchronized boolean isWriting() {
    return accepting;
  }

  synchronized void checkOtherThread() {
    if (Thread.currentThread().equals(thread)) {
      throw new IllegalStateException(
          "A background save, or a callback on its thread, cannot use its run: it would wait for itself");
    }
  }

  void await() throws IOException {
    checkOtherThread();
    FutureTask<Boolean> last;
    synchronized (this) {
      last = running;
      running = null;
    }
    if (last != null) {
      Workers.await(last);
    }
  }
}
