package dev.cairn.protocol;

import static dev.cairn.RetentionPolicy.Mode.MAX;
import static dev.cairn.RetentionPolicy.best;
import static dev.cairn.RetentionPolicy.last;
import static dev.cairn.protocol.Jobs.job;
import static dev.cairn.protocol.Jobs.logOf;
import static dev.cairn.protocol.Jobs.open;
import static dev.cairn.protocol.Jobs.save;
import static dev.cairn.protocol.Jobs.steps;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.cairn.CorruptCheckpointException;
import dev.cairn.Plan;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.StoreScope;
import dev.cairn.testkit.Blobs;
import dev.cairn.testkit.FaultyBackend;
import dev.cairn.testkit.FaultyBackend.Fault;
import dev.cairn.testkit.FaultyBackend.Kind;
import dev.cairn.testkit.InMemoryBackend;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.UUID;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Retention deletes only what something as good has replaced, and still deletes the rest. */
class RetentionSlipsTest {
  private final InMemoryBackend backend = new InMemoryBackend();
  private final StorageManager storage = open(backend);

  private List<String> train(Run.Builder builder, long... steps) throws IOException {
    List<String> ids = new ArrayList<>();
    try (Run run = builder.build()) {
      for (long step : steps) {
        ids.add(save(run, step));
        run.awaitMirror();
      }
    }
    return ids;
  }

  private static void report(Run run, long step, Map<String, Double> metrics) throws IOException {
    run.save(step, draft -> metrics.forEach(draft.write("state", new byte[1])::metric));
  }

  private Optional<String> resumed(Run.Builder builder) throws IOException {
    try (Run run = builder.build()) {
      return run.resume(Jobs::stateOf);
    }
  }

  private void purge(String id) throws IOException {
    backend.delete(Blobs.keys(backend, id + "/"));
  }

  @Test
  void aStartThatForgetsToResumeKeepsTheHighestStepUntilItPassesIt() throws IOException {
    InMemoryBackend mirror = new InMemoryBackend();
    Run.Builder job = job(storage).retain(last(3)).mirror(open(mirror), last(3));
    List<String> ids = new ArrayList<>();
    assertThat(logOf(() -> ids.addAll(train(job, 1000, 2000, 3000)))).doesNotContain("rollback");

    assertThat(logOf(() -> train(job, 1, 2, 3, 4)))
        .containsOnlyOnce("cairn rollback " + storage.location() + " " + ids.get(2));
    assertThat(steps(backend)).containsExactly(3000L, 2L, 3L, 4L);
    assertThat(steps(mirror)).containsExactly(3000L, 2L, 3L, 4L);

    train(job, 3001);
    assertThat(steps(backend)).containsExactly(3L, 4L, 3001L);
    assertThat(steps(mirror)).containsExactly(3L, 4L, 3001L);
  }

  @Test
  void aRequeuedScriptThatGoesBackToItsBaseKeepsTheHighestStep() throws IOException {
    String base = train(Run.builder(storage, "base"), 10).get(0);
    for (long[] steps : new long[][] {{1000, 2000}, {11, 12}}) {
      try (Run run = job(storage).retain(last(1)).build()) {
        run.resumeFrom(base, Jobs::stateOf);
        for (long step : steps) {
          save(run, step);
        }
      }
    }
    assertThat(steps(backend)).containsExactly(10L, 2000L, 12L);
  }

  @Test
  void aRunThatAlwaysSavesOneStepKeepsNoMoreThanItsPolicy() throws IOException {
    List<String> ids = train(job(storage).retain(last(1)), 0, 0, 0);
    assertThat(storage.list()).extracting(StorageMetadata::storageId).containsExactly(ids.get(2));
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void aNanLossSparesTheLastNumberAndChangesNoResume(boolean anotherIsAlwaysNan)
      throws IOException {
    double other = anotherIsAlwaysNan ? Double.NaN : 1;
    try (Run run = job(storage).retain(last(2)).build()) {
      for (int step = 1; step <= 8; step++) {
        report(run, step, Map.of("loss", step <= 3 ? 1.0 : Double.NaN, "f1", other));
      }
      assertThat(steps(backend)).containsExactly(3L, 7L, 8L);
      assertThat(run.resume(found -> found.metadata().step().orElseThrow())).contains(8L);

      report(run, 9, Map.of("loss", 1.0, "f1", other));
      assertThat(steps(backend)).containsExactly(8L, 9L);
    }
  }

  @Test
  void aMisspeltMetricKeepsBothEndsOfTheOthersUntilItIsReported() throws IOException {
    double[] accuracy = {0.5, 0.9, 0.1, 0.6, 0.7};
    try (Run run = job(storage).retain(last(1).plus(best(1, "val_acc", MAX))).build()) {
      String log =
          logOf(
              () -> {
                for (int step = 0; step < accuracy.length; step++) {
                  report(run, step, Map.of("val/acc", accuracy[step]));
                }
              });
      assertThat(log).containsOnlyOnce("[val/acc]");
      assertThat(steps(backend)).containsExactly(1L, 2L, 4L);

      report(run, 5, Map.of("val_acc", 0.8));
      assertThat(steps(backend)).containsExactly(5L);
    }
  }

  @Test
  void amongManyMetricsTheLikeliestEightStandIn() throws IOException {
    try (Run run = job(storage).retain(best(1, "val_acc", MAX)).build()) {
      for (int step = 0; step < 60; step++) {
        report(run, step, Map.of(step == 30 ? "val/acc" : "gradient" + step / 2, (double) step));
      }
    }
    assertThat(steps(backend)).contains(30L).hasSizeLessThanOrEqualTo(17);
  }

  @Test
  void aPlanReadsWhatARunWouldResumeBeforeItDeletes() throws IOException {
    List<String> ids = train(job(storage), 1, 2, 3);
    Blobs.put(backend, ids.get(2) + "/files/state", new byte[2]);

    assertThat(storage.plan(last(1)).apply()).containsExactly(ids.get(0));
    assertThat(resumed(job(storage))).contains("step 2");
  }

  @Test
  void aPlanReadsTheBestBeforeItDeletesTheSecondBest() throws IOException {
    try (Run run = job(storage).build()) {
      report(run, 1, Map.of("acc", 0.8));
      report(run, 2, Map.of("acc", 0.9));
      report(run, 3, Map.of("acc", 0.1));
    }
    Blobs.put(backend, storage.list().get(1).storageId() + "/files/state", new byte[2]);
    assertThat(storage.plan(best(1, "acc", MAX)).apply()).isEmpty();
  }

  @Test
  void aRunWithNothingFiniteKeepsItsBestAllTheSame() throws IOException {
    try (Run run = job(storage).retain(best(1, "acc", MAX)).build()) {
      for (int step = 1; step <= 4; step++) {
        double accuracy = step == 2 ? 0.9 : 0.1;
        run.save(
            step,
            draft -> draft.write("state", new byte[1]).metric("acc", accuracy).markDiverged());
      }
    }
    assertThat(steps(backend)).containsExactly(2L, 4L);
  }

  @Test
  void aPurgeIsNoticedAlthoughTheNewestWasOnceDeletedOnPurpose() throws IOException {
    try (Run run = job(storage).build()) {
      storage.delete(save(run, 1));
      purge(save(run, 2));
    }
    assertThatThrownBy(() -> resumed(job(storage))).isInstanceOf(CorruptCheckpointException.class);
  }

  @Test
  void aPlanThatDeletesNothingReadsNoFile() throws IOException {
    train(job(storage), 1, 2);
    FaultyBackend view = FaultyBackend.over(backend);
    assertThat(open(view).plan(last(2)).items()).hasSize(2);
    assertThat(view.history()).noneMatch(operation -> operation.key().endsWith("/files/state"));
  }

  @Test
  void namedCheckpointsAndUnrankedImportsGoOnlyOnRequest() throws IOException {
    List<String> ids = new ArrayList<>(List.of("baseline", "release-v1"));
    for (int i = 0; i < 4; i++) {
      ids.add(UUID.randomUUID().toString());
    }
    StorageManager timed = open(backend, new Jobs.ManualClock());
    for (String id : ids) {
      try (StoreScope scope = timed.storePath(id)) {
        if (ids.indexOf(id) == 2) {
          scope.label("imported_from", "determined");
        } else {
          scope.metric("acc", ids.indexOf(id));
        }
        scope.write("state", new byte[1]).commit();
      }
    }
    RetentionPolicy policy = best(1, "acc", MAX);

    Plan plan = storage.plan(policy);
    assertThat(plan.items().get(5).reason()).contains("highest acc");
    assertThat(plan.apply()).isEqualTo(ids.subList(3, 5));
    assertThat(storage.plan(policy.includingNamed()).apply()).isEqualTo(ids.subList(0, 3));
  }

  @ParameterizedTest
  @ValueSource(ints = {1, 9})
  void aPurgedRunDoesNotStartFromNothing(int keep) throws IOException {
    for (String id : train(job(storage).retain(last(keep)), 1, 2, 3)) {
      purge(id);
    }
    assertThatThrownBy(() -> resumed(job(storage)))
        .isInstanceOf(CorruptCheckpointException.class)
        .hasMessageContainingAll("something other than Cairn", "_writers/job/history");
    assertThatThrownBy(() -> Run.reader(storage, "job").latest(Jobs::stateOf))
        .isInstanceOf(CorruptCheckpointException.class);

    backend.delete(Blobs.keys(backend, "_writers/job/history/"));
    assertThat(resumed(job(storage))).isEmpty();
  }

  @Test
  void aPurgeIsNoticedAlthoughAnOlderCheckpointWasDeletedOnPurpose() throws IOException {
    List<String> ids = train(job(storage), 1, 2);
    storage.delete(ids.get(0));
    purge(ids.get(1));
    assertThatThrownBy(() -> resumed(job(storage))).isInstanceOf(CorruptCheckpointException.class);
  }

  @ParameterizedTest
  @ValueSource(ints = {0, 1})
  void aRunThatWasEmptiedOnPurposeStartsAfresh(int first) throws IOException {
    List<String> ids = train(job(storage).retain(last(2)), 1, 2, 3).subList(1, 3);
    storage.delete(ids.get(first));
    storage.delete(ids.get(1 - first));
    assertThat(resumed(job(storage))).isEmpty();
  }

  @Test
  void aPurgedRunGoesOnFromItsMirror() throws IOException {
    Run.Builder job = job(storage).mirror(open(new InMemoryBackend()), last(1));
    purge(train(job, 1).get(0));
    assertThat(resumed(job)).contains("step 1");
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void aRestartNeedsNoMoreRoomThanAnUnbrokenRun(boolean killedAfterItsCommit) throws IOException {
    train(job(storage).retain(last(2)), 1, 2);
    FaultyBackend dying = FaultyBackend.over(backend).serial();
    try (Run run = job(open(dying)).retain(last(2)).build()) {
      String key = killedAfterItsCommit ? ".first" : "manifest.json";
      dying.once(op -> op.kind() == Kind.CREATE && op.key().endsWith(key), Fault.CRASH);
      save(run, 3);
    } catch (IOException killed) {
      assertThat(dying.hasCrashed()).isTrue();
    }
    assertThat(storedStates()).isEqualTo(3);

    try (Run run = job(storage).retain(last(2)).build()) {
      run.resume(Jobs::stateOf);
      run.save(
          4,
          draft -> {
            assertThat(storedStates()).isEqualTo(2);
            Jobs.state(4).write(draft);
          });
    }
  }

  private long storedStates() throws IOException {
    return Blobs.keys(backend, "").stream().filter(key -> key.endsWith("/files/state")).count();
  }
}
