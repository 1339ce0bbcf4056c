package dev.cairn.djl;

import ai.djl.Device;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.training.GradientCollector;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.evaluator.Evaluator;
import ai.djl.training.listener.TrainingListener;
import ai.djl.translate.TranslateException;
import java.io.IOException;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentHashMap;
import org.jspecify.annotations.Nullable;

/**
 * DJL's usual training loop, with the same calls to listeners, that can start and stop anywhere.
 */
final class Fit {
  private static final String ACCUMULATOR = "cairn/validation";

  private final Trainer trainer;
  private final TrainingState state;
  private final Cursor cursor;
  private final Saver saver;
  private final Boundaries boundaries;
  private final Saver.Urgency urgency;

  Fit(
      Trainer trainer,
      TrainingState state,
      Saver saver,
      Boundaries boundaries,
      Saver.Urgency urgency) {
    this.trainer = trainer;
    this.state = state;
    this.cursor = state.cursor;
    this.saver = saver;
    this.boundaries = boundaries;
    this.urgency = urgency;
  }

  /** Opens the rest of the current epoch. */
  interface Epochs {
    EpochBatches open() throws IOException, TranslateException;
  }

  /** Returns false if training was preempted. */
  boolean run(int total, Epochs epochs, @Nullable Dataset validation, EpochListener listener)
      throws IOException, TranslateException {
    if (cursor.finishing == total
        || cursor.epoch >= total
        || boundaries.anyRank(!listener.onStart())) {
      finish(total, listener, false);
      return true;
    }
    while (true) {
      Map<String, Double> metrics = new TreeMap<>();
      if (!train(epochs) || (validation != null && !validate(validation, metrics))) {
        return false;
      }
      metrics.put("train_loss", cursor.lossSum / cursor.lossCount);
      trainer.notifyListeners(each -> each.onEpoch(trainer));
      cursor.nextEpoch(metrics);
      if (boundaries.anyRank(!listener.onEpoch(cursor.epoch, cursor.metrics))
          || cursor.epoch >= total) {
        finish(total, listener, true);
        return true;
      } else if (!boundaries.afterEpoch(cursor.epoch, cursor.metrics, urgency)) {
        return false;
      }
    }
  }

  private void finish(int total, EpochListener listener, boolean trained) throws IOException {
    if (cursor.finishing != total) {
      listener.onFinish();
      cursor.finishing = total;
    }
    if (trained || boundaries.anyRank(state.isUnsaved())) {
      boundaries.saveAndWait();
    }
    cursor.finishing = -1;
  }

  private boolean train(Epochs epochs) throws IOException, TranslateException {
    try (EpochBatches batches = epochs.open()) {
      while (batches.hasNext()) {
        try (Batch batch = batches.next()) {
          step(batch);
        }
        cursor.nextStep();
        if (!(batches.hasNext()
            ? boundaries.afterStep(cursor.step, urgency)
            : boundaries.afterLastStep(cursor.step))) {
          return false;
        }
      }
    }
    saver.releaseTensors();
    return true;
  }

  private void step(Batch batch) {
    Batch onDevice = batch.split(trainer.getDevices(), false)[0];
    NDList labels = onDevice.getLabels();
    NDList predictions;
    NDArray loss;
    try (GradientCollector collector = trainer.newGradientCollector()) {
      predictions = trainer.forward(onDevice.getData(), labels);
      long start = System.nanoTime();
      loss = trainer.getLoss().evaluate(labels, predictions);
      collector.backward(loss);
      trainer.addMetric("backward", start);
    }
    double mean = loss.mean().toType(DataType.FLOAT32, false).getFloat();
    cursor.lossSum += mean * batch.getSize();
    cursor.lossCount += batch.getSize();
    // Before the listeners rather than just before the step, because one may change the weights.
    saver.releaseTensors();
    Device device = trainer.getDevices()[0];
    TrainingListener.BatchData data = batchData(batch, device, labels, predictions);
    trainer.notifyListeners(each -> each.onTrainingBatch(trainer, data));
    trainer.step();
  }

  private static TrainingListener.BatchData batchData(
      Batch batch, Device device, NDList labels, NDList predictions) {
    return new TrainingListener.BatchData(
        batch,
        new ConcurrentHashMap<>(Map.of(device, labels)),
        new ConcurrentHashMap<>(Map.of(device, predictions)));
  }

  /**
   * Keeps accumulators of its own, so that the metrics do not depend on which listeners there are.
   */
  private boolean validate(Dataset dataset, Map<String, Double> metrics)
      throws IOException, TranslateException {
    trainer.getEvaluators().forEach(evaluator -> evaluator.addAccumulator(ACCUMULATOR));
    cursor.seedBatch(Cursor.VALIDATION, 0);
    try (NDManager scope = trainer.getManager().newSubManager()) {
      for (Batch batch : dataset.getData(scope)) {
        try (batch) {
          Batch onDevice = batch.split(trainer.getDevices(), false)[0];
          NDList predictions = trainer.evaluate(onDevice.getData());
          trainer
              .getEvaluators()
              .forEach(
                  each -> each.updateAccumulator(ACCUMULATOR, onDevice.getLabels(), predictions));
          TrainingListener.BatchData data =
              batchData(batch, trainer.getDevices()[0], onDevice.getLabels(), predictions);
          trainer.notifyListeners(each -> each.onValidationBatch(trainer, data));
        }
        if (boundaries.hasNotice()) {
          break;
        }
      }
    }
    if (!boundaries.afterValidation()) {
      return false;
    }
    for (Evaluator evaluator : trainer.getEvaluators()) {
      // Through text, so that 0.93f is stored as 0.93 and not as 0.9300000071525574.
      metrics.put(
          nameOf(evaluator), Double.valueOf(Float.toString(evaluator.getAccumulator(ACCUMULATOR))));
    }
    return true;
  }

  private String nameOf(Evaluator evaluator) {
    if (evaluator.equals(trainer.getLoss())) {
      return "val_loss";
    }
    return "val_" + (evaluator.getName().equals("Accuracy") ? "acc" : evaluator.getName());
  }
}
