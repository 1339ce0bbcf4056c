package dev.cairn.djl.internal.state;

import static dev.cairn.djl.internal.engine.DjlReflection.readField;
import static dev.cairn.djl.internal.engine.DjlReflection.writeField;

import ai.djl.training.Trainer;
import ai.djl.training.evaluator.Evaluator;
import ai.djl.training.listener.EpochTrainingListener;
import ai.djl.training.listener.EvaluatorTrainingListener;
import ai.djl.training.listener.LoggingTrainingListener;
import ai.djl.training.listener.SaveModelTrainingListener;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.IntStream;

/** The counts and running averages in DJL's own training listeners, and in the evaluators. */
final class ListenerState {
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
      sums().forEach(each -> each.addTo(numbers));
    }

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
      sums().forEach(each -> each.restore(numbers));
    }
    setEpoch(epoch);
  }

  private List<EvaluatorSums> sums() {
    List<Evaluator> evaluators = trainer.getEvaluators();
    return IntStream.range(0, evaluators.size())
        .mapToObj(i -> new EvaluatorSums(i + ":", evaluators.get(i)))
        .toList();
  }

  /** Without this, they would count from 0 again, and one of them names files by its count. */
  void setEpoch(int epoch) {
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
