package dev.cairn.djl;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.djl.Job.Recipe;
import dev.cairn.testkit.FaultyBackend;
import dev.cairn.testkit.FaultyBackend.Fault;
import dev.cairn.testkit.StorageExtension;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.function.UnaryOperator;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

@ExtendWith(StorageExtension.class)
class BackgroundSaveTest {
  private final List<Report> reports = new ArrayList<>();

  private static boolean isModel(FaultyBackend.Operation operation) {
    return operation.key().endsWith("model.safetensors");
  }

  @ParameterizedTest
  @EnumSource(names = {"SNAPSHOT", "OVERLAPPED"})
  void weightsThatChangeWhileTheSaveIsBlockedRestoreAsTheyWereAtTheCall(
      SaveMode mode, StorageManager storage, FaultyBackend faults) throws Exception {
    faults.once(BackgroundSaveTest::isModel, Fault.STALL);
    try (Job job = new Job(Recipe.CNN);
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints =
            job.checkpoints(run)
                .everySteps(3)
                .mode(mode)
                .skipWhenBusy(true)
                .onSave(reports::add)
                .build()) {
      checkpoints.fit(
          1,
          job.data,
          null,
          (epochs, metrics) -> {
            assertThat(storage.list()).isEmpty();
            faults.release();
            return true;
          });
    }
    assertThat(reports)
        .extracting(report -> report.checkpoint().step().orElseThrow())
        .containsExactly(3L, 10L);
    assertThat(reports).extracting(Report::inBackground).containsExactly(true, false);
    storage.delete(reports.get(1).checkpoint());
    try (Job job = new Job(Recipe.CNN);
        Run run = Job.run(storage, "foreground");
        DjlCheckpointer checkpoints =
            job.checkpoints(run).everySteps(3).mode(SaveMode.FOREGROUND).build()) {
      job.dieAtBatch = 3;
      assertThatThrownBy(() -> checkpoints.fit(1, job.data, null)).isInstanceOf(Job.Death.class);
    }
    assertThat(Job.result(storage, "job")).isEqualTo(Job.result(storage, "foreground"));
  }

  @Test
  void aLargeStateIsCopiedWholeBeforeTheNextStepChangesIt(StorageManager storage) throws Exception {
    Map<SaveMode, List<ByteBuffer>> saved = new HashMap<>();
    for (SaveMode mode : List.of(SaveMode.OVERLAPPED, SaveMode.FOREGROUND)) {
      try (Job job = new Job(Recipe.ADAM, Job.optimizer(Recipe.ADAM), 100_000);
          Run run = Job.run(storage, mode.name());
          DjlCheckpointer checkpoints = job.checkpoints(run).everySteps(4).mode(mode).build()) {
        checkpoints.fit(1, job.data, null);
      }
      for (StorageMetadata each : Run.reader(storage, mode.name()).list()) {
        for (String file : each.resources().keySet()) {
          saved
              .computeIfAbsent(mode, key -> new ArrayList<>())
              .add(ByteBuffer.wrap(storage.checkpoint(each.storageId()).readAllBytes(file)));
        }
      }
    }
    assertThat(saved.get(SaveMode.OVERLAPPED)).hasSize(9).isEqualTo(saved.get(SaveMode.FOREGROUND));
  }

  @Test
  void closeWaitsForAFailingSaveAndThrows(StorageManager storage, FaultyBackend faults)
      throws Exception {
    faults
        .once(BackgroundSaveTest::isModel, Fault.STALL)
        .once(op -> op.key().endsWith("training.json"), Fault.FAIL);
    try (Job job = new Job(Recipe.ADAM);
        Run run = Job.run(storage, "job")) {
      DjlCheckpointer checkpoints = job.checkpoints(run).everySteps(1).build();
      checkpoints.resume();
      checkpoints.afterStep();
      faults.awaitStall();
      CompletableFuture.delayedExecutor(200, TimeUnit.MILLISECONDS).execute(faults::release);
      assertThatThrownBy(checkpoints::close)
          .isInstanceOf(IOException.class)
          .hasMessageContaining("training.json");
    }
    assertThat(storage.list()).isEmpty();
  }

  @Test
  void withoutRoomForASnapshotSavesRunInTheForeground(StorageManager storage) throws Exception {
    try (Job job = new Job(Recipe.ADAM);
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints =
            job.checkpoints(run).everyEpochs(2).snapshotLimit(10).onSave(reports::add).build()) {
      checkpoints.fit(5, job.data, null);
    }
    assertThat(reports)
        .extracting(report -> report.checkpoint().step().orElseThrow())
        .containsExactly(20L, 40L, 50L);
    assertThat(reports)
        .noneMatch(Report::inBackground)
        .allMatch(report -> report.blocked().compareTo(report.duration()) >= 0);
  }

  @Test
  void timedRulesSaveWhenTheyAreDueAndNotOtherwise(StorageManager storage) throws Exception {
    Map<UnaryOperator<DjlCheckpointer.Builder>, Integer> saves =
        Map.of(
            builder -> builder.every(Duration.ofNanos(1)),
            Job.BATCHES,
            builder -> builder.every(Duration.ofHours(1)),
            1,
            // The first save is what tells the cost, and this budget never pays for a second.
            builder -> builder.withinBudget(1e-12),
            2);
    for (Map.Entry<UnaryOperator<DjlCheckpointer.Builder>, Integer> rule : saves.entrySet()) {
      try (Job job = new Job(Recipe.ADAM);
          Run run = Job.run(storage, "job" + rule.getValue());
          DjlCheckpointer checkpoints = rule.getKey().apply(job.checkpoints(run)).build()) {
        checkpoints.fit(1, job.data, null);
        assertThat(Run.reader(storage, run.name()).list()).hasSize(rule.getValue());
      }
    }
  }
}
