package dev.cairn.protocol;

import static dev.cairn.RetentionPolicy.Mode.MAX;
import static dev.cairn.RetentionPolicy.best;
import static dev.cairn.RetentionPolicy.last;
import static dev.cairn.protocol.Jobs.job;
import static dev.cairn.protocol.Jobs.logOf;
import static dev.cairn.protocol.Jobs.open;
import static dev.cairn.protocol.Jobs.save;
import static dev.cairn.protocol.Jobs.state;
import static dev.cairn.protocol.Jobs.steps;
import static dev.cairn.protocol.Jobs.until;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.cairn.Checkpoint;
import dev.cairn.CheckpointExistsException;
import dev.cairn.CheckpointNotFoundException;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.Ranks;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.RunListener;
import dev.cairn.StaleWriterException;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.testkit.Blobs;
import dev.cairn.testkit.FaultyBackend;
import dev.cairn.testkit.FaultyBackend.Fault;
import dev.cairn.testkit.FaultyBackend.Kind;
import dev.cairn.testkit.FaultyBackend.Operation;
import dev.cairn.testkit.InMemoryBackend;
import java.io.ByteArrayOutputStream;
import java.io.EOFException;
import java.io.IOException;
import java.io.PrintStream;
import java.nio.file.AccessDeniedException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.FutureTask;
import java.util.function.Predicate;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

/** No job loses its last good state, or starts over unnoticed. */
class RestartTest {
  private final InMemoryBackend backend = new InMemoryBackend();
  private final StorageManager storage = open(backend);
  private final Jobs.Diary diary = new Jobs.Diary();

  private Optional<String> resumed(Run.Builder builder) throws IOException {
    try (Run run = builder.build()) {
      return run.resume(Jobs::stateOf);
    }
  }

  private List<String> saveSteps(int count) throws IOException {
    try (Run run = job(storage).build()) {
      List<String> ids = new ArrayList<>();
      for (int step = 1; step <= count; step++) {
        ids.add(save(run, step));
      }
      return ids;
    }
  }

  @Test
  void aReaderThatFindsNoBestSaysWhyOnce() throws IOException {
    try (Run run = job(storage).build()) {
      run.save(1, draft -> draft.write("state", new byte[1]).metric("loss", 1));
    }
    String log =
        logOf(
            () -> {
              for (String name : List.of("job", "job", "jb")) {
                assertThat(
                        Run.reader(storage, name)
                            .best("los", RetentionPolicy.Mode.MIN, Checkpoint::metadata))
                    .isEmpty();
              }
            });
    assertThat(log)
        .containsOnlyOnce("by los. Its checkpoints have the metrics [loss]")
        .contains("Run jb in", "no checkpoint at all");
  }

  @Test
  void everyStartSaysWhatItFound() throws IOException {
    assertThat(logOf(() -> resumed(job(storage))))
        .contains("INFO", "starts from scratch")
        .doesNotContain("WARN");
    String id = saveSteps(1).get(0);
    assertThat(logOf(() -> resumed(job(storage))))
        .contains("goes on from " + id, backend.location());
    assertThat(logOf(() -> resumed(Run.builder(storage, "jbo").listener(diary))))
        .contains("WARN", "Run jbo has no checkpoint in " + backend.location(), "the run 'job'");
    assertThat(diary.lines).containsExactly("fresh");
  }

  @Test
  void aMandatoryResumeCreatesNothing() throws IOException {
    assertThatThrownBy(job(storage).mustResume(true)::build)
        .isInstanceOf(CheckpointNotFoundException.class)
        .hasMessageContaining("empty or did not exist");
    assertThatThrownBy(job(storage).ranks(Ranks.of(1, 2)).mustResume(true)::build)
        .isInstanceOf(CheckpointNotFoundException.class);
    assertThat(Blobs.keys(backend, "")).isEmpty();
    saveSteps(1);
    assertThat(resumed(job(storage).mustResume(true))).contains("step 1");
  }

  @Test
  void aRunWhoseClaimHasVanishedWritesNothingMore() throws IOException {
    try (Run run = job(storage).tolerateOutages(Duration.ofHours(1)).build()) {
      save(run, 1);
      backend.delete(Blobs.keys(backend, ""));
      assertThatThrownBy(() -> save(run, 2))
          .isInstanceOf(StaleWriterException.class)
          .hasMessageContainingAll("vanished", "unmounted");
    }
    assertThat(Blobs.keys(backend, "")).isEmpty();
  }

  @Test
  void theNewestFiniteCheckpointIsSparedAndCanBeResumed() throws IOException {
    try (Run run = job(storage).retain(last(2).plus(best(1, "acc", MAX))).build()) {
      save(run, 1);
      save(run, 2);
      for (int step = 3; step <= 6; step++) {
        double accuracy = 1.0 / step;
        run.save(
            step,
            draft ->
                draft.write("state", "NaN".getBytes(UTF_8)).metric("acc", accuracy).markDiverged());
      }
    }
    assertThat(steps(backend)).containsExactly(2L, 5L, 6L);
    assertThat(storage.plan(last(1)).apply()).hasSize(1);
    assertThat(logOf(() -> assertThat(resumed(job(storage))).contains("step 2")))
        .contains("not finite");
    assertThat(Run.reader(storage, "job").latest(Jobs::stateOf)).contains("step 2");
    assertThat(resumed(job(storage).skipDiverged(false))).contains("NaN");
    storage.delete(storage.list().get(0));
    assertThatThrownBy(() -> resumed(job(storage))).hasMessageContaining("not finite");
  }

  @Test
  void resumingFromAnOlderCheckpointOutlivesAKill() throws IOException {
    List<String> ids = saveSteps(3);
    for (int start = 0; start < 2; start++) {
      try (Run run = job(storage).retain(last(1)).build()) {
        run.resumeFrom(ids.get(0), Jobs::stateOf);
      }
    }
    assertThat(steps(backend)).containsExactly(1L, 2L, 3L, 1L);
    assertThat(resumed(job(storage))).contains("step 1");
  }

  @Test
  void aJobThatIsGivenAStepIsToldToGiveAnId() throws IOException {
    saveSteps(3);
    try (Run run = job(storage).build()) {
      for (String step : List.of("2", "step2")) {
        assertThatThrownBy(() -> run.resumeFrom(step, Jobs::stateOf))
            .isInstanceOf(CheckpointNotFoundException.class)
            .hasMessageContainingAll("no checkpoint " + step, "whole id", "cairn ls");
      }
      assertThatThrownBy(() -> run.resumeFrom("absent", Jobs::stateOf))
          .hasMessageNotContaining("whole id");
    }
  }

  @Test
  void aRollbacksCopyTakesNoSecondPlaceAmongTheBest() throws IOException {
    try (Run run = job(storage).retain(best(2, "acc", MAX)).build()) {
      for (int step = 1; step <= 3; step++) {
        double accuracy = 1.0 / step;
        run.save(step, draft -> draft.write("state", new byte[1]).metric("acc", accuracy));
      }
      run.resumeFrom(storage.list().get(0).storageId(), Checkpoint::metadata);
      save(run, 4);
    }
    assertThat(steps(backend)).containsExactly(1L, 2L, 4L);
  }

  @Test
  void aWarmStartCopiesNothing() throws IOException {
    String base = saveSteps(1).get(0);
    try (Run run = Run.builder(storage, "tuned").build()) {
      run.resumeFrom(base, Jobs::stateOf);
    }
    assertThat(steps(backend)).containsExactly(1L);
  }

  @Test
  void aRollbackDeletesNothingAndShutsTheWriterOut() throws IOException {
    try (Run run = job(storage).retain(last(3)).build()) {
      String good = save(run, 1);
      String damaged = save(run, 2);
      Blobs.flipBit(backend, damaged + "/files/state");
      assertThatThrownBy(() -> storage.rollback(damaged))
          .isInstanceOf(CorruptCheckpointException.class);
      save(run, 3);

      assertThat(storage.rollback(good).continues()).contains(good);
      assertThatThrownBy(() -> save(run, 4)).isInstanceOf(StaleWriterException.class);
    }
    assertThat(steps(backend)).containsExactly(1L, 2L, 3L, 1L);
    assertThat(resumed(job(storage))).contains("step 1");
  }

  @Test
  void aForkStartsOnlyANewRunAndLeavesTheWriterAlone() throws IOException {
    try (Run run = job(storage).build()) {
      String id = save(run, 1);
      assertThat(storage.fork(id, "other").run()).contains("other");
      assertThatThrownBy(() -> storage.fork(id, "other"))
          .isInstanceOf(CheckpointExistsException.class);
      save(run, 2);
    }
    assertThat(resumed(Run.builder(storage, "other"))).contains("step 1");
  }

  @Test
  void aLoadersFailureNamesTheCheckpointAndKeepsItsClass() throws IOException {
    String id = saveSteps(1).get(0);
    try (Run run = job(storage).build()) {
      assertThatThrownBy(
              () ->
                  run.resume(
                      found -> {
                        throw new IllegalStateException("bad layer");
                      }))
          .isExactlyInstanceOf(IllegalStateException.class)
          .hasMessageContainingAll(id, "bad layer", "cairn rollback");
      EOFException own = new EOFException("short");
      assertThatThrownBy(
              () ->
                  run.resume(
                      found -> {
                        throw own;
                      }))
          .isSameAs(own);
      assertThat(own.getSuppressed()[0]).hasMessageContainingAll(id, "cairn rollback");
    }
  }

  @Test
  void oneCheckpointThatMayNotBeReadDoesNotHideTheOthers() throws IOException {
    List<String> ids = saveSteps(2);
    FaultyBackend view = FaultyBackend.over(backend);
    FaultyBackend.Hook deny =
        () -> {
          throw new AccessDeniedException("denied");
        };
    Predicate<Operation> newest = operation -> operation.key().startsWith(ids.get(1));
    assertThat(steps(view.before(newest, deny))).containsExactly(1L);
    try (Run run = job(open(view)).build()) {
      view.before(newest, deny);
      assertThatThrownBy(() -> run.resume(Jobs::stateOf)).isInstanceOf(AccessDeniedException.class);
    }
    storage.delete(ids.get(0));
    assertThatThrownBy(() -> steps(view.before(newest, deny)))
        .isInstanceOf(AccessDeniedException.class);
  }

  @Test
  void aListenerHearsItAllAndCannotHarmTheRun() throws IOException {
    List<String> ids = saveSteps(2);
    Blobs.flipBit(backend, ids.get(1) + "/files/state");
    try (Run run = job(storage).retain(last(1)).listener(diary).build()) {
      run.resume(Jobs::stateOf);
      save(run, 3);
    }
    assertThat(diary.lines)
        .containsExactly("passed " + ids.get(1), "resumed 1", "deleted " + ids.get(0), "saved 3");

    RunListener broken =
        new RunListener() {
          @Override
          public void saved(StorageMetadata checkpoint, Duration took) {
            throw new IllegalStateException("broken");
          }
        };
    try (Run run = job(storage).listener(broken).build()) {
      assertThat(run.save(4, state(4)).skipped()).isFalse();
    }
  }

  @Test
  @Timeout(50)
  void aLongWaitSaysWhatItWaitsFor() throws Exception {
    FaultyBackend view =
        FaultyBackend.over(backend).once(operation -> operation.kind() == Kind.WRITE, Fault.STALL);
    PrintStream usual = System.err;
    ByteArrayOutputStream log = new ByteArrayOutputStream();
    System.setErr(new PrintStream(log, true, UTF_8));
    try (Run run = job(open(view)).build()) {
      FutureTask<String> saving = new FutureTask<>(() -> save(run, 7));
      new Thread(saving).start();
      until(() -> log.toString(UTF_8).contains("Still waiting for the save of step 7"));
      view.release();
      assertThat(saving.get()).contains("step7");
    } finally {
      System.setErr(usual);
    }
  }
}
