package dev.cairn.djl.internal.state;

import static java.util.Objects.requireNonNull;

import ai.djl.Model;
import ai.djl.ndarray.types.DataType;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * One model's part of {@code training.json}.
 *
 * @param optimizer null for a model without a trainer
 * @param details null in a checkpoint of version 0.1.0
 */
record ModelRecord(
    List<String> frozen, @Nullable OptimizerRecord optimizer, @Nullable Details details) {
  ModelRecord {
    requireNonNull(frozen);
  }

  /**
   * What it takes to serve the model, and to report on it as before.
   *
   * @param inputShapes what the block was initialized with, or null if it does not say
   * @param listeners the numbers in DJL's listeners and evaluators
   * @param frozenAtStart what the script had frozen when it resumed, or null before format version
   *     3
   */
  record Details(
      DataType dataType,
      @Nullable List<List<Long>> inputShapes,
      Map<String, String> properties,
      Map<String, String> listeners,
      @Nullable List<String> frozenAtStart) {
    Details {
      Stream.of(dataType, properties, listeners).forEach(Objects::requireNonNull);
    }

    /** A property that the caller has set stays as it is. */
    void addPropertiesTo(Model model) {
      properties.forEach(
          (key, value) -> {
            if (model.getProperty(key) == null) {
              model.setProperty(key, value);
            }
          });
    }
  }
}
