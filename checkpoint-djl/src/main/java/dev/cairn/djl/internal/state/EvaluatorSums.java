package dev.cairn.djl.internal.state;

import ai.djl.training.evaluator.Evaluator;
import ai.djl.training.listener.EvaluatorTrainingListener;
import dev.cairn.djl.internal.engine.DjlReflection;
import java.util.Collections;
import java.util.HashMap;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.function.Function;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The running sums of one evaluator, which has no way to give them out. DJL's evaluators keep them
 * in maps from an accumulator's name to a number, and so do most that users write.
 */
final class EvaluatorSums {
  private static final Logger log = LoggerFactory.getLogger(EvaluatorSums.class);
  private static final String EPOCH = EvaluatorTrainingListener.TRAIN_EPOCH;
  private static final List<String> ACCUMULATORS =
      List.of(
          EPOCH,
          EvaluatorTrainingListener.TRAIN_PROGRESS,
          EvaluatorTrainingListener.TRAIN_ALL,
          EvaluatorTrainingListener.VALIDATE_EPOCH);
  private static final Map<String, Function<String, Object>> PARSERS =
      Map.of(
          "Long",
          Long::valueOf,
          "Integer",
          Integer::valueOf,
          "Float",
          Float::valueOf,
          "Double",
          Double::valueOf);

  private final Evaluator evaluator;
  private final String path;
  private final Map<String, Map<String, Object>> maps = new HashMap<>();
  private final Set<Evaluator> seen = Collections.newSetFromMap(new IdentityHashMap<>());

  /** Takes a prefix that tells evaluators of one name apart. */
  EvaluatorSums(String prefix, Evaluator evaluator) {
    this.evaluator = evaluator;
    this.path = prefix + evaluator.getName() + "/";
    find(path, evaluator);
  }

  // The map is known to hold a number under a string, and only such entries are touched.
  @SuppressWarnings("unchecked")
  private void find(String prefix, Evaluator part) {
    if (!seen.add(part)) {
      return;
    }
    DjlReflection.fieldsOf(part)
        .forEach(
            (field, value) -> {
              if (value instanceof Map<?, ?> map && holdsSums(map)) {
                maps.put(prefix + field + "/", (Map<String, Object>) map);
              }
              List<?> items = value instanceof List<?> list ? list : List.of(value);
              for (int i = 0; i < items.size() && items.get(i) instanceof Evaluator inner; i++) {
                find(prefix + field + i + "/", inner);
              }
            });
  }

  private static boolean holdsSums(Map<?, ?> map) {
    return map.entrySet().stream()
        .limit(100)
        .anyMatch(entry -> EPOCH.equals(entry.getKey()) && entry.getValue() instanceof Number);
  }

  /**
   * Returns what the evaluator reports, by which a restore knows whether it has found every sum.
   */
  private String reading() {
    try {
      return Float.toString(evaluator.getAccumulator(EPOCH));
    } catch (RuntimeException beforeItsFirstBatch) {
      return "";
    }
  }

  void addTo(Map<String, String> numbers) {
    numbers.put(path + EPOCH, reading());
    maps.forEach(
        (prefix, sums) -> {
          for (String key : ACCUMULATORS) {
            Object sum = sums.get(key);
            if (sum != null && PARSERS.containsKey(sum.getClass().getSimpleName())) {
              numbers.put(prefix + key, sum.getClass().getSimpleName() + " " + sum);
            }
          }
        });
  }

  /** Half of the sums would give a wrong average, so if some are out of reach, all start again. */
  void restore(Map<String, String> numbers) {
    ACCUMULATORS.forEach(evaluator::resetAccumulator);
    maps.forEach(
        (prefix, sums) -> {
          for (String key : ACCUMULATORS) {
            String[] stored = numbers.getOrDefault(prefix + key, "").split(" ", 2);
            Optional.ofNullable(PARSERS.get(stored[0]))
                .ifPresent(parser -> sums.put(key, parser.apply(stored[1])));
          }
        });
    String expected = numbers.get(path + EPOCH);
    if (expected != null && !expected.equals(reading())) {
      ACCUMULATORS.forEach(evaluator::resetAccumulator);
      log.warn(
          "The sums of the evaluator {} cannot be reached, so its training average covers only the rest of this epoch",
          evaluator.getName());
    }
  }
}
