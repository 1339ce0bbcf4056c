package dev.cairn.release.programs;

import ai.djl.Device;
import ai.djl.Model;
import ai.djl.engine.Engine;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.core.Linear;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.ArrayDataset;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.djl.DjlCheckpointer;
import java.util.Arrays;

/** {@code STORE EPOCHS} resumes, trains up to that epoch, and prints the weights. */
public final class Training {
  private Training() {}

  public static void main(String[] args) throws Exception {
    Engine.getInstance().setRandomSeed(1);
    Optimizer adam = Optimizer.adam().build();
    try (StorageManager storage = StorageManager.open(args[0]);
        Run run = Run.builder(storage, "job").build();
        Model model = Model.newInstance("model", Device.cpu())) {
      model.setBlock(Linear.builder().setUnits(2).build());
      NDArray rows = model.getNDManager().arange(20f).reshape(10, 2);
      Dataset data =
          new ArrayDataset.Builder().setData(rows).optLabels(rows).setSampling(2, true).build();
      try (Trainer trainer =
          model.newTrainer(new DefaultTrainingConfig(Loss.l2Loss()).optOptimizer(adam))) {
        trainer.initialize(new Shape(1, 2));
        try (DjlCheckpointer checkpoints =
            DjlCheckpointer.builder(run, trainer, adam).seed(1).everyEpochs(1).build()) {
          checkpoints.resume();
          System.out.println("from step " + checkpoints.position().step());
          checkpoints.fit(Integer.parseInt(args[1]), data, null);
        }
        NDArray weight = model.getBlock().getParameters().get("weight").getArray();
        System.out.println(Arrays.toString(weight.toFloatArray()));
      }
    }
  }
}
