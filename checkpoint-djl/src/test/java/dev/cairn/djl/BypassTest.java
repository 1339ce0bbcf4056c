package dev.cairn.djl;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import ai.djl.training.EasyTrain;
import ai.djl.training.dataset.Batch;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.djl.Job.Recipe;
import dev.cairn.testkit.StorageExtension;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Training that goes past an open checkpointer, which saves none of it. */
@ExtendWith(StorageExtension.class)
class BypassTest {
  private static void plainEpochs(Job job, int epochs, boolean tellListeners) throws Exception {
    for (int epoch = 0; epoch < epochs; epoch++) {
      for (Batch batch : job.trainer.iterateDataset(job.data)) {
        try (batch) {
          EasyTrain.trainBatch(job.trainer, batch);
          job.trainer.step();
        }
      }
      if (tellListeners) {
        job.trainer.notifyListeners(listener -> listener.onEpoch(job.trainer));
      }
    }
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void easyTrainFitIsRefusedAtItsFirstBatch(boolean resumed, StorageManager storage)
      throws Exception {
    try (Job job = new Job(Recipe.ADAM);
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints = job.checkpoints(run).build()) {
      if (resumed) {
        checkpoints.resume();
      }
      assertThatThrownBy(() -> EasyTrain.fit(job.trainer, 1, job.data, null))
          .isInstanceOf(IllegalStateException.class)
          .hasMessageContainingAll("Run job", "nothing would be saved", "warmUp");
      assertThat(job.progress).hasSize(1);
    }
  }

  @ParameterizedTest
  @CsvSource({"false,false,101", "false,true,21", "true,true,21"})
  void aLoopThatNeverCallsTheCheckpointerIsRefused(
      boolean resumed, boolean tellListeners, int batches, StorageManager storage)
      throws Exception {
    try (Job job = new Job(Recipe.ADAM);
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints = job.checkpoints(run).build()) {
      if (resumed) {
        checkpoints.resume();
      }
      assertThatThrownBy(() -> plainEpochs(job, 12, tellListeners))
          .isInstanceOf(IllegalStateException.class)
          .hasMessageContainingAll("nothing would be saved", "afterStep()");
      assertThat(job.progress).hasSize(batches);
    }
  }

  @Test
  void aFewTrialBatchesAndTrainingBeforeOrAfterTheCheckpointerAreLetBe(StorageManager storage)
      throws Exception {
    try (Job job = new Job(Recipe.ADAM);
        Run run = Job.run(storage, "job")) {
      EasyTrain.fit(job.trainer, 1, job.data, null);
      try (DjlCheckpointer checkpoints = job.checkpoints(run).build()) {
        plainEpochs(job, 1, false);
        checkpoints.fit(3, job.data, job.data);
        EasyTrain.evaluateDataset(job.trainer, job.data);
      }
      EasyTrain.fit(job.trainer, 1, job.data, null);
    }
    assertThat(Job.steps(storage)).containsExactly(10L, 20L, 30L);
  }

  @Test
  void aWarmUpRunsOnceInTheLifeOfARun(StorageManager storage) throws Exception {
    List<Object> seen = new ArrayList<>();
    for (String start : List.of("job 1", "job 2", "unbroken 2")) {
      try (Job job = new Job(Recipe.ADAM);
          Run run = Job.run(storage, start.split(" ", 2)[0]);
          DjlCheckpointer checkpoints = job.checkpoints(run).build()) {
        seen.add(checkpoints.warmUp(() -> EasyTrain.fit(job.trainer, 3, job.data, null)));
        checkpoints.fit(start.endsWith("1") ? 1 : 2, job.data, job.data);
        seen.add(job.progress.size());
        seen.add(job.trainer.getTrainingResult().getEpoch());
        assertThatThrownBy(() -> EasyTrain.fit(job.trainer, 1, job.data, null))
            .isInstanceOf(IllegalStateException.class);
      }
    }
    assertThat(seen).containsExactly(true, 40, 1, false, 10, 2, true, 50, 2);
    assertThat(Job.result(storage, "job")).isEqualTo(Job.result(storage, "unbroken"));
  }

  @Test
  void aTrainerMayHaveAnIdleCheckpointerOfAnotherRun(StorageManager storage) throws Exception {
    try (Job job = new Job(Recipe.ADAM);
        Run first = Job.run(storage, "first");
        Run second = Job.run(storage, "job")) {
      DjlCheckpointer early = job.checkpoints(first).build();
      try (DjlCheckpointer late = job.checkpoints(second).build()) {
        early.fit(3, job.data, null);
        late.fit(3, job.data, null);
        early.close();
        assertThatThrownBy(() -> EasyTrain.fit(job.trainer, 1, job.data, null))
            .hasMessageContaining("Run job ");
      }
      EasyTrain.fit(job.trainer, 1, job.data, null);
    }
  }
}
