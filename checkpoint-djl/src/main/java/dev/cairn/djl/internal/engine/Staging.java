package dev.cairn.djl.internal.engine;

import ai.djl.ndarray.NDArray;
import java.nio.ByteBuffer;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Semaphore;

/**
 * Borrowed main memory for bytes on their way to or from a device. Locking takes longer than
 * copying, so the process keeps two locked blocks. Whoever finds both in use gets an unlocked one.
 */
final class Staging implements AutoCloseable {
  /** A smaller read would leave some of the store's threads idle. */
  private static final int BYTES = 128 << 20;

  private static final Semaphore KEPT = new Semaphore(2);
  private static final Queue<HostMemory> IDLE = new ConcurrentLinkedQueue<>();

  private final HostMemory memory;
  private final boolean kept;

  /** Borrows empty memory that suits the array's device. */
  Staging(NDArray array) {
    kept = KEPT.tryAcquire();
    try {
      HostMemory idle = kept ? IDLE.poll() : null;
      memory = idle != null ? idle : new HostMemory(array.getManager().getEngine(), BYTES);
    } catch (RuntimeException e) {
      KEPT.release(kept ? 1 : 0);
      throw e;
    }
    if (kept) {
      memory.lockFor(array);
    }
    memory.bytes().clear();
  }

  ByteBuffer bytes() {
    return memory.bytes();
  }

  @Override
  public void close() {
    if (kept) {
      IDLE.add(memory);
      KEPT.release();
    } else {
      memory.close();
    }
  }
}
