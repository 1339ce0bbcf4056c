package dev.cairn.djl;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import ai.djl.Device;
import ai.djl.Model;
import ai.djl.engine.Engine;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.core.Linear;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.EasyTrain;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.ArrayDataset;
import ai.djl.training.dataset.Batch;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import dev.cairn.Preemption;
import dev.cairn.Ranks;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.testkit.StorageExtension;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.FutureTask;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

@ExtendWith(StorageExtension.class)
class AccumulationTest {
  /** Steps at every third batch, so that each of its epochs ends with gradients pending. */
  private static void ownLoop(
      StorageManager storage, String name, int epochs, boolean countsBatches, int dieAt)
      throws Exception {
    try (Job job = new Job(Job.Recipe.CNN);
        Run run = Job.run(storage, name);
        DjlCheckpointer checkpoints = job.checkpoints(run).everySteps(2).build()) {
      job.dieAtBatch = dieAt;
      checkpoints.resume();
      while (checkpoints.position().epoch() < epochs) {
        for (Batch batch : checkpoints.batches(job.data)) {
          boolean steps = checkpoints.position().batch() % 3 == 0;
          try (batch) {
            EasyTrain.trainBatch(job.trainer, batch);
            if (steps) {
              job.trainer.step();
            }
          }
          if (steps || countsBatches) {
            checkpoints.afterStep();
          }
        }
        checkpoints.afterEpoch(Map.of());
      }
      checkpoints.saveOnAllRanks();
    }
  }

  @ParameterizedTest
  @CsvSource({"false, false", "true, false", "true, true"})
  void pendingGradientsAreSavedWhereverTheSaveFalls(
      boolean countsBatches, boolean asOnGpu, StorageManager storage) throws Exception {
    System.setProperty("dev.cairn.djl.forceCopy", Boolean.toString(asOnGpu));
    try {
      ownLoop(storage, "job", 1, countsBatches, -1);
      assertThat(Job.result(storage, "job")).containsKey("gradients.safetensors");
      assertThatThrownBy(() -> ownLoop(storage, "job", 3, countsBatches, 5))
          .isInstanceOf(Job.Death.class);
      ownLoop(storage, "job", 3, countsBatches, -1);
    } finally {
      System.clearProperty("dev.cairn.djl.forceCopy");
    }
    ownLoop(storage, "unbroken", 3, countsBatches, -1);
    assertThat(Job.result(storage, "job")).isEqualTo(Job.result(storage, "unbroken"));
    if (countsBatches) {
      assertThat(storage.list())
          .filteredOn(saved -> saved.step().orElseThrow() == 6)
          .isNotEmpty()
          .noneMatch(saved -> saved.resources().containsKey("gradients.safetensors"));
    }
  }

  @Test
  void fitStopsInTheMiddleOfAStepAndGoesOnFromThere(StorageManager storage) throws Exception {
    for (String name : List.of("job", "job", "unbroken")) {
      boolean first = storage.list().isEmpty();
      try (Job job = new Job(Job.Recipe.CNN);
          Preemption preemption = Preemption.on(Set.of());
          Run run = Job.run(storage, name);
          DjlCheckpointer checkpoints =
              job.checkpoints(run).accumulate(4).stopOn(preemption).build()) {
        job.onBatch =
            () -> {
              if (first && checkpoints.position().batch() == 6) {
                preemption.request("the test");
              }
            };
        assertThat(checkpoints.fit(2, job.data, job.data))
            .hasToString(
                first
                    ? "preempted at step 1 (epoch 0, batch 6)"
                    : "finished at step 6 (epoch 2, batch 0)");
        assertThatThrownBy(checkpoints::afterStep)
            .hasMessageContaining("Only fit follows accumulate");
      }
    }
    assertThat(Job.result(storage, "job"))
        .doesNotContainKey("gradients.safetensors")
        .isEqualTo(Job.result(storage, "unbroken"));
  }

  @Test
  void fourBatchesOfTwoMakeTheStepOfOneBatchOfEight(StorageManager storage) throws Exception {
    List<float[]> weights = new ArrayList<>();
    for (int batches : List.of(1, 4)) {
      Engine.getInstance().setRandomSeed(1);
      Optimizer sgd = Optimizer.sgd().setLearningRateTracker(Tracker.fixed(0.1f)).build();
      try (Model model = Model.newInstance("linear", Device.cpu());
          Run run = Job.run(storage, "job" + batches)) {
        model.setBlock(Linear.builder().setUnits(2).build());
        NDArray rows = model.getNDManager().randomNormal(new Shape(16, 2));
        Trainer trainer =
            model.newTrainer(new DefaultTrainingConfig(Loss.l2Loss()).optOptimizer(sgd));
        trainer.initialize(new Shape(1, 2));
        try (DjlCheckpointer checkpoints =
            DjlCheckpointer.builder(run, trainer, sgd).accumulate(batches).build()) {
          checkpoints.fit(
              2,
              new ArrayDataset.Builder()
                  .setData(rows)
                  .optLabels(rows)
                  .setSampling(8 / batches, false)
                  .build(),
              null);
        }
        weights.add(model.getBlock().getParameters().get("weight").getArray().toFloatArray());
      }
    }
    assertThat(weights.get(1)).containsExactly(weights.get(0), within(1e-6f));
  }

  /** The ranks run on threads, but the engine's generators are global, so they train in turn. */
  private static List<float[]> gradientsOfTwoRanks(
      StorageManager storage, boolean sharded, boolean train) throws Exception {
    try (Job first = new Job(Job.Recipe.ADAM);
        Job second = new Job(Job.Recipe.ADAM)) {
      List<FutureTask<float[]>> ranks = new ArrayList<>();
      for (Job job : List.of(first, second)) {
        Ranks place = Ranks.of(ranks.size(), 2);
        ranks.add(
            new FutureTask<>(
                () -> {
                  try (Run run = Run.builder(storage, "job").ranks(place).build();
                      DjlCheckpointer checkpoints = job.checkpoints(run).sharded(sharded).build()) {
                    checkpoints.resume();
                    if (train) {
                      synchronized (ranks) {
                        EasyTrain.trainBatch(
                            job.trainer, checkpoints.batches(job.data).iterator().next());
                      }
                      checkpoints.saveOnAllRanks();
                    }
                    return job.model
                        .getBlock()
                        .getParameters()
                        .get("05Linear_bias")
                        .getArray()
                        .getGradient()
                        .toFloatArray();
                  }
                }));
      }
      ranks.forEach(rank -> new Thread(rank).start());
      return List.of(ranks.get(0).get(), ranks.get(1).get());
    }
  }

  @Test
  void aShardedSaveKeepsEachRanksOwnGradients(StorageManager storage) throws Exception {
    List<float[]> saved = gradientsOfTwoRanks(storage, true, true);
    assertThat(saved.get(0)).isNotEqualTo(saved.get(1));
    assertThat(gradientsOfTwoRanks(storage, true, false)).containsExactlyElementsOf(saved);
  }

  @Test
  void aSaveByTheChiefAloneWarnsThatItHasOnlyItsOwn(StorageManager storage) throws Throwable {
    assertThat(Job.logOf(() -> gradientsOfTwoRanks(storage, false, true)))
        .containsOnlyOnce("only the chief's");
  }
}
