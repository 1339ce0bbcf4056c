package dev.cairn.djl.internal.save;

import ai.djl.engine.Engine;
import ai.djl.engine.EngineException;
import ai.djl.ndarray.NDArray;
import dev.cairn.djl.internal.engine.HostMemory;
import dev.cairn.internal.shared.FreeMemory;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;

/**
 * Off-heap memory for one snapshot, reused by the next, because touching fresh pages costs several
 * times as much as the copy, and so does locking them for a GPU.
 */
final class SnapshotMemory implements AutoCloseable {
  private static final int SEGMENT_BYTES = 256 << 20;

  private final Engine engine;
  private final long limit;
  private final List<HostMemory> segments = new ArrayList<>();
  private long capacity;
  private int current;

  /**
   * Allocates nothing yet.
   *
   * @param limit the most to take, or -1 for up to half of the memory that is free
   */
  SnapshotMemory(Engine engine, long limit) {
    this.engine = engine;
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
        HostMemory segment =
            new HostMemory(engine, (int) Math.min(SEGMENT_BYTES, bytes - capacity));
        segments.add(segment);
        capacity += segment.bytes().capacity();
      }
    } catch (EngineException outOfMemory) {
      return false;
    }
    segments.forEach(segment -> segment.bytes().clear());
    current = 0;
    return true;
  }

  /** Returns the next bytes, at least one and at most this many. */
  ByteBuffer take(int most) {
    ByteBuffer segment = unfilled().bytes();
    ByteBuffer taken = segment.slice(segment.position(), Math.min(most, segment.remaining()));
    segment.position(segment.position() + taken.remaining());
    return taken;
  }

  /** Returns the segment that has the next bytes, ready for a copy from the array's device. */
  ByteBuffer roomFor(NDArray array) {
    HostMemory segment = unfilled();
    segment.lockFor(array);
    return segment.bytes();
  }

  private HostMemory unfilled() {
    if (!segments.get(current).bytes().hasRemaining()) {
      current++;
    }
    return segments.get(current);
  }

  @Override
  public void close() {
    segments.forEach(HostMemory::close);
    segments.clear();
  }
}
