package dev.cairn.djl.internal.save;

import ai.djl.Device;
import ai.djl.engine.Engine;
import ai.djl.engine.EngineException;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.NDScope;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;

/**
 * Off-heap memory for one snapshot, reused by the next, because touching fresh pages costs several
 * times as much as the copy. The engine allocates it: direct buffers are capped by the heap's size.
 */
final class SnapshotMemory implements AutoCloseable {
  private static final int SEGMENT_BYTES = 256 << 20;

  private final NDManager manager;
  private final long limit;
  private final List<ByteBuffer> segments = new ArrayList<>();
  private long capacity;
  private int current;

  /**
   * Allocates nothing yet.
   *
   * @param limit the most to take, or -1 for up to half of the memory that is free
   */
  SnapshotMemory(Engine engine, long limit) {
    // Not below the trainer's manager, which may be closed while a save still reads this.
    this.manager = engine.newBaseManager(Device.cpu());
    this.limit = limit;
  }

  /** Starts over with room for this many bytes, or returns false if there is no such room. */
  boolean reset(long bytes) {
    if (bytes > capacity
        && (limit >= 0 ? bytes > limit : bytes - capacity > FreeMemory.bytes() / 2)) {
      return false;
    }
    try {
      while (capacity < bytes) {
        long size = Math.min(SEGMENT_BYTES, bytes - capacity);
        NDArray segment = manager.create(new Shape(size), DataType.UINT8);
        // A scope of the caller's would free it under the background thread.
        NDScope.unregister(segment);
        segments.add(segment.toByteBuffer(true));
        capacity += size;
      }
    } catch (EngineException outOfMemory) {
      return false;
    }
    segments.forEach(ByteBuffer::clear);
    current = 0;
    return true;
  }

  /** Returns the next bytes, at least one and at most this many. */
  ByteBuffer take(int most) {
    if (!segments.get(current).hasRemaining()) {
      current++;
    }
    ByteBuffer segment = segments.get(current);
    ByteBuffer taken = segment.slice(segment.position(), Math.min(most, segment.remaining()));
    segment.position(segment.position() + taken.remaining());
    return taken;
  }

  @Override
  public void close() {
    segments.clear();
    manager.close();
  }
}
