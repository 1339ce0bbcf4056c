package dev.cairn.samples;

import ai.djl.Device;
import ai.djl.Model;
import ai.djl.engine.Engine;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Activation;
import ai.djl.nn.SequentialBlock;
import ai.djl.nn.core.Linear;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.Trainer;
import ai.djl.training.TrainingConfig;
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
import dev.cairn.djl.FitResult;
import java.io.IOException;
import java.util.concurrent.Callable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;

/** Trains a small classifier. Kill it whenever you like: the next run goes on, bit for bit. */
@Command(
    name = "train",
    description = "Trains a small classifier, resuming from its last checkpoint if there is one.",
    sortOptions = false)
public final class Train implements Callable<Integer> {
  private static final int SEED = 42;

  @Mixin private final Options options = new Options("train", 5);

  private Train() {}

  /** Runs the job. The exit status is 75 if it was preempted and should be run again. */
  public static void main(String[] args) {
    Options.execute(new Train(), args);
  }

  @Override
  public Integer call() throws IOException, TranslateException {
    if (Ranks.detect().worldSize() > 1) {
      throw new IllegalArgumentException(
          "This sample averages no gradients. For several ranks, run train-distributed");
    }
    try (Preemption preemption = options.preemption()) {
      return Options.requeueAfterNotice(preemption, () -> train(preemption));
    }
  }

  private int train(Preemption preemption) throws IOException, TranslateException {
    try (StorageManager storage = StorageManager.open(options.storage());
        StorageManager mirror = options.openMirror();
        // Opening the run claims it, so a store that cannot be written fails here and now.
        Run run = options.run(storage, mirror).build();
        Model model = Model.newInstance("classifier", Devices.choose(options.device, 0))) {
      Engine.getInstance().setRandomSeed(SEED);
      model.setBlock(
          new SequentialBlock()
              .add(Linear.builder().setUnits(128).build())
              .add(Activation.reluBlock())
              .add(Linear.builder().setUnits(128).build())
              .add(Activation.reluBlock())
              .add(Linear.builder().setUnits(GaussianBlobs.CLASSES).build()));
      Optimizer adam = Optimizer.adam().optLearningRateTracker(Tracker.fixed(0.001f)).build();
      TrainingConfig config =
          new DefaultTrainingConfig(Loss.softmaxCrossEntropyLoss())
              .optOptimizer(adam)
              .optDevices(new Device[] {model.getNDManager().getDevice()})
              .addEvaluator(new Accuracy());
      GaussianBlobs data = GaussianBlobs.generate(model.getNDManager(), SEED);

      try (Trainer trainer = model.newTrainer(config)) {
        trainer.initialize(new Shape(1, GaussianBlobs.DIMENSIONS));
        try (DjlCheckpointer checkpoints =
            options
                .schedule(DjlCheckpointer.builder(run, trainer, adam))
                .stopOn(preemption)
                .build()) {
          // Weights, Adam's moments, randomness and the place in the epoch all come back here.
          boolean resumed = checkpoints.resume().isPresent();
          Summary summary = new Summary(options, checkpoints, resumed, trainer, run.ranks());
          FitResult result =
              checkpoints.fit(summary.targetEpochs(), data.training(), data.validation(), summary);
          if (result.preempted()) {
            return Preemption.EXIT_CODE;
          }
          options.print(summary.json());
          return 0;
        }
      }
    }
  }
}
