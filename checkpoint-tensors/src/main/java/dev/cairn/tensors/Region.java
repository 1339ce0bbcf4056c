package dev.cairn.tensors;

import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/**
 * A rectangular part of a tensor. Its bytes are always those of its own elements in row-major
 * order, little-endian, with nothing between them.
 *
 * <pre>{@code
 * Region mine = tensor.whole().split(0, ranks.rank(), ranks.worldSize());
 * }</pre>
 *
 * @param offsets the index of its first element along each axis
 * @param shape its length along each axis
 */
public record Region(List<Long> offsets, List<Long> shape) {
  /**
   * Checks the numbers.
   *
   * @throws IllegalArgumentException if the lists differ in length, or a number is negative or
   *     overflows
   */
  public Region {
    offsets = List.copyOf(offsets);
    shape = List.copyOf(shape);
    boolean valid = offsets.size() == shape.size();
    long elements = 1;
    for (int axis = 0; valid && axis < shape.size(); axis++) {
      long length = shape.get(axis);
      valid =
          offsets.get(axis) >= 0
              && length >= 0
              && offsets.get(axis) + length >= 0
              && length <= Long.MAX_VALUE / elements;
      elements *= Math.max(1, length);
    }
    if (!valid) {
      throw new IllegalArgumentException(
          "The offsets %s and the shape %s differ in length, are negative or overflow"
              .formatted(offsets, shape));
    }
  }

  /** Returns the number of elements. */
  public long elements() {
    long elements = 1;
    for (long length : shape) {
      elements *= length;
    }
    return elements;
  }

  /**
   * Cuts this into {@code count} parts along an axis, and returns one. As with PyTorch's {@code
   * Shard} placement, the first parts are equal, and the last may be shorter or empty.
   *
   * @throws IndexOutOfBoundsException if there is no such axis or part
   */
  public Region split(int axis, int index, int count) {
    long length = shape.get(axis);
    long each = -Math.floorDiv(-length, Math.max(1, count));
    long start = Math.min(length, each * Objects.checkIndex(index, count));
    return along(axis, start, Math.min(each, length - start));
  }

  private Region along(int axis, long start, long length) {
    List<Long> newOffsets = new ArrayList<>(offsets);
    List<Long> newShape = new ArrayList<>(shape);
    newOffsets.set(axis, offsets.get(axis) + start);
    newShape.set(axis, length);
    return new Region(newOffsets, newShape);
  }

  /**
   * Cuts this into parts of at most this many elements, whose bytes one after the other are those
   * of this region. An empty region has none.
   *
   * @throws IllegalArgumentException unless the number is positive
   */
  public List<Region> chunks(long maxElements) {
    if (maxElements <= 0) {
      throw new IllegalArgumentException(
          "The number of elements must be positive, but is " + maxElements);
    }
    List<Region> chunks = new ArrayList<>();
    if (elements() > 0) {
      cut(0, maxElements, chunks);
    }
    return chunks;
  }

  private void cut(int axis, long maxElements, List<Region> chunks) {
    if (elements() <= maxElements) {
      chunks.add(this);
      return;
    }
    long rows = shape.get(axis);
    long rowsAtOnce = Math.max(1, maxElements / (elements() / rows));
    for (long row = 0; row < rows; row += rowsAtOnce) {
      along(axis, row, Math.min(rowsAtOnce, rows - row)).cut(axis + 1, maxElements, chunks);
    }
  }

  /** Returns the ranges as Python writes them, such as {@code [0:3, 4:8]}. */
  @Override
  public String toString() {
    return IntStream.range(0, shape.size())
        .mapToObj(axis -> offsets.get(axis) + ":" + (offsets.get(axis) + shape.get(axis)))
        .collect(Collectors.joining(", ", "[", "]"));
  }
}
