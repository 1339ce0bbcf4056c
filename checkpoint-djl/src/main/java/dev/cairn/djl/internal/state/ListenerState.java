package dev.cairn.djl.internal.state;

import static dev.cairn.djl.internal.engine.DjlReflection.readField;
import static dev.cairn.djl.internal.engine.DjlReflection.writeField;

import ai.djl.training.Trainer;
import ai.djl.training.evaluator.Evaluator;
import ai.djl.training.listener.EpochTrainingListener;
import ai.djl.training.listener.EvaluatorTrainingListener;
import ai.djl.training.listener.LoggingTrainingListener;
import ai.djl.training.listener.SaveModelTrainingListener;
import dev.cairn.djl.internal.engine.DjlReflection;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;

/** The counts and running averages in DJL's own training listeners, and in the evaluators. */
final class ListenerState {
  private static final List<String> ACCUMULATORS =
      List.of(
          EvaluatorTrainingListener.TRAIN_EPOCH,
          EvaluatorTrainingListener.TRAIN_PROGRESS,
          EvaluatorTrainingListener.TRAIN_ALL,
          EvaluatorTrainingListener.VALIDATE_EPOCH);
  private static final String COUNTER = "progressCounter";
  private static final String LATEST = "latest/";

  private final Trainer trainer;

  ListenerState(Trainer trainer) {
    this.trainer = trainer;
  }

  private List<EvaluatorTrainingListener> averagers() {
    List<EvaluatorTrainingListener> found = new ArrayList<>();
    trainer.notifyListeners(
        listener -> {
          if (listener instanceof EvaluatorTrainingListener averager) {
            found.add(averager);
          }
        });
    return found;
  }

  Map<String, String> describe() {
    Map<String, String> numbers = new TreeMap<>();
    for (EvaluatorTrainingListener averager : averagers()) {
      averager
          .getLatestEvaluations()
          .forEach((name, value) -> numbers.put(LATEST + name, value.toString()));
      Integer counter = readField(averager, EvaluatorTrainingListener.class, COUNTER);
      numbers.put(COUNTER, counter.toString());
    }
    sums()
        .forEach(
            (path, sums) ->
                ACCUMULATORS.stream()
                    .filter(sums::containsKey)
                    .forEach(key -> numbers.put(path + key, String.valueOf(sums.get(key)))));
    return numbers;
  }

  void restore(Map<String, String> numbers, int epoch) {
    for (EvaluatorTrainingListener averager : averagers()) {
      averager.getLatestEvaluations().clear();
      numbers.forEach(
          (name, value) -> {
            if (name.startsWith(LATEST)) {
              averager
                  .getLatestEvaluations()
                  .put(name.substring(LATEST.length()), Float.valueOf(value));
            }
          });
      writeField(
          averager,
          EvaluatorTrainingListener.class,
          COUNTER,
          Integer.valueOf(numbers.getOrDefault(COUNTER, "0")));
      trainer
          .getEvaluators()
          .forEach(evaluator -> ACCUMULATORS.forEach(evaluator::resetAccumulator));
    }
    sums()
        .forEach(
            (path, sums) -> {
              for (String key : ACCUMULATORS) {
                String stored = numbers.get(path + key);
                if (stored != null) {
                  sums.computeIfPresent(key, (same, old) -> parseLike(old, stored));
                }
              }
            });
    setEpoch(epoch);
  }

  private static Object parseLike(Object old, String text) {
    if (old instanceof Long) {
      return Long.valueOf(text);
    } else if (old instanceof Integer) {
      return Integer.valueOf(text);
    } else if (old instanceof Float) {
      return Float.valueOf(text);
    }
    return old instanceof Double ? Double.valueOf(text) : old;
  }

  /**
   * Evaluators have no way to give their sums out. DJL's keep them in maps from the accumulator's
   * name to a number, and so do most that users write, so this finds every such map.
   */
  private Map<String, Map<String, Object>> sums() {
    Map<String, Map<String, Object>> sums = new HashMap<>();
    Set<Evaluator> seen = Collections.newSetFromMap(new IdentityHashMap<>());
    for (Evaluator evaluator : trainer.getEvaluators()) {
      findSums("", evaluator, sums, seen);
    }
    return sums;
  }

  // The map is known to hold a number under a string, and only such entries are touched.
  @SuppressWarnings("unchecked")
  private static void findSums(
      String parent,
      Evaluator evaluator,
      Map<String, Map<String, Object>> sums,
      Set<Evaluator> seen) {
    if (!seen.add(evaluator)) {
      return;
    }
    // Two evaluators can have one name.
    String path = parent + seen.size() + ":" + evaluator.getName() + "/";
    DjlReflection.fieldsOf(evaluator)
        .forEach(
            (field, value) -> {
              if (value instanceof Map<?, ?> map && holdsSums(map)) {
                sums.put(path + field + "/", (Map<String, Object>) map);
              }
              for (Object part : value instanceof List<?> list ? list : List.of(value)) {
                if (!(part instanceof Evaluator inner)) {
                  break;
                }
                findSums(path, inner, sums, seen);
              }
            });
  }

  private static boolean holdsSums(Map<?, ?> map) {
    return map.entrySet().stream()
        .limit(100)
        .anyMatch(
            entry ->
                EvaluatorTrainingListener.TRAIN_EPOCH.equals(entry.getKey())
                    && entry.getValue() instanceof Number);
  }

  /** Without this, they would count from 0 again, and one of them names files by its count. */
  private void setEpoch(int epoch) {
    trainer.notifyListeners(
        listener -> {
          if (listener instanceof EpochTrainingListener) {
            writeField(listener, EpochTrainingListener.class, "numEpochs", epoch);
          } else if (listener instanceof LoggingTrainingListener) {
            writeField(listener, LoggingTrainingListener.class, "numEpochs", epoch);
          } else if (listener instanceof SaveModelTrainingListener) {
            writeField(listener, SaveModelTrainingListener.class, "epoch", epoch);
          }
        });
  }
}
