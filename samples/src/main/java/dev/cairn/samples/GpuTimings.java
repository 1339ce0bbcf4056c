package dev.cairn.samples;

import ai.djl.Device;
import ai.djl.Model;
import ai.djl.engine.Engine;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.index.NDIndex;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Activation;
import ai.djl.nn.SequentialBlock;
import ai.djl.nn.core.Linear;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.GradientCollector;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.ArrayDataset;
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
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.function.Consumer;

/** What saving and reseeding cost on a device, each beside the plainest way to do without. */
final class GpuTimings {
  private static final int ROUNDS = 5;
  private static final int WIDTH = 1024;

  /** The medians of ours and of what it is compared with, in milliseconds. */
  record Comparison(double ours, double plain) {
    static Comparison of(List<Long> ours, List<Long> plain) {
      return new Comparison(median(ours), median(plain));
    }

    /** The first round allocates, and is left out. */
    private static double median(List<Long> nanos) {
      return nanos.stream().skip(1).sorted().toList().get((nanos.size() - 1) / 2) / 1e6;
    }
  }

  private GpuTimings() {}

  private static long time(Runnable action) {
    long start = System.nanoTime();
    action.run();
    return System.nanoTime() - start;
  }

  private static void copy(NDArray from, NDArray to) {
    try (NDArray onHost = from.toDevice(Device.cpu(), true)) {
      // From a GPU the move is the copy. On the CPU it shares the memory.
      if (!from.getDevice().isGpu()) {
        to.set(new NDIndex().addEllipseDim(), onHost);
      }
    }
  }

  private static Trainer trainer(Model model, Optimizer optimizer, Shape input) {
    Trainer trainer =
        model.newTrainer(
            new DefaultTrainingConfig(Loss.l2Loss())
                .optOptimizer(optimizer)
                .optDevices(new Device[] {model.getNDManager().getDevice()}));
    trainer.initialize(input);
    return trainer;
  }

  /**
   * Compares the time for which a save blocks training with one copy of as many bytes to the host.
   */
  static Comparison stall(StorageManager storage, Device device, int mib)
      throws IOException, TranslateException {
    int layers = Math.max(1, mib / 8);
    SequentialBlock block = new SequentialBlock();
    for (int layer = 0; layer < layers; layer++) {
      block
          .add(Linear.builder().setUnits(WIDTH).optBias(false).build())
          .add(Activation.tanhBlock());
    }
    Optimizer sgd =
        Optimizer.sgd().setLearningRateTracker(Tracker.fixed(1e-5f)).optMomentum(0.9f).build();
    List<Long> ours = new ArrayList<>();
    List<Long> plain = new ArrayList<>();
    try (Model model = Model.newInstance("stall", device);
        Run run =
            Run.builder(storage, "stall")
                .ranks(Ranks.single())
                .retain(RetentionPolicy.last(1))
                .build();
        Preemption enough = Preemption.on(Set.of())) {
      model.setBlock(block);
      NDManager manager = model.getNDManager();
      NDArray from = manager.ones(new Shape(2L * layers, WIDTH, WIDTH));
      NDArray to = manager.zeros(from.getShape(), DataType.FLOAT32, Device.cpu());
      NDArray rows = manager.randomNormal(new Shape(640, WIDTH));
      Consumer<Report> round =
          saved -> {
            if (!enough.isRequested()) {
              ours.add(saved.blocked().toNanos());
              plain.add(time(() -> copy(from, to)));
            }
            if (ours.size() > ROUNDS) {
              enough.request("enough rounds");
            }
          };
      try (Trainer trainer = trainer(model, sgd, new Shape(1, WIDTH));
          DjlCheckpointer checkpoints =
              DjlCheckpointer.builder(run, trainer, sgd)
                  .everySteps(1)
                  .skipWhenBusy(true)
                  .stopOn(enough)
                  .onSave(round)
                  .build()) {
        checkpoints.fit(
            Integer.MAX_VALUE,
            new ArrayDataset.Builder().setData(rows).optLabels(rows).setSampling(64, false).build(),
            null);
      }
    }
    return Comparison.of(ours, plain);
  }

  /** Compares a step of a recurrent model after a new seed with one that keeps the generator. */
  static Comparison reseeding(Device device) {
    List<Long> seeded = new ArrayList<>();
    List<Long> plain = new ArrayList<>();
    try (Model model = Model.newInstance("reseeding", device)) {
      model.setBlock(CheckedJob.Kind.RECURRENT.block());
      try (Trainer trainer = trainer(model, Optimizer.adam().build(), new Shape(1, 8, 8))) {
        for (int round = 0; round <= 10 * ROUNDS; round++) {
          seeded.add(
              time(() -> Engine.getInstance().setRandomSeed(seeded.size()))
                  + time(() -> step(trainer)));
          plain.add(time(() -> step(trainer)));
        }
      }
    }
    return Comparison.of(seeded, plain);
  }

  private static void step(Trainer trainer) {
    try (NDManager scope = trainer.getManager().newSubManager();
        GradientCollector collector = trainer.newGradientCollector()) {
      NDArray loss =
          trainer.forward(new NDList(scope.ones(new Shape(32, 8, 8)))).head().square().mean();
      collector.backward(loss);
      trainer.step();
      // Reading a value waits for the device.
      loss.getFloat();
    }
  }
}
