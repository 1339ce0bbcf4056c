package dev.cairn;

import static java.util.Objects.requireNonNull;

import java.io.IOException;
import java.io.InterruptedIOException;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import java.util.concurrent.atomic.AtomicReferenceArray;
import java.util.function.Predicate;
import java.util.function.ToLongFunction;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * Runs I/O side by side on a bounded pool. The calling thread always works too, so that nested use
 * cannot starve.
 */
final class Workers implements AutoCloseable {
  /** Work on one item. */
  interface Task<T> {
    void run(T item) throws IOException;
  }

  /** Work on one item that has a result. */
  interface Mapping<T, R> {
    R apply(T item) throws IOException;
  }

  /** A small file costs a round trip and hardly any memory, so more of them go at once. */
  private static final int SMALL_FILES_PER_WORKER = 4;

  private static final int MOST_SMALL_FILES = 64;
  private static final long SMALL_FILE_BYTES = 256 << 10;

  private final int width;
  private final ThreadPoolExecutor pool;

  Workers(int width) {
    this.width = Math.max(1, width);
    pool =
        daemonPool(
            "cairn-io",
            width <= 1
                ? 1
                : Math.max(width, Math.min(width * SMALL_FILES_PER_WORKER, MOST_SMALL_FILES)));
  }

  static ThreadPoolExecutor daemonPool(String name, int threads) {
    ThreadPoolExecutor pool =
        new ThreadPoolExecutor(
            threads,
            threads,
            30,
            TimeUnit.SECONDS,
            new LinkedBlockingQueue<>(),
            work -> {
              Thread thread = new Thread(work, name);
              thread.setDaemon(true);
              return thread;
            });
    pool.allowCoreThreadTimeOut(true);
    return pool;
  }

  int width() {
    return width;
  }

  <T> void forEach(List<T> items, Task<T> task) throws IOException {
    forEach(items, width, task);
  }

  /** Runs a task on files or parts of files, the small files first. */
  <T> void forEachFile(List<T> items, ToLongFunction<T> fileSize, Task<T> task) throws IOException {
    Predicate<T> small = item -> fileSize.applyAsLong(item) <= SMALL_FILE_BYTES;
    run(items.stream().filter(small).toList(), pool.getMaximumPoolSize(), task);
    forEach(items.stream().filter(small.negate()).toList(), task);
  }

  <T> void forEach(List<T> items, int atOnce, Task<T> task) throws IOException {
    run(items, Math.min(atOnce, width), task);
  }

  /**
   * Stops at the first failure, and returns only when no task is running any more: tasks write into
   * memory that the caller may free next.
   */
  private <T> void run(List<T> items, int atOnce, Task<T> task) throws IOException {
    AtomicInteger next = new AtomicInteger();
    AtomicReference<@Nullable Throwable> failure = new AtomicReference<>();
    Runnable drain =
        () -> {
          try {
            for (int i; failure.get() == null && (i = next.getAndIncrement()) < items.size(); ) {
              task.run(items.get(i));
            }
          } catch (Throwable e) {
            failure.compareAndSet(null, e);
          }
        };
    List<FutureTask<?>> helpers = new ArrayList<>();
    for (int i = 1; i < Math.min(items.size(), atOnce); i++) {
      helpers.add(start(Executors.callable(drain)));
    }
    drain.run();
    for (FutureTask<?> helper : helpers) {
      join(helper);
    }
    Throwable first = failure.get();
    if (first != null) {
      throw rethrow(first);
    }
  }

  <T, R> List<R> map(List<T> items, Mapping<T, R> mapping) throws IOException {
    AtomicReferenceArray<R> results = new AtomicReferenceArray<>(items.size());
    List<Integer> indices = IntStream.range(0, items.size()).boxed().toList();
    forEach(indices, i -> results.set(i, mapping.apply(items.get(i))));
    return indices.stream().map(results::get).toList();
  }

  <R> FutureTask<R> start(Callable<R> work) {
    FutureTask<R> task = new FutureTask<>(work);
    pool.execute(task);
    return task;
  }

  /** Returns a task's result, running it here if no thread has taken it. An interrupt is kept. */
  <R> R join(FutureTask<R> task) throws IOException {
    if (pool.remove(task)) {
      task.run();
    }
    return await(task);
  }

  static <R> R await(Future<R> future) throws IOException {
    boolean interrupted = false;
    try {
      while (true) {
        try {
          return future.get();
        } catch (InterruptedException e) {
          interrupted = true;
        } catch (ExecutionException e) {
          throw rethrow(requireNonNull(e.getCause()));
        }
      }
    } finally {
      if (interrupted) {
        Thread.currentThread().interrupt();
      }
    }
  }

  private static IOException rethrow(Throwable failure) {
    if (failure instanceof Error error) {
      throw error;
    } else if (failure instanceof RuntimeException unchecked) {
      throw unchecked;
    }
    return failure instanceof IOException io ? io : new IOException(failure);
  }

  static void pause(long millis) throws InterruptedIOException {
    try {
      Thread.sleep(millis);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new InterruptedIOException("Interrupted while waiting for the store");
    }
  }

  @Override
  public void close() {
    pool.shutdown();
  }
}
