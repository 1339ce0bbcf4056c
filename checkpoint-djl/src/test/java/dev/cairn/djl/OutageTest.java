package dev.cairn.djl;

import static dev.cairn.RetentionPolicy.Mode.MAX;
import static dev.cairn.RetentionPolicy.best;
import static dev.cairn.RetentionPolicy.last;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.index.NDIndex;
import dev.cairn.Collective;
import dev.cairn.Preemption;
import dev.cairn.Ranks;
import dev.cairn.Run;
import dev.cairn.StaleWriterException;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.djl.Job.Recipe;
import dev.cairn.testkit.FaultyBackend;
import dev.cairn.testkit.FaultyBackend.Fault;
import dev.cairn.testkit.StorageExtension;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Exchanger;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Training in a run that tolerates outages. */
@ExtendWith(StorageExtension.class)
@Timeout(50)
class OutageTest {
  private static Run.Builder tolerant(StorageManager storage) {
    return Run.builder(storage, "job").ranks(Ranks.single()).tolerateOutages(Duration.ofMinutes(1));
  }

  private static void end(FaultyBackend faults) {
    faults.heal();
    faults.release();
  }

  /** Stands in for a step, with weights that tell which step a checkpoint really holds. */
  private static void step(Job job, DjlCheckpointer checkpoints) throws IOException {
    firstWeight(job).set(new NDIndex(":"), checkpoints.position().step() + 1);
    assertThat(checkpoints.afterStep()).isTrue();
  }

  private static NDArray firstWeight(Job job) {
    return job.model.getBlock().getParameters().valueAt(0).getArray().stopGradient();
  }

  private static void assertEachHoldsItsOwnStep(StorageManager storage) throws IOException {
    try (Job job = new Job(Recipe.ADAM)) {
      for (StorageMetadata saved : storage.list()) {
        Weights.of(storage.checkpoint(saved.storageId())).loadInto(job.model);
        assertThat(firstWeight(job).toFloatArray())
            .containsOnly((float) saved.step().orElseThrow());
      }
    }
  }

  @ParameterizedTest
  @CsvSource({"OVERLAPPED,FAIL", "OVERLAPPED,STALL", "SNAPSHOT,REFUSE", "FOREGROUND,FAIL"})
  void trainingGoesOnAndEndsWithTheBitsOfAnUnbrokenRun(
      SaveMode mode, Fault fault, StorageManager storage, FaultyBackend faults) throws Exception {
    try (Job job = new Job(Recipe.CNN);
        Run run = tolerant(storage).build();
        DjlCheckpointer checkpoints = job.checkpoints(run).everySteps(3).mode(mode).build()) {
      checkpoints.resume();
      faults.always(op -> true, fault);
      checkpoints.fit(
          3,
          job.data,
          job.data,
          (epochs, metrics) -> {
            assertThat(checkpoints.latest()).isEmpty();
            if (epochs == 3) {
              end(faults);
            }
            return true;
          });
    }
    assertThat(Job.result(storage, "job")).isEqualTo(Job.unbroken(storage, Recipe.CNN));
  }

  @ParameterizedTest
  @EnumSource(names = {"SNAPSHOT", "FOREGROUND"})
  void theNewestStateIsSavedOnceTheStoreIsBackThoughNoSaveIsDue(
      SaveMode mode, StorageManager storage, FaultyBackend faults) throws Exception {
    try (Job job = new Job(Recipe.ADAM);
        Run run = tolerant(storage).build();
        DjlCheckpointer checkpoints = job.checkpoints(run).mode(mode).build()) {
      checkpoints.resume();
      int before = faults.history().size();
      faults.always(op -> true, Fault.FAIL);
      step(job, checkpoints);
      checkpoints.afterEpoch(Map.of());
      while (faults.history().size() == before) {
        Thread.sleep(1);
      }
      end(faults);
      while (Job.steps(storage).stream().allMatch(step -> step == 1)) {
        step(job, checkpoints);
        Thread.sleep(10);
      }
    }
    assertEachHoldsItsOwnStep(storage);
  }

  /** Has six epochs of one step, of which the third is the best. */
  private static void passTheBestEpoch(Job job, DjlCheckpointer checkpoints) throws IOException {
    for (double accuracy : List.of(0.1, 0.2, 0.9, 0.3, 0.5, 0.4)) {
      step(job, checkpoints);
      checkpoints.afterEpoch(Map.of("acc", accuracy));
    }
  }

  @ParameterizedTest
  @CsvSource({"FAIL,false", "STALL,false", "STALL,true"})
  void aBestEpochInTheOutageIsKeptEvenIfPreemptionFollows(
      Fault fault, boolean preempted, StorageManager storage, FaultyBackend faults)
      throws Exception {
    try (Job job = new Job(Recipe.ADAM);
        Preemption preemption = Preemption.on(Set.of());
        Run run = tolerant(storage).retain(last(1).plus(best(1, "acc", MAX))).build();
        DjlCheckpointer checkpoints = job.checkpoints(run).stopOn(preemption).build()) {
      checkpoints.resume();
      faults.always(op -> true, fault);
      passTheBestEpoch(job, checkpoints);
      end(faults);
      if (preempted) {
        preemption.request("the test");
        assertThat(checkpoints.afterEpoch(Map.of())).isFalse();
      } else {
        checkpoints.saveOnAllRanks();
      }
    }
    assertThat(Job.steps(storage)).containsExactly(3L, 6L);
    assertEachHoldsItsOwnStep(storage);
  }

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void aBestEpochThatNoSnapshotCanHoldIsWaitedFor(
      boolean foreground, StorageManager storage, FaultyBackend faults) throws Exception {
    List<Report> reports = new ArrayList<>();
    try (Job job = new Job(Recipe.ADAM);
        Run run = tolerant(storage).retain(last(1).plus(best(1, "acc", MAX))).build();
        // The tensors take 300 bytes, so there is room for one snapshot and not for two.
        DjlCheckpointer checkpoints =
            job.checkpoints(run).snapshotLimit(foreground ? 0 : 400).onSave(reports::add).build()) {
      checkpoints.resume();
      int[] failures = {5};
      faults.always(op -> op.key().endsWith("training.json") && failures[0]-- > 0, Fault.FAIL);
      step(job, checkpoints);
      checkpoints.afterEpoch(Map.of());
      step(job, checkpoints);
      checkpoints.afterEpoch(Map.of("acc", 0.9));
      step(job, checkpoints);
      checkpoints.saveOnAllRanks();
    }
    assertThat(reports.get(0).inBackground()).isNotEqualTo(foreground);
    assertThat(Job.steps(storage)).containsExactly(2L, 3L);
    assertEachHoldsItsOwnStep(storage);
  }

  @ParameterizedTest
  @CsvSource({"SNAPSHOT,FAIL", "SNAPSHOT,STALL", "FOREGROUND,STALL"})
  void pastTheAgeTheFailureIsThrownAndCloseTriesNoMore(
      SaveMode mode, Fault fault, StorageManager storage, FaultyBackend faults) throws Exception {
    try (Job job = new Job(Recipe.ADAM);
        Run run = tolerant(storage).tolerateOutages(Duration.ofMillis(300)).build();
        DjlCheckpointer checkpoints = job.checkpoints(run).everySteps(1).mode(mode).build()) {
      checkpoints.resume();
      faults.always(op -> true, fault);
      assertThatThrownBy(
              () -> {
                while (true) {
                  step(job, checkpoints);
                  Thread.sleep(10);
                }
              })
          .isInstanceOf(IOException.class)
          .hasMessageContaining(fault == Fault.FAIL ? "Injected" : "has not answered");
    } finally {
      end(faults);
    }
    assertThat(storage.list()).isEmpty();
  }

  @Test
  void aStaleWriterIsNotTolerated(StorageManager storage) throws Exception {
    try (Job job = new Job(Recipe.ADAM);
        Run run = tolerant(storage).build();
        DjlCheckpointer checkpoints = job.checkpoints(run).everySteps(3).build()) {
      checkpoints.resume();
      Job.run(storage, "job").close();
      assertThatThrownBy(() -> checkpoints.fit(1, job.data, null))
          .isInstanceOf(StaleWriterException.class);
    }
  }

  /** The engine's generator and gradient collector are global, so these ranks take no real step. */
  @ParameterizedTest
  @CsvSource({"false,FAIL", "false,STALL", "true,FAIL", "true,STALL"})
  void twoRanksGoOnAndKeepTheirBestEpoch(
      boolean sharded, Fault fault, StorageManager storage, FaultyBackend faults) throws Exception {
    Exchanger<byte[]> link = new Exchanger<>();
    try (Job first = new Job(Recipe.ADAM);
        Job second = new Job(Recipe.ADAM)) {
      FutureTask<Boolean> other =
          new FutureTask<>(() -> beRank(1, second, link, sharded, fault, storage, faults));
      new Thread(other).start();
      try {
        beRank(0, first, link, sharded, fault, storage, faults);
      } finally {
        end(faults);
        other.get();
      }
    }
    assertThat(Job.steps(storage)).containsExactly(3L, 6L);
    assertThat(storage.list())
        .allMatch(saved -> saved.resources().containsKey("model.safetensors") != sharded);
    assertEachHoldsItsOwnStep(storage);
  }

  private static boolean beRank(
      int rank,
      Job job,
      Exchanger<byte[]> link,
      boolean sharded,
      Fault fault,
      StorageManager storage,
      FaultyBackend faults)
      throws IOException {
    Collective collective =
        own -> {
          try {
            byte[] theirs = link.exchange(own, 20, TimeUnit.SECONDS);
            return rank == 0 ? List.of(own, theirs) : List.of(theirs, own);
          } catch (InterruptedException | TimeoutException e) {
            throw new IOException(e);
          }
        };
    try (Run run =
            tolerant(storage)
                .ranks(Ranks.of(rank, 2))
                .collective(collective)
                .retain(last(1).plus(best(1, "acc", MAX)))
                .build();
        DjlCheckpointer checkpoints = job.checkpoints(run).sharded(sharded).build()) {
      checkpoints.resume();
      if (rank == 0) {
        faults.always(op -> true, fault);
      }
      collective.allGather(new byte[0]);
      passTheBestEpoch(job, checkpoints);
      assertThat(checkpoints.latest()).isEmpty();
      collective.allGather(new byte[0]);
      end(faults);
      if (sharded) {
        // The best epoch's own first try fails too.
        faults.once(op -> op.key().matches(".*step3-.*training.json"), Fault.FAIL);
      }
      checkpoints.saveOnAllRanks();
    }
    return true;
  }
}
