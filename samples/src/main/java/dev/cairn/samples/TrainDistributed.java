package dev.cairn.samples;

import ai.djl.Device;
import ai.djl.Model;
import ai.djl.engine.Engine;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Activation;
import ai.djl.nn.Block;
import ai.djl.nn.Blocks;
import ai.djl.nn.SequentialBlock;
import ai.djl.nn.convolutional.Conv2d;
import ai.djl.nn.core.Linear;
import ai.djl.nn.norm.Dropout;
import ai.djl.nn.pooling.Pool;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.Trainer;
import ai.djl.training.evaluator.Accuracy;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import ai.djl.translate.TranslateException;
import dev.cairn.Preemption;
import dev.cairn.Ranks;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.djl.DjlCheckpointer;
import dev.cairn.spi.Settings;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.util.concurrent.Callable;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;

/** Data-parallel training. Every rank runs this same code, under whichever launcher started it. */
@Command(
    name = "train-distributed",
    description =
        "Trains a CNN on 28x28 images across the ranks of torchrun, srun, mpirun or an Indexed Job.",
    sortOptions = false)
public final class TrainDistributed implements Callable<Integer> {
  private static final int SEED = 42;

  /** Above 75, because srun reports the highest status, and a failure must not be requeued. */
  private static final int PEER_LOST = 76;

  @Mixin private final Options options = new Options("train-distributed", 8);

  @Option(
      names = "--data",
      paramLabel = "DIR",
      description = "MNIST-format IDX files, gzipped or not. Default: generated images.")
  private @Nullable Path data;

  @Option(
      names = "--limit",
      paramLabel = "N",
      converter = Options.Positive.class,
      description = "Use only the first N training and test examples.")
  private int limit = Integer.MAX_VALUE;

  @Option(names = "--sharded", description = "Have every rank write its share of each checkpoint.")
  private boolean sharded;

  private TrainDistributed() {}

  /** Runs one rank. The exit status is 75 if the job was preempted and should be run again. */
  public static void main(String[] args) {
    Options.execute(new TrainDistributed(), args);
  }

  @Override
  public Integer call() throws IOException, TranslateException {
    try (Preemption preemption = options.preemption()) {
      return Options.requeueAfterNotice(preemption, () -> trainUnlessPeerIsLost(preemption));
    }
  }

  private int trainUnlessPeerIsLost(Preemption preemption) throws IOException, TranslateException {
    try {
      return train(Ranks.detect(), preemption);
    } catch (IOException | UncheckedIOException e) {
      if (!(e instanceof Rabit.PeerLostException
          || e.getCause() instanceof Rabit.PeerLostException)) {
        throw e;
      }

      System.err.println("train-distributed: " + e.getMessage());
      return PEER_LOST;
    }
  }

  private int train(Ranks ranks, Preemption preemption) throws IOException, TranslateException {
    try (StorageManager storage = StorageManager.open(options.storage());
        StorageManager mirror = options.openMirror();
        Model model = Model.newInstance("cnn", Devices.choose(options.device, localRank()))) {
      Images images =
          data == null
              ? Images.generate(model.getNDManager(), limit)
              : Images.read(model.getNDManager(), data, limit);
      // The same seed gives every rank the same first weights. Cairn then gives each its own
      // stream.
      Engine.getInstance().setRandomSeed(SEED);
      model.setBlock(network());
      Optimizer sgd =
          Optimizer.sgd().setLearningRateTracker(Tracker.fixed(0.01f)).optMomentum(0.5f).build();

      Rabit rabit = Rabit.join(ranks);
      try (Run run = options.run(storage, mirror).ranks(ranks).collective(rabit).build();
          Trainer trainer =
              model.newTrainer(
                  config(model, sgd).addTrainingListeners(new GradientAverager(rabit, ranks)))) {
        trainer.initialize(new Shape(1, 1, Images.SIDE, Images.SIDE));
        try (DjlCheckpointer checkpoints =
            options
                .schedule(DjlCheckpointer.builder(run, trainer, sgd))
                .sharded(sharded)
                .stopOn(preemption)
                .build()) {
          Summary summary =
              new Summary(options, checkpoints, checkpoints.resume().isPresent(), trainer, ranks);
          if (checkpoints
              .fit(summary.targetEpochs(), images.training(), images.test(), summary)
              .preempted()) {
            return Preemption.EXIT_CODE;
          }
          summary.print();
          return 0;
        }
      }
    }
  }

  private static DefaultTrainingConfig config(Model model, Optimizer optimizer) {
    return new DefaultTrainingConfig(Loss.softmaxCrossEntropyLoss())
        .optOptimizer(optimizer)
        .optDevices(new Device[] {model.getNDManager().getDevice()})
        .addEvaluator(new Accuracy());
  }

  private static Block network() {
    return new SequentialBlock()
        .add(Conv2d.builder().setKernelShape(new Shape(3, 3)).setFilters(32).build())
        .add(Activation.reluBlock())
        .add(Conv2d.builder().setKernelShape(new Shape(3, 3)).setFilters(64).build())
        .add(Activation.reluBlock())
        .add(Pool.maxPool2dBlock(new Shape(2, 2), new Shape(2, 2)))
        .add(Dropout.builder().optRate(0.25f).build())
        .add(Blocks.batchFlattenBlock())
        .add(Linear.builder().setUnits(128).build())
        .add(Activation.reluBlock())
        .add(Dropout.builder().optRate(0.5f).build())
        .add(Linear.builder().setUnits(Images.CLASSES).build());
  }

  private static int localRank() {
    return Stream.of("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID")
        .flatMap(name -> Settings.environment(name).stream())
        .mapToInt(Settings::number)
        .findFirst()
        .orElse(0);
  }
}
