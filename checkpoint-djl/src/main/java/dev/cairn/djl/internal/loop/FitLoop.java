package dev.cairn.djl.internal.loop;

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
import dev.cairn.djl.EpochListener;
import dev.cairn.djl.internal.save.Saver;
import dev.cairn.djl.internal.save.WaitFor;
import dev.cairn.djl.internal.state.TrainingCursor;
import dev.cairn.djl.internal.state.TrainingState;
import java.io.IOException;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentHashMap;
import org.jspecify.annotations.Nullable;

/**
 * DJL's usual training loop, with the same calls to listeners, that can start and stop anywhere.
 */
record FitLoop(
    Trainer trainer,
    TrainingState state,
    Saver saver,
    SaveCoordinator coordinator,
    WaitFor waitFor) {
  private static final String ACCUMULATOR = "cairn/validation";

  /** Opens the rest of the current epoch. */
  interface EpochOpener {
    EpochBatches open() throws IOException, TranslateException;
  }

  /** Returns false if training was preempted. */
  boolean run(int total, EpochOpener opener, @Nullable Dataset validation, EpochListener listener)
      throws IOException, TranslateException {
    TrainingCursor cursor = state.cursor;
    if (cursor.finishingTotal == total
        || cursor.epoch >= total
        || coordinator.onAnyRank(!listener.onStart())) {
      finish(total, listener, false);
      return true;
    }
    while (true) {
      Map<String, Double> metrics = new TreeMap<>();
      if (!train(opener) || (validation != null && !validate(validation, metrics))) {
        return false;
      }
      metrics.put("train_loss", cursor.lossSum / cursor.lossCount);
      trainer.notifyListeners(each -> each.onEpoch(trainer));
      cursor.nextEpoch(metrics);
      if (coordinator.onAnyRank(!listener.onEpoch(cursor.epoch, cursor.metrics))
          || cursor.epoch >= total) {
        finish(total, listener, true);
        return true;
      } else if (!coordinator.afterEpoch(cursor.epoch, cursor.metrics, waitFor)) {
        return false;
      }
    }
  }

  private void finish(int total, EpochListener listener, boolean trained) throws IOException {
    if (state.cursor.finishingTotal != total) {
      listener.onFinish();
      state.cursor.finishingTotal = total;
    }
    if (trained || coordinator.onAnyRank(state.isUnsaved())) {
      coordinator.saveAndWait();
    }
    state.cursor.finishingTotal = -1;
  }

  private boolean train(EpochOpener opener) throws IOException, TranslateException {
    try (EpochBatches batches = opener.open()) {
      while (batches.hasNext()) {
        try (Batch batch = batches.next()) {
          step(batch);
        }
        state.cursor.nextStep();
        if (!(batches.hasNext()
            ? coordinator.afterStep(state.cursor.step, waitFor)
            : coordinator.afterLastStep(state.cursor.step))) {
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
    state.cursor.lossSum += mean * batch.getSize();
    state.cursor.lossCount += batch.getSize();
    // Before the listeners rather than just before the step, because one may change the weights.
    saver.releaseTensors();
    TrainingListener.BatchData data = batchData(batch, labels, predictions);
    trainer.notifyListeners(each -> each.onTrainingBatch(trainer, data));
    trainer.step();
  }

  private TrainingListener.BatchData batchData(Batch batch, NDList labels, NDList predictions) {
    Device device = trainer.getDevices()[0];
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
    state.cursor.seedBatch(TrainingCursor.VALIDATION, 0);
    try (NDManager scope = trainer.getManager().newSubManager()) {
      for (Batch batch : dataset.getData(scope)) {
        try (batch) {
          Batch onDevice = batch.split(trainer.getDevices(), false)[0];
          NDList predictions = trainer.evaluate(onDevice.getData());
          NDList labels = onDevice.getLabels();
          for (Evaluator evaluator : trainer.getEvaluators()) {
            evaluator.updateAccumulator(ACCUMULATOR, labels, predictions);
          }
          TrainingListener.BatchData data = batchData(batch, labels, predictions);
          trainer.notifyListeners(each -> each.onValidationBatch(trainer, data));
        }
        if (coordinator.mustHurry()) {
          break;
        }
      }
    }
    if (!coordinator.afterValidation()) {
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
