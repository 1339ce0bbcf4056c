package dev.cairn.djl;

import ai.djl.Device;
import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.types.Shape;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.GradientCollector;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.Batch;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import java.io.IOException;
import java.util.Map;
import java.util.concurrent.locks.LockSupport;

/** A generator and a critic. The generator's loss leaves gradients pending in the critic. */
final class Gan implements AutoCloseable {
  static final int EPOCHS = 12;

  final Job generator = new Job(Job.Recipe.ADAM, Job.optimizer(Job.Recipe.ADAMW), 8);
  final Model criticModel = Model.newInstance("critic", Device.cpu());
  final Optimizer criticOptimizer = Optimizer.adam().build();
  final Trainer critic;

  Gan() throws IOException {
    criticModel.setBlock(Job.mlp(5));
    critic =
        criticModel.newTrainer(
            new DefaultTrainingConfig(Loss.l2Loss()).optOptimizer(criticOptimizer));
    critic.initialize(new Shape(1, 3));
  }

  DjlCheckpointer.Builder checkpoints(Run run) {
    return generator.checkpoints(run).add("critic", critic, criticOptimizer);
  }

  void train(StorageManager storage, String name, int epochs, Runnable afterStep) throws Exception {
    try (Run run = Job.run(storage, name);
        DjlCheckpointer checkpoints = checkpoints(run).everySteps(2).build()) {
      checkpoints.resume();
      while (checkpoints.position().epoch() < epochs) {
        for (Batch batch : checkpoints.batches(generator.data)) {
          try (batch) {
            step(batch);
          }
          checkpoints.afterStep();
          afterStep.run();
        }
        checkpoints.afterEpoch(Map.of());
      }
      checkpoints.saveOnAllRanks();
    }
  }

  private void step(Batch batch) {
    NDArray real = batch.getData().head().get(":, :3");
    NDList noise = new NDList(batch.getManager().randomNormal(new Shape(batch.getSize(), 4)));
    try (GradientCollector collector = critic.newGradientCollector()) {
      NDArray fake = generator.trainer.forward(noise).head().stopGradient();
      collector.backward(distance(real, 1).add(distance(fake, 0)));
    }
    critic.step();
    try (GradientCollector collector = generator.trainer.newGradientCollector()) {
      collector.backward(distance(generator.trainer.forward(noise).head(), 1));
    }
    generator.trainer.step();
  }

  private NDArray distance(NDArray examples, int verdict) {
    return critic.forward(new NDList(examples)).head().sub(verdict).square().mean();
  }

  @Override
  public void close() {
    generator.close();
    criticModel.close();
  }

  /** Takes a store, and trains slowly enough to be killed, with a line for each step. */
  public static void main(String[] args) throws Exception {
    try (StorageManager storage = StorageManager.open(args[0]);
        Gan gan = new Gan()) {
      gan.train(
          storage,
          "job",
          EPOCHS,
          () -> {
            System.out.println("step");
            LockSupport.parkNanos(50_000_000);
          });
    }
  }
}
