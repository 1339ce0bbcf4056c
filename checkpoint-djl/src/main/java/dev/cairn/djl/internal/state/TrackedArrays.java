package dev.cairn.djl.internal.state;

import ai.djl.Device;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import dev.cairn.djl.internal.engine.Conversion;
import dev.cairn.djl.internal.engine.LiveTensor;
import dev.cairn.djl.internal.engine.StoredTensors;
import dev.cairn.djl.internal.engine.TensorMemory;
import java.io.IOException;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import java.util.function.Consumer;
import java.util.function.Predicate;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** The user's own arrays. */
public final class TrackedArrays {
  static final String FAMILY = "extra";

  /**
   * The way to one array.
   *
   * @param setter takes a new array at a resume, or is null if the array is restored in place
   */
  public record Access(
      Supplier<? extends @Nullable NDArray> getter, @Nullable Consumer<NDArray> setter) {}

  private final Map<String, Access> arrays;

  TrackedArrays(Map<String, Access> arrays) {
    this.arrays = new LinkedHashMap<>(arrays);
    tensors();
  }

  boolean isEmpty() {
    return arrays.isEmpty();
  }

  /** Returns the arrays as they are now, without those that the user has not made yet. */
  List<LiveTensor> tensors() {
    List<LiveTensor> tensors = new ArrayList<>();
    arrays.forEach(
        (name, access) -> {
          NDArray array = access.getter().get();
          if (array != null && array.isReleased()) {
            throw new IllegalStateException(
                "The tracked array %s has been closed. If your code replaces it, track it with a getter and a setter. If it was computed from a batch, attach it to a manager that outlives the batch"
                    .formatted(name));
          } else if (array != null) {
            tensors.add(LiveTensor.of(name, array));
          }
        });
    return tensors;
  }

  /** Returns the arrays that take gradients, such as a temperature that the user's code learns. */
  Map<String, NDArray> learned() {
    Map<String, NDArray> learned = new TreeMap<>();
    tensors().stream()
        .filter(tensor -> tensor.array().hasGradient())
        .forEach(tensor -> learned.put(tensor.name(), tensor.array()));
    return learned;
  }

  private boolean isReplaced(String name) {
    Access access = arrays.get(name);
    return access != null && access.setter() != null;
  }

  List<String> differences(StoredTensors stored) {
    List<LiveTensor> fixed =
        tensors().stream()
            .filter(tensor -> !isReplaced(tensor.name()) || !stored.names().contains(tensor.name()))
            .toList();
    Predicate<String> canBeMade =
        name -> isReplaced(name) && LiveTensor.dataType(stored.get(name).dtype()).isPresent();
    return stored.differences(fixed, canBeMade, Conversion.NONE).stream()
        .map(difference -> "the tracked array " + difference)
        .toList();
  }

  /** A setter always gets a new array, because the getter's may still be one of the weights. */
  void load(StoredTensors stored, List<String> learned, Device device, NDManager manager)
      throws IOException {
    Map<String, LiveTensor> targets = new LinkedHashMap<>();
    tensors().forEach(tensor -> targets.put(tensor.name(), tensor));
    for (String name : stored.names().stream().filter(this::isReplaced).toList()) {
      LiveTensor old = targets.get(name);
      NDArray array =
          TensorMemory.allocate(
              stored.get(name), old == null ? device : old.array().getDevice(), manager);
      if (learned.contains(name)) {
        array.setRequiresGradient(true);
      }
      targets.put(name, LiveTensor.of(name, array));
    }
    TensorMemory.load(stored, List.copyOf(targets.values()), manager);
    targets.forEach(
        (name, tensor) ->
            Optional.ofNullable(arrays.get(name))
                .map(Access::setter)
                .ifPresent(setter -> setter.accept(tensor.array())));
  }
}
