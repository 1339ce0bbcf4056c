package dev.cairn.release;

import ai.djl.Device;
import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Activation;
import ai.djl.nn.Block;
import ai.djl.nn.Parameter;
import ai.djl.nn.SequentialBlock;
import ai.djl.nn.core.Linear;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.ArrayDataset;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import java.util.ArrayList;
import java.util.List;

/** The models and the data of the DJL jobs among the fixtures. They must stay as they are. */
final class StoredJobs {
  private StoredJobs() {}

  /** A model, with its trainer and its optimizer. */
  record Trained(Model model, Trainer trainer, Optimizer adam) implements AutoCloseable {
    static Trained of(Block block) {
      Model model = Model.newInstance("model", Device.cpu());
      model.setBlock(block);
      Optimizer adam = Optimizer.adam().build();
      Trainer trainer =
          model.newTrainer(new DefaultTrainingConfig(Loss.l2Loss()).optOptimizer(adam));
      trainer.initialize(new Shape(1, 2));
      return new Trained(model, trainer, adam);
    }

    List<Float> weights() {
      List<Float> all = new ArrayList<>();
      for (Parameter parameter : model.getBlock().getParameters().values()) {
        for (float weight : parameter.getArray().toFloatArray()) {
          all.add(weight);
        }
      }
      return all;
    }

    @Override
    public void close() {
      trainer.close();
      model.close();
    }
  }

  static Block linear() {
    return Linear.builder().setUnits(2).build();
  }

  /** Layers whose weights are tied in pairs. Chance decided which name has the stored moments. */
  static Block tied(NDManager manager) {
    SequentialBlock block = new SequentialBlock();
    for (int layer = 0; layer < 24; layer++) {
      block.add(Linear.builder().setUnits(2).optBias(false).build()).add(Activation.tanhBlock());
    }
    List<Parameter> weights = block.getParameters().values();
    for (int pair = 0; pair < 12; pair++) {
      NDArray shared = manager.eye(2).add(manager.randomNormal(new Shape(2, 2)).div(9));
      for (Parameter weight : List.of(weights.get(pair), weights.get(pair + 12))) {
        weight.setInitializer((ignored, shape, type) -> shared);
      }
    }
    return block;
  }

  /** Five shuffled batches. */
  static Dataset data(NDManager manager) {
    NDArray rows = manager.arange(20f).sub(9).div(8).reshape(10, 2);
    return new ArrayDataset.Builder().setData(rows).optLabels(rows).setSampling(2, true).build();
  }
}
