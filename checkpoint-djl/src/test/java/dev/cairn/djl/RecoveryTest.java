package dev.cairn.djl;

import static dev.cairn.djl.Job.steps;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import ai.djl.ndarray.NDScope;
import ai.djl.ndarray.types.Shape;
import dev.cairn.Preemption;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.UnsupportedFormatException;
import dev.cairn.djl.Job.Recipe;
import dev.cairn.testkit.FaultyBackend;
import dev.cairn.testkit.FaultyBackend.Fault;
import dev.cairn.testkit.StorageExtension;
import java.io.IOException;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** What a process that lives on can do after something has gone wrong. */
@ExtendWith(StorageExtension.class)
class RecoveryTest {
  @Test
  void aFitThatThrewInMidStepGoesBackToItsCheckpointWithoutTheOldGradients(StorageManager storage)
      throws Exception {
    try (Job job = new Job(Recipe.CNN);
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints = job.checkpoints(run).everySteps(3).build()) {
      job.dieAtBatch = 14;
      assertThatThrownBy(() -> checkpoints.fit(3, job.data, job.data))
          .isInstanceOf(Job.Death.class);
      assertThatThrownBy(checkpoints::save).hasMessageContaining("resume()");
      checkpoints.fit(3, job.data, job.data);
    }
    assertThat(Job.result(storage, "job")).isEqualTo(Job.unbroken(storage, Recipe.CNN));
  }

  @Test
  void halfAStepWithNoCheckpointBeforeItIsNotTrainedOn(StorageManager storage) throws Exception {
    try (Job job = new Job(Recipe.CNN);
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints = job.checkpoints(run).build()) {
      job.dieAtBatch = 2;
      assertThatThrownBy(() -> checkpoints.fit(1, job.data, null)).isInstanceOf(Job.Death.class);
      assertThatThrownBy(() -> checkpoints.fit(1, job.data, null))
          .hasMessageContaining("middle of a step");
    }
  }

  @Test
  void aLastSaveThatFailedIsMadeByTheNextFitAndOnlyOnce(
      StorageManager storage, FaultyBackend faults) throws Exception {
    faults.once(op -> op.key().endsWith("model.safetensors"), Fault.FAIL);
    try (Job job = new Job(Recipe.CNN);
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints = job.checkpoints(run).everySteps(1000).build()) {
      assertThatThrownBy(() -> checkpoints.fit(3, job.data, job.data))
          .hasMessageContaining("Injected");
      checkpoints.fit(3, job.data, job.data);
      checkpoints.fit(3, job.data, job.data);
      checkpoints.resume();
      checkpoints.fit(3, job.data, job.data);
    }
    assertThat(steps(storage)).containsExactly(30L);
    assertThat(Job.result(storage, "job")).isEqualTo(Job.unbroken(storage, Recipe.CNN));
  }

  @Test
  void preemptionSavesEvenIfTheSaveBeforeItFailed(StorageManager storage, FaultyBackend faults)
      throws Exception {
    faults
        .once(op -> op.key().endsWith("model.safetensors"), Fault.STALL)
        .once(op -> op.key().endsWith("training.json"), Fault.FAIL);
    try (Job job = new Job(Recipe.CNN);
        Preemption preemption = Preemption.on(Set.of());
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints =
            job.checkpoints(run).everySteps(3).stopOn(preemption).build()) {
      job.dieAtBatch = 4;
      job.death =
          () -> {
            preemption.request("the test");
            faults.release();
          };
      assertThatThrownBy(() -> checkpoints.fit(3, job.data, job.data))
          .hasMessageContaining("Injected");
    }
    assertThat(steps(storage)).containsExactly(5L);
  }

  @ParameterizedTest
  @EnumSource(SaveMode.class)
  void preemptionWhileTrainingWaitsForASaveThatFailsStillGetsItsSave(
      SaveMode mode, StorageManager storage, FaultyBackend faults) throws Exception {
    Thread training = Thread.currentThread();
    long waitsAt = mode == SaveMode.FOREGROUND ? 3 : 6;
    try (Job job = new Job(Recipe.ADAM);
        Preemption preemption = Preemption.on(Set.of());
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints =
            job.checkpoints(run).everySteps(3).mode(mode).stopOn(preemption).build()) {
      faults.before(
          op -> op.key().endsWith("model.safetensors"),
          () -> {
            while (mode != SaveMode.FOREGROUND && !isIn(training, "awaitSave")) {
              LockSupport.parkNanos(1_000_000);
            }
            preemption.request("the test");
            throw new IOException("The disk is full");
          });
      assertThatThrownBy(() -> checkpoints.fit(3, job.data, null)).hasMessageContaining("full");
    }
    assertThat(steps(storage)).containsExactly(waitsAt);
  }

  private static boolean isIn(Thread thread, String method) {
    return Stream.of(thread.getStackTrace()).anyMatch(at -> at.getMethodName().equals(method));
  }

  @Test
  void aRollbackOutlivesAStartThatSavesNothing(StorageManager storage) throws Exception {
    try (Job job = new Job(Recipe.ADAM);
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints = job.checkpoints(run).build()) {
      checkpoints.fit(2, job.data, job.data);
      checkpoints.resumeFrom(storage.list().get(0).storageId());
    }
    try (Job job = new Job(Recipe.ADAM)) {
      job.fit(storage, "job", 3);
      assertThat(job.seen).hasSize(2 * (int) job.data.size());
    }
    assertThat(Job.result(storage, "job")).isEqualTo(Job.unbroken(storage, Recipe.ADAM));
  }

  @Test
  void anEarlyStopStandsWhenItsSaveIsTriedAgain(StorageManager storage, FaultyBackend faults)
      throws Exception {
    faults.once(op -> op.key().endsWith("model.safetensors"), Fault.FAIL);
    try (Job job = new Job(Recipe.ADAM);
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints = job.checkpoints(run).build()) {
      EpochListener stop = (epochs, metrics) -> false;
      assertThatThrownBy(() -> checkpoints.fit(5, job.data, null, stop))
          .hasMessageContaining("Injected");
      checkpoints.fit(5, job.data, null, stop);
      assertThat(checkpoints.latest().orElseThrow().metrics()).containsKey("train_loss");
      assertThat(checkpoints.save().orElseThrow().checkpoint().metrics()).isEmpty();
    }
    assertThat(steps(storage)).containsExactly(10L, 10L);
  }

  @Test
  void aRollbackStandsWhenTheStepAfterItThrows(StorageManager storage) throws Exception {
    try (Job job = new Job(Recipe.ADAM);
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints = job.checkpoints(run).build()) {
      job.dieAtBatch = 31;
      checkpoints.fit(3, job.data, null);
      checkpoints.resumeFrom(storage.list().get(0).storageId());
      assertThatThrownBy(() -> checkpoints.fit(2, job.data, null)).isInstanceOf(Job.Death.class);
      checkpoints.fit(2, job.data, null);
    }
    assertThat(steps(storage)).containsExactly(10L, 20L, 30L, 10L, 20L);
  }

  @Test
  void aRestoreThatFailsInsideFitBlocksSaving(StorageManager storage, FaultyBackend faults)
      throws Exception {
    try (Job job = new Job(Recipe.ADAM);
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints = job.checkpoints(run).build()) {
      checkpoints.fit(1, job.data, null);
      faults.once(op -> op.key().endsWith("optimizer.safetensors"), Fault.FAIL);
      EpochListener rollBack = (epochs, metrics) -> checkpoints.resume().isPresent();
      assertThatThrownBy(() -> checkpoints.fit(2, job.data, null, rollBack))
          .hasMessageContaining("Injected");
      assertThatThrownBy(checkpoints::save).hasMessageContaining("resume()");
    }
  }

  @Test
  void anEarlyStopCanOutlastARestart(StorageManager storage) throws Exception {
    for (int start = 0; start < 2; start++) {
      try (Job job = new Job(Recipe.ADAM);
          Run run = Job.run(storage, "job");
          DjlCheckpointer checkpoints = job.checkpoints(run).build()) {
        EpochListener stopper =
            new EpochListener() {
              @Override
              public boolean onStart() {
                return checkpoints.userState().getLong("stopped").isEmpty();
              }

              @Override
              public boolean onEpoch(int epochs, Map<String, Double> metrics) {
                checkpoints.userState().put("stopped", epochs);
                return false;
              }
            };
        checkpoints.fit(5, job.data, null, stopper);
      }
    }
    assertThat(steps(storage)).containsExactly(10L);
  }

  @Test
  void theCallersScopeFreesNeitherTheSnapshotNorTheOptimizersState(
      StorageManager storage, FaultyBackend faults) throws Exception {
    try (Job job = new Job(Recipe.ADAM, Job.optimizer(Recipe.ADAM), 5_000)) {
      job.fit(storage, "job", 1);
    }
    Object weights = Job.result(storage, "job").get("model.safetensors");
    try (Job job = new Job(Recipe.ADAM, Job.optimizer(Recipe.ADAM), 5_000);
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints = job.checkpoints(run).everySteps(1).build()) {
      try (NDScope scope = new NDScope()) {
        scope.suppressNotUsedWarning();
        checkpoints.resume();
        faults.once(op -> op.key().endsWith("model.safetensors"), Fault.STALL);
        checkpoints.afterStep();
      }
      // These would take over any memory that the scope has freed.
      for (int i = 0; i < 50; i++) {
        job.model.getNDManager().ones(new Shape(20_000));
      }
      faults.release();
      run.awaitSave();
      assertThat(Job.result(storage, "job")).containsEntry("model.safetensors", weights);
      checkpoints.fit(2, job.data, null);
    }
  }

  @Test
  void aLaterVersionsTrainingStateIsRefusedByName(StorageManager storage) throws Exception {
    try (Job job = new Job(Recipe.ADAM);
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints = job.checkpoints(run).build()) {
      run.save(1, draft -> draft.write("training.json", "{\"format_version\": 4}".getBytes(UTF_8)));
      assertThatThrownBy(checkpoints::resume)
          .isInstanceOf(UnsupportedFormatException.class)
          .hasMessageContaining("version 4");
    }
  }
}
