package dev.cairn.tensors.internal;

import dev.cairn.tensors.Region;
import dev.cairn.tensors.TensorPart;
import java.io.IOException;
import java.nio.ByteBuffer;
import org.jspecify.annotations.Nullable;

/**
 * The way of one region from its slice into a caller's buffer. Its elements are counted in
 * row-major order, and fall into runs of equal length that are consecutive on both sides.
 */
final class Gather {
  final String file;
  final long elements;
  final int storedBytes;

  /** The stretch of the file that the elements lie in. */
  final long start;

  final long end;

  private final Slice slice;
  private final Region region;
  private final Region target;
  private final ByteBuffer buffer;
  private final int targetBytes;
  private final @Nullable FloatFormat from;
  private final @Nullable FloatFormat to;
  private final long run;

  /** The number of leading axes along which one run follows another. */
  private final int outerAxes;

  /** Takes a region that is not empty, and lies in both the slice and the part. */
  Gather(Slice slice, Region region, TensorPart into) {
    this.file = slice.file();
    this.elements = region.elements();
    this.slice = slice;
    this.region = region;
    this.target = into.region();
    this.buffer = into.buffer();
    this.targetBytes = into.tensor().elementBits() / Byte.SIZE;
    boolean converts = !slice.dtype().equals(into.tensor().dtype());
    this.from = converts ? FloatFormat.valueOf(slice.dtype()) : null;
    this.to = converts ? FloatFormat.valueOf(into.tensor().dtype()) : null;
    this.storedBytes = from == null ? targetBytes : from.bytes;
    long length = 1;
    int axis = region.shape().size();
    for (boolean whole = true; whole && axis > 0; ) {
      long size = region.shape().get(--axis);
      length *= size;
      whole = size == slice.region().shape().get(axis) && size == target.shape().get(axis);
    }
    this.run = length;
    this.outerAxes = axis;
    this.start = positionOf(0);
    this.end = positionOf(elements - 1) + storedBytes;
  }

  /** Returns the number of an element among those of a region that contains this one. */
  private long indexIn(Region frame, long element) {
    long rest = element / run;
    long index = element % run;
    long stride = 1;
    for (int axis = region.shape().size() - 1; axis >= 0; axis--) {
      long coordinate = Regions.start(region, axis) - Regions.start(frame, axis);
      if (axis < outerAxes) {
        coordinate += rest % region.shape().get(axis);
        rest /= region.shape().get(axis);
      }
      index += coordinate * stride;
      stride *= frame.shape().get(axis);
    }
    return index;
  }

  long positionOf(long element) {
    return slice.position() + indexIn(slice.region(), element) * storedBytes;
  }

  /** Returns the first element that starts at or after a position in the file, or their number. */
  long firstFrom(long position, long atLeast) {
    long low = atLeast;
    long high = elements;
    if (end - storedBytes < position) {
      return elements;
    }
    while (low < high) {
      long middle = (low + high) >>> 1;
      if (positionOf(middle) < position) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }

  /** Returns whether the stored bytes can land in the buffer as they are. */
  boolean isDirect() {
    return from == null && run == elements;
  }

  ByteBuffer landing() {
    return buffer.slice((int) indexIn(target, 0) * targetBytes, (int) elements * targetBytes);
  }

  /** Copies elements out of a little-endian window on the file, which starts at a position. */
  void copy(long first, long after, ByteBuffer window, long windowStart) throws IOException {
    for (long element = first; element < after; ) {
      int count = (int) Math.min(after - element, run - element % run);
      int source = (int) (positionOf(element) - windowStart);
      int destination = (int) indexIn(target, element) * targetBytes;
      if (from == null || to == null) {
        buffer.put(destination, window, source, count * targetBytes);
      } else {
        for (int i = 0; i < count; i++) {
          to.put(
              buffer,
              destination + i * to.bytes,
              from.get(window, source + i * from.bytes),
              slice.name());
        }
      }
      element += count;
    }
  }
}
