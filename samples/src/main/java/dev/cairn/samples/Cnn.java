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
import dev.cairn.Run;
import dev.cairn.djl.DjlCheckpointer;
import java.io.IOException;
import java.nio.file.Path;
import java.util.Optional;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Option;

/** The convolutional network, its flags and its training, for any launcher. */
final class Cnn {
  private static final int SEED = 42;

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

  Images images(Model model) throws IOException {
    return data == null
        ? Images.generate(model.getNDManager(), limit)
        : Images.read(model.getNDManager(), data, limit);
  }

  /** Trains one rank, and returns the chief's result, or nothing if it was preempted. */
  Optional<String> train(
      Options options, Model model, Images images, Run run, Rabit rabit, Preemption preemption)
      throws IOException, TranslateException {
    // The same seed gives every rank the same first weights. Cairn then gives each its own stream.
    Engine.getInstance().setRandomSeed(SEED);
    model.setBlock(network());
    Optimizer sgd =
        Optimizer.sgd().setLearningRateTracker(Tracker.fixed(0.01f)).optMomentum(0.5f).build();
    try (Trainer trainer =
        model.newTrainer(
            config(model, sgd).addTrainingListeners(new GradientAverager(rabit, run.ranks())))) {
      trainer.initialize(new Shape(1, 1, Images.SIDE, Images.SIDE));
      try (DjlCheckpointer checkpoints =
          options
              .schedule(DjlCheckpointer.builder(run, trainer, sgd))
              .sharded(sharded)
              .stopOn(preemption)
              .build()) {
        Summary summary =
            new Summary(
                options, checkpoints, checkpoints.resume().isPresent(), trainer, run.ranks());
        boolean preempted =
            checkpoints
                .fit(summary.targetEpochs(), images.training(), images.test(), summary)
                .preempted();
        return preempted ? Optional.empty() : Optional.of(summary.json());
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
}
