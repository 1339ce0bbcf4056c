package dev.cairn.samples;

import ai.djl.Device;
import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Activation;
import ai.djl.nn.Parameter;
import ai.djl.nn.SequentialBlock;
import ai.djl.nn.core.Linear;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.ArrayDataset;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.listener.TrainingListenerAdapter;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import ai.djl.translate.TranslateException;
import dev.cairn.Preemption;
import dev.cairn.Ranks;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.djl.DjlCheckpointer;
import dev.cairn.djl.Report;
import java.io.IOException;
import java.util.List;
import java.util.Set;
import java.util.function.Consumer;
import java.util.function.LongPredicate;

/** The job whose saves are timed: dense layers of 16 MiB each, and as much again in momentum. */
final class TimedJob implements AutoCloseable {
  private static final int WIDTH = 2048;
  private static final int LAYER_MIB = (2 * WIDTH * WIDTH * Float.BYTES) >> 20;

  /** So many that the end of an epoch is rarely among the steps that are timed. */
  private static final int BATCHES = 1000;

  private final StorageManager storage;
  private final Model model;
  private final Optimizer sgd =
      Optimizer.sgd().setLearningRateTracker(Tracker.fixed(1e-5f)).optMomentum(0.9f).build();
  private final Trainer trainer;
  private final Dataset data;
  private Runnable onBatch = () -> {};

  TimedJob(StorageManager storage, Device device, int mib) {
    this.storage = storage;
    SequentialBlock block = new SequentialBlock().add(dense(WIDTH));
    for (int layer = 0; layer < Math.max(1, mib / LAYER_MIB); layer++) {
      block.add(dense(WIDTH)).add(Activation.tanhBlock());
    }
    model = Model.newInstance("timed", device);
    model.setBlock(block.add(dense(1)));
    // A GPU's batch is large enough that the GPU sets the pace, as in real training.
    int batch = device.isGpu() ? 1024 : 16;
    NDArray rows = model.getNDManager().randomNormal(new Shape((long) BATCHES * batch, 1));
    data =
        new ArrayDataset.Builder().setData(rows).optLabels(rows).setSampling(batch, false).build();
    trainer =
        model.newTrainer(
            new DefaultTrainingConfig(Loss.l2Loss())
                .optOptimizer(sgd)
                .optDevices(new Device[] {device})
                .addTrainingListeners(
                    new TrainingListenerAdapter() {
                      @Override
                      public void onTrainingBatch(Trainer trainer, BatchData results) {
                        awaitDevice();
                        onBatch.run();
                      }
                    }));
    trainer.initialize(new Shape(1, 1));
  }

  private static Linear dense(int units) {
    return Linear.builder().setUnits(units).optBias(false).build();
  }

  /** Reading a value waits for all that the device was given before. */
  private void awaitDevice() {
    try (NDManager scope = trainer.getManager().newSubManager()) {
      scope.zeros(new Shape()).getFloat();
    }
  }

  List<NDArray> weights() {
    return model.getBlock().getParameters().values().stream().map(Parameter::getArray).toList();
  }

  long bytes() {
    return 2L * Float.BYTES * weights().stream().mapToLong(NDArray::size).sum();
  }

  Run openRun() throws IOException {
    return Run.builder(storage, "timed")
        .ranks(Ranks.single())
        .retain(RetentionPolicy.last(1))
        .build();
  }

  DjlCheckpointer.Builder checkpoints(Run run, long everySteps) {
    return DjlCheckpointer.builder(run, trainer, sgd).everySteps(everySteps);
  }

  /**
   * Trains with the default kind of save, and ends with one in the foreground.
   *
   * @param goOn is asked after each backward pass, with the number of steps so far
   */
  void train(long everySteps, LongPredicate goOn, Consumer<Report> onSave)
      throws IOException, TranslateException {
    try (Run run = openRun();
        Preemption enough = Preemption.on(Set.of());
        DjlCheckpointer checkpoints =
            checkpoints(run, everySteps).stopOn(enough).onSave(onSave).build()) {
      onBatch =
          () -> {
            if (!goOn.test(checkpoints.position().step())) {
              enough.request("enough steps");
            }
          };
      checkpoints.fit(Integer.MAX_VALUE, data, null);
    }
  }

  @Override
  public void close() {
    trainer.close();
    model.close();
  }
}
