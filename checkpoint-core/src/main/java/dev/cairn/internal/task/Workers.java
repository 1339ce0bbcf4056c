package dev.cairn.internal.task;

import static java.util.Objects.requireNonNull;

import java.io.IOException;
import java.io.InterruptedIOException;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executor;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.SynchronousQueue;
import java.util.concurrent.ThreadFactory;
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
 *
 * <p>A manager and an object store's {@code Transfers} have an instance each, because a file's
 * thread waits for its parts: in one queue, the files could take every thread from them.
 */
public final class Workers implements AutoCloseable {

  /** A small file costs a round trip and hardly any memory, so more of them go at once. */
  private static final int SMALL_FILES_PER_WORKER = 4;

  private static final int MOST_SMALL_FILES = 64;
  private static final long SMALL_FILE_BYTES = 256 << 10;

  private static final Executor BACKGROUND =
      new ThreadPoolExecutor(
          0,
          Integer.MAX_VALUE,
          1,
          TimeUnit.SECONDS,
          new SynchronousQueue<>(),
          daemons("cairn-background"));

  private final int width;
  private final ThreadPoolExecutor pool;

  public Workers(int width) {
    this(width, width);
  }

  private Workers(int width, int threads) {
    this.width = width;
    pool =
        new ThreadPoolExecutor(
            threads,
            threads,
            2,
            TimeUnit.SECONDS,
            new LinkedBlockingQueue<>(),
            daemons("cairn-io"));
    pool.allowCoreThreadTimeOut(true);
  }

  /** Returns workers with threads to spare for small files, unless they are to keep an order. */
  public static Workers forFiles(int width) {
    int threads = Math.max(width, Math.min(width * SMALL_FILES_PER_WORKER, MOST_SMALL_FILES));
    return width <= 1 ? new Workers(1, 1) : new Workers(width, threads);
  }

  /**
   * Runs work that may hang, or that nobody waits for, on a thread of its own. It does not keep the
   * JVM alive.
   */
  public static void inBackground(Runnable work) {
    BACKGROUND.execute(work);
  }

  public static ThreadFactory daemons(String name) {
    return work -> {
      Thread thread = new Thread(work, name);
      thread.setDaemon(true);
      return thread;
    };
  }

  public int width() {
    return width;
  }

  public <T> void forEach(Collection<T> items, Io.Task<T> task) throws IOException {
    forEach(List.copyOf(items), width, task);
  }

  /** Runs a task on files or parts of files, the small files first. */
  public <T> void forEachFile(List<T> items, ToLongFunction<T> fileSize, Io.Task<T> task)
      throws IOException {
    Predicate<T> small = item -> fileSize.applyAsLong(item) <= SMALL_FILE_BYTES;
    run(items.stream().filter(small).toList(), pool.getMaximumPoolSize(), task);
    forEach(items.stream().filter(small.negate()).toList(), task);
  }

  public <T> void forEach(List<T> items, int atOnce, Io.Task<T> task) throws IOException {
    run(items, Math.min(atOnce, width), task);
  }

  /**
   * Stops at the first failure, and returns only when no task is running any more: tasks write into
   * memory that the caller may free next.
   */
  private <T> void run(List<T> items, int atOnce, Io.Task<T> task) throws IOException {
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

  public <T, R> List<R> map(List<T> items, Io.Mapping<T, R> mapping) throws IOException {
    AtomicReferenceArray<R> results = new AtomicReferenceArray<>(items.size());
    List<Integer> indices = IntStream.range(0, items.size()).boxed().toList();
    forEach(indices, i -> results.set(i, mapping.apply(items.get(i))));
    return indices.stream().map(results::get).toList();
  }

  public <R> FutureTask<R> start(Callable<R> work) {
    FutureTask<R> task = new FutureTask<>(work);
    pool.execute(task);
    return task;
  }

  /** Returns a task's result, running it here if no thread has taken it. An interrupt is kept. */
  public <R> R join(FutureTask<R> task) throws IOException {
    if (pool.remove(task)) {
      task.run();
    }
    return await(task);
  }

  public static <R> R await(Future<R> future) throws IOException {
    boolean interrupted = false;
    try {
      while (true) {
        try {
          return future.get();
        } catch (InterruptedException e) {
          interrupted = true;
        } catch (ExecutionException e) {
          throw rethrow(e);
        }
      }
    } finally {
      if (interrupted) {
        Thread.currentThread().interrupt();
      }
    }
  }

  /** Throws another thread's failure if it is unchecked, and otherwise returns it to be thrown. */
  public static IOException rethrow(Throwable failure) {
    if (failure instanceof ExecutionException) {
      return rethrow(requireNonNull(failure.getCause()));
    } else if (failure instanceof Error error) {
      throw error;
    } else if (failure instanceof RuntimeException unchecked) {
      throw unchecked;
    }
    return failure instanceof IOException io ? io : new IOException(failure);
  }

  /**
   * Runs a clean-up with the interrupt put aside, which would close every channel that it opens.
   */
  public static void despiteInterrupt(Io.Action cleanUp) throws IOException {
    boolean interrupted = Thread.interrupted();
    try {
      cleanUp.run();
    } finally {
      if (interrupted) {
        Thread.currentThread().interrupt();
      }
    }
  }

  public static void pause(long millis) throws InterruptedIOException {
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
