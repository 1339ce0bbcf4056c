package dev.cairn.spi;

import java.io.InterruptedIOException;
import java.lang.ref.SoftReference;
import java.nio.ByteBuffer;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import org.jspecify.annotations.Nullable;

/**
 * One store's share of the heap for parts. All streams of all stores in a process have one budget,
 * which covers the parts that are filling as well as those in flight.
 */
final class PartMemory {
  static final long BUDGET = Runtime.getRuntime().maxMemory() / 4;

  private static final long STANDSTILL_NANOS = TimeUnit.SECONDS.toNanos(1);
  private static final int LEAST_KEPT_BYTES = 1 << 20;

  // The lock guards these, and the fields of every instance.
  private static final Object LOCK = new Object();
  private static long used;
  private static long lastChange;

  private final Set<Lease> leases = new HashSet<>();
  private final Deque<SoftReference<ByteBuffer>> idle = new ArrayDeque<>();
  private int sending;

  /** A buffer, until it is closed. */
  final class Lease implements AutoCloseable {
    private final int size;
    private final Thread filler = Thread.currentThread();
    private @Nullable ByteBuffer buffer;
    private boolean sent;

    private Lease(int size) {
      this.size = size;
      SoftReference<ByteBuffer> kept = size < LEAST_KEPT_BYTES ? null : idle.poll();
      ByteBuffer reused = kept == null ? null : kept.get();
      buffer = reused != null && reused.capacity() == size ? reused.clear() : null;
    }

    /** Allocates outside the lock, because clearing a large array takes a while. */
    ByteBuffer buffer() {
      if (buffer == null) {
        buffer = ByteBuffer.allocate(size);
      }
      return buffer;
    }

    /** Says that it will now come back without its stream's help, and so is worth waiting for. */
    Lease send() {
      synchronized (LOCK) {
        sending += sent ? 0 : 1;
        sent = true;
        return this;
      }
    }

    @Override
    public void close() {
      synchronized (LOCK) {
        sending -= sent ? 1 : 0;
        sent = false;
        if (leases.remove(this)) {
          account(-size);
          if (buffer != null && size >= LEAST_KEPT_BYTES) {
            idle.push(new SoftReference<>(buffer));
          }
        }
      }
    }
  }

  /**
   * Waits for a buffer to fill.
   *
   * @param held what the caller gives back once it has this one
   * @return null if the budget is held by streams that stand still, and may be waiting for this one
   */
  @Nullable Lease forFilling(int size, int held) throws InterruptedIOException {
    synchronized (LOCK) {
      while (used > held && used - held + size > BUDGET) {
        if (sending == 0
            && (System.nanoTime() - lastChange >= STANDSTILL_NANOS || heldByThisThread() > held)) {
          return null;
        }
        await();
      }
      return lease(size);
    }
  }

  /** A thread that writes to several streams would be waiting for itself. */
  private long heldByThisThread() {
    return leases.stream()
        .filter(lease -> lease.filler.equals(Thread.currentThread()))
        .mapToLong(lease -> lease.size)
        .sum();
  }

  /** Waits for a buffer that is sent at once. One of these at a time may exceed the budget. */
  Lease forSending(int size) throws InterruptedIOException {
    synchronized (LOCK) {
      while (sending > 0 && used + size > BUDGET) {
        await();
      }
      return lease(size).send();
    }
  }

  private Lease lease(int size) {
    Lease lease = new Lease(size);
    leases.add(lease);
    account(size);
    return lease;
  }

  private static void account(long bytes) {
    used += bytes;
    lastChange = System.nanoTime();
    LOCK.notifyAll();
  }

  @SuppressWarnings("WaitNotInLoop") // Its callers loop.
  private static void await() throws InterruptedIOException {
    try {
      LOCK.wait(100);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new InterruptedIOException("Interrupted during an upload");
    }
  }

  /** Gives back what streams that were never closed still hold. */
  void close() {
    synchronized (LOCK) {
      List.copyOf(leases).forEach(Lease::close);
      idle.clear();
    }
  }
}
