package dev.cairn.benchmarks;

import ai.djl.Device;
import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Parameter;
import ai.djl.nn.ParameterList;
import ai.djl.nn.SequentialBlock;
import ai.djl.nn.core.Linear;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.ArrayDataset;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.initializer.XavierInitializer;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.djl.DjlCheckpointer;
import java.io.IOException;
import java.nio.file.Path;

/** A stack of square layers of 16 MiB each, with its trainer. */
final class Network implements AutoCloseable {
  static final int WIDTH = 2_048;
  static final int LAYER_MIB = 16;

  final Model model;
  final Optimizer optimizer;
  final Trainer trainer;

  /** With momentum, the optimizer's state is as large again as the weights. */
  Network(int weightMib, float momentum) {
    this(blank(weightMib), momentum);
  }

  /** Returns a frozen stack, under a head that has a hundredth of its weights. */
  static Network fineTune(int weightMib) {
    Model model = blank(weightMib);
    SequentialBlock block = (SequentialBlock) model.getBlock();
    block.freezeParameters(true);
    block.add(
        Linear.builder()
            .setUnits((long) WIDTH * weightMib / LAYER_MIB / 100)
            .optBias(false)
            .build());
    return new Network(model, 0);
  }

  void changeTheHead() {
    ParameterList all = model.getBlock().getParameters();
    try (NDArray head = all.valueAt(all.size() - 1).getArray().stopGradient()) {
      head.addi(1e-3f);
    }
  }

  private Network(Model model, float momentum) {
    this.model = model;
    optimizer =
        Optimizer.sgd().setLearningRateTracker(Tracker.fixed(1e-6f)).optMomentum(momentum).build();
    // DJL's default magnitude doubles the variance in each layer, and so many would diverge.
    XavierInitializer steady =
        new XavierInitializer(
            XavierInitializer.RandomType.UNIFORM, XavierInitializer.FactorType.AVG, 3);
    trainer =
        model.newTrainer(
            new DefaultTrainingConfig(Loss.l2Loss())
                .optOptimizer(optimizer)
                .optInitializer(steady, Parameter.Type.WEIGHT));
    trainer.initialize(new Shape(1, WIDTH));
  }

  static Model blank(int weightMib) {
    SequentialBlock block = new SequentialBlock();
    for (int layer = 0; layer < weightMib / LAYER_MIB; layer++) {
      block.add(Linear.builder().setUnits(WIDTH).optBias(false).build());
    }
    Model model = Model.newInstance("network", Device.cpu());
    model.setBlock(block);
    return model;
  }

  Dataset data(int batches, int batchSize) {
    NDArray rows =
        model
            .getNDManager()
            .randomNormal(new Shape(1, WIDTH))
            .broadcast((long) batches * batchSize, WIDTH);
    return new ArrayDataset.Builder()
        .setData(rows)
        .optLabels(rows)
        .setSampling(batchSize, false)
        .build();
  }

  DjlCheckpointer.Builder checkpoints(Run run) {
    return DjlCheckpointer.builder(run, trainer, optimizer);
  }

  /** Times one save to a new run, up to its commit. */
  double timeSave(StorageManager storage) throws Exception {
    try (Run run = Run.builder(storage, "job").build();
        DjlCheckpointer checkpoints = checkpoints(run).build()) {
      checkpoints.resume();
      return Bench.time(checkpoints::save);
    }
  }

  double timeResume(StorageManager storage) throws Exception {
    try (Run run = Run.builder(storage, "job").build();
        DjlCheckpointer checkpoints = checkpoints(run).build()) {
      return Bench.time(() -> Bench.expect(checkpoints.resume().isPresent()));
    }
  }

  /** Saves in DJL's own way, and returns the file. */
  Path saveWithDjl(Path directory) throws IOException {
    model.setProperty("Epoch", "0");
    model.save(directory, "network");
    return directory.resolve("network-0000.params");
  }

  @Override
  public void close() {
    trainer.close();
    model.close();
  }
}
