package dev.cairn.djl.internal.engine;

import static java.util.Objects.requireNonNull;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.types.DataType;
import dev.cairn.tensors.TensorInfo;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeSet;
import java.util.stream.Collectors;

/**
 * A live array under the name that it is stored by.
 *
 * @param changesOnlyInStep whether only {@code trainer.step()} changes it, so that it can be copied
 *     while the next forward and backward pass runs
 * @param replicated whether every rank holds the same values, so that any of them may write it
 * @param frozen whether training is not meant to change it, which is no proof that nothing does
 */
public record LiveTensor(
    String name, NDArray array, boolean changesOnlyInStep, boolean replicated, boolean frozen) {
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

  private static final Map<String, DataType> BY_NAME =
      DTYPES.keySet().stream().collect(Collectors.toUnmodifiableMap(DTYPES::get, type -> type));

  public LiveTensor {
    if (!DTYPES.containsKey(array.getDataType()) || array.isSparse()) {
      Set<String> supported = new TreeSet<>(DTYPES.values());
      throw new IllegalArgumentException(
          "%s cannot be saved: it is a %s tensor of type %s, and only dense tensors of %s can be"
              .formatted(name, array.getSparseFormat(), array.getDataType(), supported));
    }
  }

  public LiveTensor(String name, NDArray array, boolean changesOnlyInStep, boolean replicated) {
    this(name, array, changesOnlyInStep, replicated, false);
  }

  /** Returns an array of which nothing is known: any code may change it, and ranks may differ. */
  public static LiveTensor of(String name, NDArray array) {
    return new LiveTensor(name, array, false, false);
  }

  public static Optional<DataType> dataType(String dtype) {
    return Optional.ofNullable(BY_NAME.get(dtype));
  }

  static long bytes(NDArray array) {
    return array.size() * array.getDataType().getNumOfBytes();
  }

  public TensorInfo info() {
    return TensorInfo.of(
        name, requireNonNull(DTYPES.get(array.getDataType())), array.getShape().getShape());
  }

  /** Says how a stored tensor differs from this one, if it does. */
  public Optional<String> differenceFrom(TensorInfo stored) {
    TensorInfo own = info();
    return own.dtype().equals(stored.dtype()) && own.shape().equals(stored.shape())
        ? Optional.empty()
        : Optional.of(
            "%s is %s %s here, but %s %s there"
                .formatted(name, own.dtype(), own.shape(), stored.dtype(), stored.shape()));
  }
}
