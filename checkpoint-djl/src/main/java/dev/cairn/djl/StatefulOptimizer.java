package dev.cairn.djl;

import ai.djl.Device;
import ai.djl.ndarray.NDArray;
import ai.djl.training.optimizer.Optimizer;
import java.util.Map;

/**
 * Lets Cairn save and restore an {@link Optimizer} of your own. Implement it on the optimizer's
 * class. The update counts of the base class are taken care of.
 */
public interface StatefulOptimizer {
  /**
   * Returns the optimizer's own live maps, as it passes them to {@code withDefaultState}: from
   * parameter id, to device, to array. A restore fills them in place. Each stands under a name of
   * letters, digits and underscores, which is stored.
   */
  Map<String, Map<String, Map<Device, NDArray>>> slots();

  /** Returns the state that is not in arrays. */
  default Map<String, String> saveValues() {
    return Map.of();
  }

  /** Takes back what {@link #saveValues} gave. */
  default void restoreValues(Map<String, String> values) {}

  /** Returns the name that a checkpoint must match. Override it before renaming the class. */
  default String kind() {
    return getClass().getSimpleName();
  }
}
