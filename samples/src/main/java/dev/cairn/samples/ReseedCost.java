package dev.cairn.samples;

import ai.djl.Device;
import ai.djl.Model;
import ai.djl.engine.Engine;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.GradientCollector;
import ai.djl.training.Trainer;
import ai.djl.training.loss.Loss;

/** What a new seed before each batch costs a recurrent model. */
record ReseedCost(Times seeded, Times plain) {
  private static final int ROUNDS = 50;

  static ReseedCost measure(Device device) {
    ReseedCost cost = new ReseedCost(new Times(), new Times());
    try (Model model = Model.newInstance("reseeding", device)) {
      model.setBlock(CheckedJob.Kind.RECURRENT.block());
      try (Trainer trainer =
          model.newTrainer(
              new DefaultTrainingConfig(Loss.l2Loss()).optDevices(new Device[] {device}))) {
        trainer.initialize(new Shape(1, 8, 8));
        for (int round = 0; round < ROUNDS; round++) {
          long start = System.nanoTime();
          Engine.getInstance().setRandomSeed(round);
          step(trainer);
          cost.seeded.addSince(start);
          start = System.nanoTime();
          step(trainer);
          cost.plain.addSince(start);
        }
      }
    }
    return cost;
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
