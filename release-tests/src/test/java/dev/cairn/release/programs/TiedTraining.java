package dev.cairn.release.programs;

import ai.djl.Device;
import ai.djl.Model;
import ai.djl.engine.Engine;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Activation;
import ai.djl.nn.Parameter;
import ai.djl.nn.SequentialBlock;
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
import java.util.List;

/** {@code STORE EPOCHS} trains layers whose weights are tied in pairs, and prints the weights. */
public final class TiedTraining {
  private TiedTraining() {}

  public static void main(String[] args) throws Exception {
    Engine.getInstance().setRandomSeed(1);
    Optimizer adam = Optimizer.adam().build();
    try (StorageManager storage = StorageManager.open(args[0]);
        Run run = Run.builder(storage, "job").build();
        Model model = Model.newInstance("model", Device.cpu())) {
      SequentialBlock block = new SequentialBlock();
      for (int layer = 0; layer < 24; layer++) {
        block.add(Linear.builder().setUnits(2).optBias(false).build()).add(Activation.tanhBlock());
      }
      model.setBlock(block);
      List<Parameter> weights = block.getParameters().values();
      for (int pair = 0; pair < 12; pair++) {
        NDArray shared =
            model
                .getNDManager()
                .eye(2)
                .add(model.getNDManager().randomNormal(new Shape(2, 2)).div(9));
        for (Parameter weight : List.of(weights.get(pair), weights.get(pair + 12))) {
          weight.setInitializer((manager, shape, type) -> shared);
        }
      }
      NDArray rows = model.getNDManager().randomNormal(new Shape(10, 2));
      Dataset data =
          new ArrayDataset.Builder().setData(rows).optLabels(rows).setSampling(2, true).build();
      Trainer trainer =
          model.newTrainer(new DefaultTrainingConfig(Loss.l2Loss()).optOptimizer(adam));
      trainer.initialize(new Shape(1, 2));
      try (DjlCheckpointer checkpoints = DjlCheckpointer.builder(run, trainer, adam).build()) {
        checkpoints.fit(Integer.parseInt(args[1]), data, null);
      }
      weights.forEach(
          weight -> System.out.println(Arrays.toString(weight.getArray().toFloatArray())));
    }
  }
}
