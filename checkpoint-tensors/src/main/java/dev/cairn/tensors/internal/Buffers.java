package dev.cairn.tensors.internal;

import dev.cairn.internal.shared.PageAligned;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;

/**
 * Direct buffers for one job, which grow as far as it needs. They count against the limit on the
 * heap's size, and only the collector frees them, so a job takes few and reuses them.
 */
public final class Buffers {
  private final int most;
  private final ByteBuffer[] buffers;

  public Buffers(int count, int mostBytes) {
    most = mostBytes;
    buffers = new ByteBuffer[count];
    Arrays.fill(buffers, ByteBuffer.allocate(0));
  }

  /** Returns the nth buffer, little-endian, with room for exactly this many bytes. */
  public ByteBuffer get(int index, int bytes) {
    if (buffers[index].capacity() < bytes) {
      buffers[index] = bytes <= 1 << 20 ? ByteBuffer.allocate(bytes) : PageAligned.allocate(most);
    }
    return buffers[index].clear().limit(bytes).order(ByteOrder.LITTLE_ENDIAN);
  }
}
