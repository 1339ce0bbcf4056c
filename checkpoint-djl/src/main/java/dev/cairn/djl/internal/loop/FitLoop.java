package dev.cairn.djl.internal.loop;

import ai.djl.training.Trainer;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.listener.TrainingListener;
import ai.djl.translate.TranslateException;
import dev.cairn.Run;
import dev.cairn.djl.EpochListener;
import dev.cairn.djl.SaveMode;
import dev.cairn.djl.internal.engine.StockCode;
import dev.cairn.djl.internal.save.Saver;
import dev.cairn.djl.internal.save.WaitFor;
import dev.cairn.djl.internal.state.MeasuredEpoch;
import dev.cairn.djl.internal.state.TrainingCursor;
import dev.cairn.djl.internal.state.TrainingState;
import java.io.IOException;
import org.jspecify.annotations.Nullable;

/** DJL's usual training loop, which can start and stop anywhere. */
final class FitLoop {
  /** What one call of {@code fit} trains on. */
  interface Source {
    Dataset dataset();

    /** Compares it with the data of the checkpoint that was resumed. */
    void check() throws IOException, TranslateException;

    /** Opens the rest of the current epoch. */
    EpochBatches open() throws IOException, TranslateException;
  }

  private final Run run;
  private final Trainer trainer;
  private final TrainingState state;
  private final TrainingCursor cursor;
  private final Saver saver;
  private final SaveCoordinator coordinator;
  private final BatchRunner runner;
  private final @Nullable SaveMode mode;
  private final int accumulation;
  private final @Nullable StopRule stopRule;
  private final @Nullable StepMeasure measure;

  FitLoop(
      Run run,
      Trainer trainer,
      TrainingState state,
      Saver saver,
      SaveCoordinator coordinator,
      TrainingSettings settings) {
    this.run = run;
    this.trainer = trainer;
    this.state = state;
    this.cursor = state.cursor;
    this.saver = saver;
    this.coordinator = coordinator;
    this.runner = new BatchRunner(trainer, cursor);
    this.mode = settings.save.mode;
    this.accumulation = settings.accumulation;
    this.stopRule = settings.stopRule;
    this.measure = settings.measure;
  }

  /** Returns whether the builder was given a setting that no other loop would follow. */
  boolean isRequired() {
    return accumulation > 1 || stopRule != null || measure != null;
  }

  boolean hasStoppedEarly() {
    return stopRule != null && stopRule.isMet(cursor.history);
  }

  /** Returns false if training was preempted. */
  boolean run(int total, Source source, @Nullable Dataset validation, EpochListener listener)
      throws IOException, TranslateException {
    if (stopRule != null) {
      stopRule.checkAmong(runner.metricNames(validation != null));
    }
    cursor.generator.take();
    boolean over = cursor.finishingTotal == total || cursor.epoch >= total || hasStoppedEarly();
    if (over && state.data.wasUsedBefore(total)) {
      // Nothing is left to train, but the script may go on to test on what it holds out.
      source.check();
    }
    if (over || coordinator.onAnyRank(!listener.onStart())) {
      finish(total, listener, false);
      return true;
    }
    state.best.putInModel(false);
    while (true) {
      if (!train(source) || (validation != null && !validate(validation))) {
        return false;
      }
      endEpoch(new MeasuredEpoch(cursor.epoch + 1, runner.metrics(validation != null)));
      if (coordinator.onAnyRank(!listener.onEpoch(cursor.epoch, cursor.metrics))
          || cursor.epoch >= total
          || hasStoppedEarly()) {
        finish(total, listener, true);
        return true;
      } else if (!coordinator.afterEpoch(cursor.epoch, cursor.metrics, waitFor(source))) {
        return false;
      }
    }
  }

  /** This is asked again after each epoch, whose listeners may have changed the model. */
  private WaitFor waitFor(Source source) {
    boolean overlaps =
        mode == null
            ? StockCode.isAllThatRuns(trainer, source.dataset())
            : mode == SaveMode.OVERLAPPED;
    return overlaps ? WaitFor.NOTHING : WaitFor.SNAPSHOT;
  }

  private void endEpoch(MeasuredEpoch own) throws IOException {
    MeasuredEpoch measured = stopRule == null ? own : own.onChief(run);
    if (stopRule != null) {
      stopRule.afterEpoch(measured, state.best);
    }
    trainer.notifyListeners(each -> each.onEpoch(trainer));
    cursor.nextEpoch(measured.metrics());
    cursor.history = cursor.history.plus(measured);
    run.record(cursor.step, measured.metrics());
  }

  private void finish(int total, EpochListener listener, boolean trained) throws IOException {
    state.best.putInModel(true);
    state.best.epoch().ifPresent(best -> cursor.metrics = best.metrics());
    if (stopRule != null) {
      stopRule.warnIfMissed(cursor.history, state.best);
    }
    state.models.broadcast();
    if (cursor.finishingTotal != total) {
      listener.onFinish();
      cursor.finishingTotal = total;
    }
    cursor.generator.release();
    if (trained || coordinator.onAnyRank(state.isUnsaved())) {
      coordinator.saveAndWait();
    }
    cursor.finishingTotal = -1;
  }

  private boolean train(Source source) throws IOException, TranslateException {
    try (EpochBatches batches = source.open()) {
      WaitFor waitFor = waitFor(source);
      while (batches.hasNext()) {
        if (!(trainOnNext(batches) ? afterStep(batches, waitFor) : afterPartOfStep())) {
          return false;
        }
      }
    }
    saver.releaseTensors();
    return true;
  }

  /** Returns whether the batch completed a step, which the last of an epoch always does. */
  private boolean trainOnNext(EpochBatches batches) {
    try (Batch batch = batches.next()) {
      TrainingListener.BatchData results = runner.backward(batch, accumulation);
      cursor.generator.checkSeed();
      // Before the listeners rather than just before the step, because one may change the weights.
      saver.releaseTensors();
      trainer.notifyListeners(each -> each.onTrainingBatch(trainer, results));
      if (cursor.batch % accumulation == 0) {
        trainer.step();
        return true;
      }
    }
    if (batches.hasNext()) {
      return false;
    }
    trainer.step();
    return true;
  }

  private boolean afterPartOfStep() throws IOException {
    cursor.afterBatch();
    state.models.settle(false);
    return coordinator.afterPartOfStep();
  }

  private boolean afterStep(EpochBatches batches, WaitFor waitFor)
      throws IOException, TranslateException {
    cursor.nextStep();
    state.models.settle(true);
    boolean measured = false;
    if (measure != null && measure.isDueAt(cursor.step)) {
      // A failure here must lead back to a checkpoint, or this step would go unmeasured.
      cursor.inStep = true;
      cursor.metrics = measure.take(cursor.step);
      cursor.inStep = false;
      measured = true;
      state.models.settle(false);
    }
    boolean more = batches.hasNext();
    cursor.justStepped = !measured;
    try {
      return (more || measured)
          ? coordinator.afterStep(cursor.step, cursor.metrics, measured, waitFor)
          : coordinator.afterLastStep(cursor.step);
    } finally {
      cursor.justStepped = false;
    }
  }

  private boolean validate(Dataset dataset) throws IOException, TranslateException {
    runner.validate(dataset, coordinator::mustHurry);
    return coordinator.afterValidation();
  }
}
