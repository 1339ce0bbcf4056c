package dev.cairn.samples;

import static java.nio.charset.StandardCharsets.UTF_8;

import ai.djl.Device;
import ai.djl.Model;
import ai.djl.engine.Engine;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Activation;
import ai.djl.nn.Block;
import ai.djl.nn.Blocks;
import ai.djl.nn.SequentialBlock;
import ai.djl.nn.convolutional.Conv1d;
import ai.djl.nn.core.Linear;
import ai.djl.nn.norm.BatchNorm;
import ai.djl.nn.norm.Dropout;
import ai.djl.nn.recurrent.LSTM;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.ArrayDataset;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import ai.djl.translate.TranslateException;
import dev.cairn.Ranks;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.djl.DjlCheckpointer;
import java.io.IOException;
import java.util.List;
import java.util.Scanner;

/** The small jobs that {@link GpuCheck} trains and kills, in a process of their own. */
public final class CheckedJob {
  static final String READY = "ready to be killed";
  static final String RESUMED = "resumed ";
  static final int EPOCHS = 3;

  /** What is trained. Every job takes sequences of 8 by 8, and tells 4 classes apart. */
  enum Kind {
    DENSE("dense layers, dropout, Adam, accumulation"),
    CONVOLUTION("convolution, batch norm, momentum"),
    RECURRENT("two LSTM layers with dropout"),
    ALL_GPUS("dense layers on every GPU");

    final String description;

    Kind(String description) {
      this.description = description;
    }

    Block block() {
      SequentialBlock block = new SequentialBlock();
      switch (this) {
        case CONVOLUTION ->
            block
                .add(Conv1d.builder().setKernelShape(new Shape(3)).setFilters(16).build())
                .add(BatchNorm.builder().build());
        case RECURRENT ->
            block.add(LSTM.builder().setStateSize(16).setNumLayers(2).optDropRate(0.2f).build());
        default ->
            block
                .add(Linear.builder().setUnits(32).build())
                .add(Dropout.builder().optRate(0.2f).build());
      }
      return block
          .add(Activation.reluBlock())
          .add(Blocks.batchFlattenBlock())
          .add(Linear.builder().setUnits(4).build());
    }
  }

  private CheckedJob() {}

  /**
   * Takes a store, a device, the kind in which to wait for a kill or "-", and the kinds to train.
   */
  public static void main(String[] args) throws IOException, TranslateException {
    Device device = Devices.choose(Devices.Choice.valueOf(args[1]), 0);
    try (StorageManager storage = StorageManager.open(args[0])) {
      for (String kind : List.of(args).subList(3, args.length)) {
        train(storage, Kind.valueOf(kind), device, kind.equals(args[2]));
      }
    }
  }

  private static void train(StorageManager storage, Kind kind, Device device, boolean dies)
      throws IOException, TranslateException {
    Engine.getInstance().setRandomSeed(1);
    Optimizer optimizer =
        kind == Kind.CONVOLUTION
            ? Optimizer.sgd().setLearningRateTracker(Tracker.fixed(0.01f)).optMomentum(0.9f).build()
            : Optimizer.adam().build();
    DefaultTrainingConfig config =
        new DefaultTrainingConfig(Loss.softmaxCrossEntropyLoss())
            .optOptimizer(optimizer)
            .optDevices(
                kind == Kind.ALL_GPUS ? Engine.getInstance().getDevices() : new Device[] {device});
    try (Model model = Model.newInstance(kind.name(), device);
        Run run = Run.builder(storage, kind.name()).ranks(Ranks.single()).build()) {
      model.setBlock(kind.block());
      NDManager manager = model.getNDManager();
      Dataset data =
          new ArrayDataset.Builder()
              .setData(manager.randomNormal(new Shape(512, 8, 8)))
              .optLabels(manager.randomInteger(0, 4, new Shape(512), DataType.INT64))
              .setSampling(32, true)
              .build();
      try (Trainer trainer = model.newTrainer(config)) {
        trainer.initialize(new Shape(1, 8, 8));
        try (DjlCheckpointer checkpoints =
            DjlCheckpointer.builder(run, trainer, optimizer)
                .accumulate(kind == Kind.DENSE ? 2 : 1)
                .everySteps(5)
                .onSave(saved -> waitForKill(dies && saved.checkpoint().step().orElseThrow() >= 10))
                .build()) {
          checkpoints
              .resume()
              .ifPresent(
                  found -> System.out.println(RESUMED + kind + " at " + checkpoints.position()));
          checkpoints.fit(EPOCHS, data, data);
        }
      }
    }
  }

  private static void waitForKill(boolean now) {
    if (now) {
      System.out.println(READY);
      // The parent holds the other end, so this process cannot outlive it.
      new Scanner(System.in, UTF_8).forEachRemaining(ignored -> {});
      Runtime.getRuntime().halt(1);
    }
  }
}
