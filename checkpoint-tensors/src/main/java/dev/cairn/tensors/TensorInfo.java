package dev.cairn.tensors;

import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * A tensor without its values.
 *
 * @param name any text but {@code __metadata__}
 * @param dtype safetensors' name for the type of its elements, such as {@code F32}, {@code BF16},
 *     {@code I64} or {@code BOOL}
 * @param shape its dimensions, of which a scalar has none. For a tensor that is stored in slices,
 *     this is the shape of the whole.
 */
public record TensorInfo(String name, String dtype, List<Long> shape) {
  private static final Pattern DTYPE =
      Pattern.compile("(?:BF|[FIUC])(4|6|8|16|32|64)(?:_[A-Z0-9]{1,12})?");
  private static final Map<String, Integer> COMMON_BITS =
      Map.of("BOOL", 8, "BF16", 16, "F16", 16, "F32", 32, "F64", 64, "I32", 32, "I64", 64);

  /**
   * Checks the type and the shape.
   *
   * @throws IllegalArgumentException if the type is unknown, a dimension is negative, or the size
   *     does not fit a {@code long}
   */
  public TensorInfo {
    shape = List.copyOf(shape);
    if (name.equals("__metadata__")) {
      throw new IllegalArgumentException("No tensor can be named __metadata__");
    }
    long bits = bitsOf(dtype);
    for (long dimension : shape) {
      if (dimension < 0 || dimension > Long.MAX_VALUE / bits) {
        throw new IllegalArgumentException(
            "%s cannot have the shape %s: it is negative, or its size overflows"
                .formatted(name, shape));
      }
      bits *= Math.max(1, dimension);
    }
  }

  /** Returns a tensor of this shape. */
  public static TensorInfo of(String name, String dtype, long... shape) {
    return new TensorInfo(name, dtype, Arrays.stream(shape).boxed().toList());
  }

  private static int bitsOf(String dtype) {
    Integer common = COMMON_BITS.get(dtype);
    if (common != null) {
      return common;
    }
    Matcher type = DTYPE.matcher(dtype);
    if (!type.matches()) {
      throw new IllegalArgumentException(
          "'" + dtype + "' is not a safetensors type, such as F32, BF16 or I64");
    }
    return Integer.parseInt(type.group(1));
  }

  /** Returns the size of one element, which for some types is less than a byte. */
  public int elementBits() {
    return bitsOf(dtype);
  }

  /** Returns the number of elements. */
  public long elements() {
    long elements = 1;
    for (long dimension : shape) {
      elements *= dimension;
    }
    return elements;
  }

  /** Returns the size of all elements. */
  public long bytes() {
    return elements() * elementBits() / Byte.SIZE;
  }

  /** Returns all of the tensor. */
  public Region whole() {
    return new Region(Collections.nCopies(shape.size(), 0L), shape);
  }
}
