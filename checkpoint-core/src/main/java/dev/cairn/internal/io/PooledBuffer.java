package dev.cairn.internal.io;

import dev.cairn.internal.shared.PageAligned;
import java.nio.ByteBuffer;
import java.util.Objects;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.BlockingQueue;
import org.jspecify.annotations.Nullable;

/** A borrowed off-heap buffer, small enough to stay in cache between its copy and its checksum. */
public final class PooledBuffer implements AutoCloseable {
  public static final int SIZE = 256 << 10;

  // Direct memory is freed only by the collector, so buffers are kept rather than dropped.
  private static final BlockingQueue<ByteBuffer> IDLE = new ArrayBlockingQueue<>(64);

  private @Nullable ByteBuffer buffer;

  /** Returns the buffer, empty, with room for {@code wanted} bytes or as many as it holds. */
  public ByteBuffer take(long wanted) {
    if (buffer == null) {
      buffer = Objects.requireNonNullElseGet(IDLE.poll(), () -> PageAligned.allocate(SIZE));
    }
    return buffer.clear().limit((int) Math.min(wanted, SIZE));
  }

  @Override
  public void close() {
    if (buffer != null) {
      IDLE.offer(buffer);
      buffer = null;
    }
  }
}
