package dev.cairn.djl;

import static java.util.Objects.requireNonNull;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.types.DataType;
import dev.cairn.spi.SafetensorsHeader;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.TreeSet;

/**
 * A live array under the name that it is stored by.
 *
 * @param steady whether only {@code trainer.step()} changes it, so that it can be copied while the
 *     next forward and backward pass runs
 * @param replicated whether every rank holds the same values, so that any of them may write it
 */
record Tensor(String name, NDArray array, boolean steady, boolean replicated) {
  // bf16 is missing on purpose: DJL's PyTorch engine aborts the JVM on it.
  private static final Map<DataType, String> DTYPES =
      Map.of(
          DataType.FLOAT32, "F32",
          DataType.FLOAT64, "F64",
          DataType.FLOAT16, "F16",
          DataType.INT64, "I64",
          DataType.INT32, "I32",
          DataType.INT8, "I8",
          DataType.UINT8, "U8",
          DataType.BOOLEAN, "BOOL");

  Tensor {
    if (!DTYPES.containsKey(array.getDataType()) || array.isSparse()) {
      throw new IllegalArgumentException(
          "%s cannot be saved: it is a %s tensor of type %s, and only dense tensors of %s can be"
              .formatted(
                  name,
                  array.getSparseFormat(),
                  array.getDataType(),
                  new TreeSet<>(DTYPES.values())));
    }
  }

  static Optional<DataType> dataType(String dtype) {
    return DTYPES.keySet().stream().filter(type -> dtype.equals(DTYPES.get(type))).findAny();
  }

  static long bytes(NDArray array) {
    return array.size() * array.getDataType().getNumOfBytes();
  }

  long bytes() {
    return bytes(array);
  }

  SafetensorsHeader.Tensor at(long offset) {
    List<Long> shape = Arrays.stream(array.getShape().getShape()).boxed().toList();
    return new SafetensorsHeader.Tensor(
        name, requireNonNull(DTYPES.get(array.getDataType())), shape, offset, bytes());
  }

  /** Says how a stored tensor differs from this one, if it does. */
  Optional<String> differenceFrom(SafetensorsHeader.Tensor stored) {
    SafetensorsHeader.Tensor own = at(0);
    if (own.dtype().equals(stored.dtype()) && own.shape().equals(stored.shape())) {
      return Optional.empty();
    }
    return Optional.of(
        "%s is %s %s here, but %s %s there"
            .formatted(name, own.dtype(), own.shape(), stored.dtype(), stored.shape()));
  }
}
