package dev.cairn.testkit;

import dev.cairn.spi.BlobWriter;
import java.io.IOException;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Proxy;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import java.util.Random;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.CancellationException;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.FutureTask;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.stream.Stream;

/**
 * Brings a process with several threads into an {@link Interleaving}. Its threads only hand their
 * requests in, and the actor that serves them makes one at a time. Which request is there first
 * depends on timing, so a seed does not always repeat exactly.
 */
final class Relay {
  private static final ExecutorService THREADS = Executors.newCachedThreadPool();

  private record Request(boolean slow, FutureTask<?> task) {}

  private final BlockingQueue<Request> arriving = new LinkedBlockingQueue<>();
  private final Deque<Request> held = new ArrayDeque<>();
  private boolean ended;

  /** Whether slow requests are held back, so that the others can overtake them. */
  boolean holding;

  /** Does something in this actor's turn. */
  <T> T call(boolean slow, Callable<T> work) throws IOException {
    FutureTask<T> task = new FutureTask<>(work);
    synchronized (this) {
      if (ended) {
        throw new IOException("The process has ended");
      }
      arriving.add(new Request(slow, task));
    }
    try {
      return task.get();
    } catch (InterruptedException | CancellationException e) {
      throw new IOException("The process has ended", e);
    } catch (ExecutionException e) {
      Throwable cause =
          e.getCause() instanceof InvocationTargetException wrapped
              ? wrapped.getCause()
              : e.getCause();
      if (cause instanceof Error error) {
        throw error;
      }
      throw cause instanceof IOException failure ? failure : new IOException(cause);
    }
  }

  <T> T view(Class<T> type, T target, boolean slow) {
    InvocationHandler handler =
        (proxy, method, arguments) -> {
          if (method.getName().matches("location|parallelism|localPath|pendingUploads|close")
              || arguments == null) {
            return method.invoke(target, arguments);
          }
          Object result = call(slow, () -> method.invoke(target, arguments));
          return result instanceof BlobWriter writer
              ? view(BlobWriter.class, writer, slow)
              : result;
        };
    return type.cast(Proxy.newProxyInstance(type.getClassLoader(), new Class<?>[] {type}, handler));
  }

  /**
   * Runs a process and serves its requests, until it ends. Its threads can do nothing after that.
   */
  void serve(Callable<?> process, Random random) throws Exception {
    double release = List.of(0.05, 0.3, 1.0).get(random.nextInt(3));
    FutureTask<?> life = new FutureTask<>(process);
    FutureTask<?> end = new FutureTask<>(() -> true);
    THREADS.execute(
        () -> {
          life.run();
          arriving.add(new Request(false, end));
        });
    while (!end.isDone()) {
      boolean overdue = !held.isEmpty() && (!holding || random.nextDouble() < release);
      Request next = overdue ? held.remove() : arriving.take();
      if (!overdue && holding && next.slow()) {
        held.add(next);
      } else {
        next.task().run();
      }
    }
    synchronized (this) {
      ended = true;
    }
    Stream.concat(held.stream(), arriving.stream())
        .forEach(request -> request.task().cancel(false));
    try {
      life.get();
    } catch (ExecutionException e) {
      if (e.getCause() instanceof Error error) {
        throw error;
      }
      throw (Exception) e.getCause();
    }
  }
}
