package dev.cairn.tensors;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/**
 * A region of a tensor, and the memory that holds it or is to be filled with it. That is what the
 * buffer has remaining, whatever its byte order, and its position is never moved.
 *
 * @param tensor the whole tensor, with the type that the buffer has
 */
public record TensorPart(TensorInfo tensor, Region region, ByteBuffer buffer) {
  /**
   * Checks that the three fit together.
   *
   * @throws IllegalArgumentException if the region is not inside the tensor, or the buffer has
   *     another size
   */
  public TensorPart {
    boolean inside = region.shape().size() == tensor.shape().size();
    for (int axis = 0; inside && axis < tensor.shape().size(); axis++) {
      inside = region.offsets().get(axis) + region.shape().get(axis) <= tensor.shape().get(axis);
    }
    if (!inside) {
      throw new IllegalArgumentException(
          "%s%s is not inside its shape, %s".formatted(tensor.name(), region, tensor.shape()));
    } else if (region.elements() * tensor.elementBits() != (long) buffer.remaining() * Byte.SIZE) {
      throw new IllegalArgumentException(
          "%s%s is %s elements of %s, but its buffer has %s bytes remaining"
              .formatted(
                  tensor.name(), region, region.elements(), tensor.dtype(), buffer.remaining()));
    }
    buffer = buffer.slice().order(ByteOrder.LITTLE_ENDIAN);
  }

  /** Returns a region with a new, little-endian buffer on the heap. */
  public static TensorPart allocate(TensorInfo tensor, Region region) {
    long bytes = region.elements() * tensor.elementBits() / Byte.SIZE;
    if (bytes < 0 || bytes > Integer.MAX_VALUE - 8) {
      throw new IllegalArgumentException(
          "%s%s is too large for one buffer. Take its chunks".formatted(tensor.name(), region));
    }
    return new TensorPart(tensor, region, ByteBuffer.allocate((int) bytes));
  }

  /** Returns a new little-endian view of the memory. */
  @Override
  public ByteBuffer buffer() {
    return buffer.duplicate().order(ByteOrder.LITTLE_ENDIAN);
  }
}
