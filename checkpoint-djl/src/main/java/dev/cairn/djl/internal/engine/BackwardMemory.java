package dev.cairn.djl.internal.engine;

import ai.djl.ndarray.NDArray;
import java.nio.ByteBuffer;
import java.util.ArrayDeque;
import java.util.HashSet;
import java.util.Queue;
import java.util.Set;

/**
 * Keeps the garbage collector from freeing memory that a job's backward pass has yet to read.
 *
 * <p>On the CPU, an array that DJL's PyTorch engine makes from Java values lives in a direct
 * buffer. DJL drops the buffer when the array is closed, although PyTorch may have saved the array
 * for the backward pass. {@code x.mul(0.5)} does just that with its number, so a collection in the
 * middle of a step would give it a wrong gradient, and no error.
 */
public final class BackwardMemory implements AutoCloseable {
  private static final ThreadLocal<OfThread> THREADS = new ThreadLocal<>();

  private volatile boolean closed;

  /** Until this is closed, keeps what the calling thread creates in a step until that ends. */
  public void watchThread() {
    OfThread thread = THREADS.get();
    if (thread == null) {
      thread = new OfThread();
      WatchedScopes.watchThread(thread::keep);
      THREADS.set(thread);
    }
    thread.jobs.add(this);
  }

  /** Lets go of what the calling thread has created so far. */
  public static void endStep() {
    OfThread thread = THREADS.get();
    if (thread != null) {
      thread.numbers.clear();
      thread.arrays.clear();
    }
  }

  /** Any other thread that was watched finds out at its next array. */
  @Override
  public void close() {
    closed = true;
    OfThread thread = THREADS.get();
    if (thread != null) {
      thread.leaveIfIdle();
    }
  }

  private static final class OfThread {
    final Set<BackwardMemory> jobs = new HashSet<>();

    /** DJL's own numbers are apart, so that a step's large arrays cannot push them out. */
    final Newest numbers = new Newest();

    final Newest arrays = new Newest();

    void keep(NDArray created) {
      ByteBuffer buffer = DjlReflection.javaMemoryOf(created);
      if (!leaveIfIdle() && buffer != null) {
        (buffer.capacity() <= Double.BYTES ? numbers : arrays).add(buffer);
      }
    }

    boolean leaveIfIdle() {
      jobs.removeIf(job -> job.closed);
      if (jobs.isEmpty()) {
        WatchedScopes.leaveThread();
        THREADS.remove();
      }
      return jobs.isEmpty();
    }
  }

  /** It has a limit, because any amount of other work may come between two steps. */
  private static final class Newest {
    private static final long MOST_BYTES = 32 << 20;
    private static final long BYTES_OF_AN_EMPTY_BUFFER = 256;

    private final Queue<ByteBuffer> buffers = new ArrayDeque<>();
    private long bytes;

    private static long cost(ByteBuffer buffer) {
      return BYTES_OF_AN_EMPTY_BUFFER + buffer.capacity();
    }

    void add(ByteBuffer buffer) {
      if (cost(buffer) <= MOST_BYTES) {
        buffers.add(buffer);
        bytes += cost(buffer);
        while (bytes > MOST_BYTES) {
          bytes -= cost(buffers.remove());
        }
      }
    }

    void clear() {
      buffers.clear();
      bytes = 0;
    }
  }
}
