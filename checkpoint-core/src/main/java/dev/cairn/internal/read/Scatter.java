package dev.cairn.internal.read;

import static java.util.Objects.requireNonNull;

import dev.cairn.internal.io.PooledBuffer;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.TreeMap;

/**
 * Sends one range of a file straight into the caller's buffers, and the bytes around it nowhere.
 */
final class Scatter implements BlockReader.Sink {
  private final NavigableMap<Long, ByteBuffer> targets = new TreeMap<>();
  private final long start;
  private final long end;

  Scatter(long start, List<ByteBuffer> buffers) {
    long position = start;
    for (ByteBuffer buffer : buffers) {
      if (buffer.hasRemaining()) {
        targets.put(position, buffer.slice());
        position += buffer.remaining();
      }
    }
    this.start = start;
    this.end = position;
  }

  long end() {
    return end;
  }

  @Override
  public ByteBuffer room(long position, int most, PooledBuffer pooled) {
    if (position < start) {
      return pooled.take(Math.min(most, start - position));
    } else if (position >= end) {
      return pooled.take(most);
    }
    Map.Entry<Long, ByteBuffer> target = requireNonNull(targets.floorEntry(position));
    int offset = (int) (position - target.getKey());
    return target.getValue().slice(offset, Math.min(most, target.getValue().limit() - offset));
  }
}
