package dev.cairn.djl.internal.loop;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.training.GradientCollector;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.evaluator.Evaluator;
import ai.djl.training.listener.EvaluatorTrainingListener;
import ai.djl.training.listener.TrainingListener;
import ai.djl.translate.TranslateException;
import dev.cairn.djl.internal.engine.BackwardMemory;
import dev.cairn.djl.internal.state.TrainingCursor;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.BooleanSupplier;

/** Runs batches through a trainer, with the calls to listeners that {@code EasyTrain} makes. */
record BatchRunner(Trainer trainer, TrainingCursor cursor) {
  private static final String ACCUMULATOR = "cairn/validation";
  private static final String TRAIN_LOSS = "train_loss";

  private static TrainingListener.BatchData noResults(Batch batch) {
    return new TrainingListener.BatchData(
        batch, new ConcurrentHashMap<>(), new ConcurrentHashMap<>());
  }

  /**
   * Adds a batch's gradients, and returns what the listeners are to be told.
   *
   * @param accumulation how many batches make a step, each of which has that share in it
   */
  TrainingListener.BatchData backward(Batch batch, int accumulation) {
    TrainingListener.BatchData results = noResults(batch);
    Batch[] splits = batch.split(trainer.getDevices(), false);
    NDArray[] losses = new NDArray[splits.length];
    try (GradientCollector collector = trainer.newGradientCollector()) {
      for (int i = 0; i < splits.length; i++) {
        NDList labels = splits[i].getLabels();
        NDList predictions = trainer.forward(splits[i].getData(), labels);
        long start = System.nanoTime();
        losses[i] = trainer.getLoss().evaluate(labels, predictions);
        collector.backward(accumulation == 1 ? losses[i] : losses[i].div(accumulation));
        trainer.addMetric("backward", start);
        results.getLabels().put(trainer.getDevices()[i], labels);
        results.getPredictions().put(trainer.getDevices()[i], predictions);
      }
    }
    BackwardMemory.endStep();
    // Reading a loss waits for its device, so all are given their work first.
    for (int i = 0; i < splits.length; i++) {
      // The sizes that DJL states for uneven splits are not the real ones.
      long size = splits.length == 1 ? batch.getSize() : splits[i].getData().head().size(0);
      double mean = losses[i].mean().toType(DataType.FLOAT32, false).getFloat();
      cursor.lossSum += mean * size;
      cursor.lossCount += size;
    }
    return results;
  }

  /**
   * Evaluates a dataset, or as much of it as there is time for. It keeps accumulators of its own,
   * so that the metrics do not depend on which listeners there are.
   */
  void validate(Dataset dataset, BooleanSupplier mustHurry) throws IOException, TranslateException {
    for (Evaluator evaluator : trainer.getEvaluators()) {
      evaluator.addAccumulator(ACCUMULATOR);
      // A validation that was broken off has left its sums.
      evaluator.addAccumulator(EvaluatorTrainingListener.VALIDATE_EPOCH);
    }
    cursor.seedBatch(TrainingCursor.VALIDATION, 0);
    try (NDManager scope = trainer.getManager().newSubManager()) {
      for (Batch batch : dataset.getData(scope)) {
        try (batch) {
          evaluate(batch);
        }
        if (mustHurry.getAsBoolean()) {
          break;
        }
      }
    }
  }

  private void evaluate(Batch batch) {
    TrainingListener.BatchData results = noResults(batch);
    Batch[] splits = batch.split(trainer.getDevices(), false);
    for (int i = 0; i < splits.length; i++) {
      NDList predictions = trainer.evaluate(splits[i].getData());
      for (Evaluator evaluator : trainer.getEvaluators()) {
        evaluator.updateAccumulator(ACCUMULATOR, splits[i].getLabels(), predictions);
      }
      results.getLabels().put(trainer.getDevices()[i], splits[i].getLabels());
      results.getPredictions().put(trainer.getDevices()[i], predictions);
    }
    trainer.notifyListeners(each -> each.onValidationBatch(trainer, results));
  }

  /** Returns the metrics of the epoch that has just been trained. */
  Map<String, Double> metrics(boolean validated) {
    Map<String, Double> metrics =
        new TreeMap<>(Map.of(TRAIN_LOSS, cursor.lossSum / cursor.lossCount));
    for (Evaluator evaluator : validated ? trainer.getEvaluators() : List.<Evaluator>of()) {
      // Through text, so that 0.93f is stored as 0.93 and not as 0.9300000071525574.
      metrics.put(
          nameOf(evaluator), Double.valueOf(Float.toString(evaluator.getAccumulator(ACCUMULATOR))));
    }
    return metrics;
  }

  Set<String> metricNames(boolean validated) {
    Set<String> names = new TreeSet<>(Set.of(TRAIN_LOSS));
    if (validated) {
      trainer.getEvaluators().forEach(evaluator -> names.add(nameOf(evaluator)));
    }
    return names;
  }

  private String nameOf(Evaluator evaluator) {
    if (evaluator.equals(trainer.getLoss())) {
      return "val_loss";
    }
    return "val_" + (evaluator.getName().equals("Accuracy") ? "acc" : evaluator.getName());
  }
}
