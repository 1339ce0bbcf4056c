package dev.cairn.djl.internal.engine;

import ai.djl.Device;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Parameter;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.Dataset;
import java.util.Arrays;
import java.util.Collection;
import java.util.Collections;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;

/**
 * Proves that loading a batch, and its forward and backward pass, run nothing but DJL's own layers,
 * losses and datasets. None of those changes a parameter that is trained. Any other code may, as a
 * layer does that clips its weights, and so may a TorchScript module.
 */
public final class StockCode {
  private static final List<String> PACKAGES =
      List.of(
          "ai.djl.nn.",
          "ai.djl.training.loss.",
          "ai.djl.training.dataset.",
          "ai.djl.translate.",
          "ai.djl.modality.cv.transform.",
          "ai.djl.util.Pair");
  private static final List<Class<?>> VALUES =
      List.of(
          Number.class,
          String.class,
          Boolean.class,
          Shape.class,
          Device.class,
          NDArray.class,
          Parameter.class);

  private final Set<Object> seen = Collections.newSetFromMap(new IdentityHashMap<>());

  private StockCode() {}

  public static boolean isAllThatRuns(Trainer trainer, Dataset dataset) {
    return trainer.getClass() == Trainer.class
        && new StockCode()
            .areStock(List.of(trainer.getModel().getBlock(), trainer.getLoss(), dataset));
  }

  private boolean areStock(Collection<?> objects) {
    return objects.stream().allMatch(each -> each == null || isStock(each));
  }

  /** A lambda's class is named for the class that holds its code, and has what it has captured. */
  private boolean isStock(Object object) {
    String type = object.getClass().getName();
    if (VALUES.stream().anyMatch(value -> value.isInstance(object))
        || (object instanceof Enum<?> && type.startsWith("ai.djl."))
        || !seen.add(object)) {
      return true;
    } else if (object.getClass().isArray()) {
      return !(object instanceof Object[] items) || areStock(Arrays.asList(items));
    } else if (type.startsWith("java.") && object instanceof Collection<?> items) {
      return areStock(items);
    } else if (type.startsWith("java.") && object instanceof Map<?, ?> map) {
      return areStock(map.keySet()) && areStock(map.values());
    }
    return PACKAGES.stream().anyMatch(type::startsWith)
        && areStock(DjlReflection.fieldsOf(object).values());
  }
}
