package dev.cairn.djl;

import static org.assertj.core.api.Assertions.assertThat;

import ai.djl.Device;
import ai.djl.Model;
import ai.djl.engine.Engine;
import ai.djl.modality.cv.transform.ToTensor;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Activation;
import ai.djl.nn.Block;
import ai.djl.nn.SequentialBlock;
import ai.djl.nn.core.Linear;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.ArrayDataset;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.djl.internal.engine.StockCode;
import dev.cairn.testkit.StorageExtension;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.function.UnaryOperator;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

@ExtendWith(StorageExtension.class)
class OverlapTest {
  /** Which of the user's code changes a weight that is trained. */
  enum Culprit {
    NONE,
    BLOCK,
    TRANSFORM
  }

  @ParameterizedTest
  @EnumSource(Culprit.class)
  void byDefaultEverySaveHoldsTheWeightsOfItsOwnStep(Culprit culprit, StorageManager storage)
      throws Exception {
    assertThat(train(storage, "default", culprit, builder -> builder))
        .hasSize(6)
        .isEqualTo(train(storage, "slow", culprit, builder -> builder.mode(SaveMode.FOREGROUND)));
  }

  /** From outside, an overlap shows only in the time that a save takes. */
  @Test
  void onlyDjlsOwnLayersLossesAndDatasetsAreProvedToLeaveTheWeightsAlone() throws Exception {
    try (Job cnn = new Job(Job.Recipe.CNN);
        Job script = new Job(Job.Recipe.SCRIPT);
        Trainer ownLoss =
            cnn.model.newTrainer(
                new DefaultTrainingConfig(
                    new Loss("own") {
                      @Override
                      public NDArray evaluate(NDList labels, NDList predictions) {
                        return predictions.head();
                      }
                    }))) {
      NDManager manager = cnn.model.getNDManager();
      Dataset stock =
          new ArrayDataset.Builder()
              .setData(manager.ones(new Shape(10, 6, 6, 1)))
              .addTransform(new ToTensor())
              .setSampling(2, true)
              .build()
              .randomSplit(8, 2)[0];
      assertThat(StockCode.isAllThatRuns(cnn.trainer, stock)).isTrue();

      assertThat(StockCode.isAllThatRuns(cnn.trainer, cnn.data)).as("a transform").isFalse();
      assertThat(StockCode.isAllThatRuns(script.trainer, stock)).isFalse();
      assertThat(StockCode.isAllThatRuns(ownLoss, stock)).isFalse();
      ((SequentialBlock) cnn.model.getBlock()).addSingleton(NDArray::neg);
      assertThat(StockCode.isAllThatRuns(cnn.trainer, stock)).as("a wrapped lambda").isFalse();
    }
  }

  /** Returns a hash of each checkpoint's weights. */
  private static List<Integer> train(
      StorageManager storage,
      String name,
      Culprit culprit,
      UnaryOperator<DjlCheckpointer.Builder> settings)
      throws Exception {
    Engine.getInstance().setRandomSeed(7);
    Optimizer sgd = Optimizer.sgd().setLearningRateTracker(Tracker.fixed(1e-6f)).build();
    Block last = Linear.builder().setUnits(4).build();
    UnaryOperator<NDArray> nudge =
        passing -> {
          if (last.isInitialized()) {
            try (NDArray bias = last.getParameters().get("bias").getArray().stopGradient()) {
              bias.addi(1);
            }
          }
          return passing;
        };
    SequentialBlock block = new SequentialBlock();
    if (culprit == Culprit.BLOCK) {
      block.add(inputs -> new NDList(nudge.apply(inputs.head())));
    }
    // So wide that the next pass begins before a copy has reached the last layer.
    block.add(Linear.builder().setUnits(200_000).build()).add(Activation.reluBlock()).add(last);
    try (Model model = Model.newInstance("wide", Device.cpu());
        Run run = Job.run(storage, name)) {
      model.setBlock(block);
      NDArray rows = model.getNDManager().randomNormal(new Shape(6, 4));
      ArrayDataset.Builder data =
          new ArrayDataset.Builder().setData(rows).optLabels(rows).setSampling(1, false);
      if (culprit == Culprit.TRANSFORM) {
        data.addTransform(nudge::apply).optPrefetchNumber(0);
      }
      try (Trainer trainer =
          model.newTrainer(new DefaultTrainingConfig(Loss.l1Loss()).optOptimizer(sgd))) {
        trainer.initialize(new Shape(1, 4));
        try (DjlCheckpointer checkpoints =
            settings.apply(DjlCheckpointer.builder(run, trainer, sgd).everySteps(1)).build()) {
          checkpoints.fit(1, data.build(), null);
        }
      }
    }
    List<Integer> hashes = new ArrayList<>();
    for (StorageMetadata saved : Run.reader(storage, name).list()) {
      hashes.add(
          Arrays.hashCode(storage.checkpoint(saved.storageId()).readAllBytes("model.safetensors")));
    }
    return hashes;
  }
}
