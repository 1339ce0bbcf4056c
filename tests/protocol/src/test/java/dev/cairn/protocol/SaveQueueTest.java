package dev.cairn.protocol;

import static dev.cairn.RetentionPolicy.Mode.MAX;
import static dev.cairn.RetentionPolicy.best;
import static dev.cairn.RetentionPolicy.last;
import static dev.cairn.protocol.Jobs.job;
import static dev.cairn.protocol.Jobs.open;
import static dev.cairn.protocol.Jobs.save;
import static dev.cairn.protocol.Jobs.state;
import static dev.cairn.protocol.Jobs.steps;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.cairn.CheckpointNotFoundException;
import dev.cairn.Draft;
import dev.cairn.LiveState;
import dev.cairn.Run;
import dev.cairn.SaveResult;
import dev.cairn.StaleWriterException;
import dev.cairn.testkit.FaultyBackend;
import dev.cairn.testkit.FaultyBackend.Fault;
import dev.cairn.testkit.FaultyBackend.Kind;
import dev.cairn.testkit.InMemoryBackend;
import java.io.IOException;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** What waits, what is dropped and what is tried again, in a run that tolerates outages. */
@Timeout(value = 50, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
class SaveQueueTest {
  private final InMemoryBackend backend = new InMemoryBackend();
  private final FaultyBackend view = FaultyBackend.over(backend);
  private final Jobs.Diary diary = new Jobs.Diary();

  @AfterEach
  void end() {
    view.heal();
    view.release();
  }

  private Run.Builder tolerant() {
    return job(open(view)).listener(diary).tolerateOutages(Duration.ofHours(1));
  }

  private static double auc(int step) {
    return step == 5 ? 0.99 : step == 9 ? 0.98 : 0.5 + step / 1000.0;
  }

  @Test
  void quickSavesKeepTheBestAndReportTheDropped() throws IOException {
    AtomicInteger writing = new AtomicInteger();
    List<CompletableFuture<SaveResult>> results = new ArrayList<>();
    try (Run run = tolerant().retain(best(2, "auc", MAX)).build()) {
      for (int step = 1; step <= 20; step++) {
        double auc = auc(step);
        Run.Writer slow =
            draft -> {
              assertThat(writing.incrementAndGet()).as("writers at once").isEqualTo(1);
              LockSupport.parkNanos(5_000_000);
              draft.write("state", new byte[1]).metric("auc", auc);
              writing.decrementAndGet();
            };
        results.add(run.saveInBackground(step, slow).toCompletableFuture());
      }
    }
    assertThat(steps(backend)).containsExactly(5L, 9L, 20L);
    for (int step = 1; step <= 20; step++) {
      assertThat(diary.lines)
          .containsOnlyOnce(
              (results.get(step - 1).join().skipped() ? "dropped " : "saved ") + step);
    }
  }

  @ParameterizedTest
  @EnumSource(names = {"FAIL", "STALL"})
  void theBestAndTheNewestOutliveAnOutage(Fault fault) throws IOException {
    try (Run run = tolerant().retain(best(1, "auc", MAX)).build()) {
      view.always(operation -> true, fault);
      for (int step = 1; step <= 20; step++) {
        double auc = auc(step);
        var unused =
            run.saveInBackground(
                step, draft -> draft.write("state", new byte[1]).metric("auc", auc));
      }
      end();
    }
    assertThat(steps(backend)).containsExactly(5L, 20L);
    assertThat(diary.lines).contains("dropped 9");
  }

  /** Two slots, each of which holds a step. */
  private record Counter(int step, int[] slots) implements LiveState {
    @Override
    public Map<String, Double> metrics() {
      return Map.of("auc", auc(step));
    }

    @Override
    public boolean reserve(int slot) {
      return true;
    }

    @Override
    public Run.Writer snapshot(int slot) {
      slots[slot] = step;
      return draft -> state(slots[slot]).write(draft);
    }

    @Override
    public void write(Draft draft) throws IOException {
      state(step).write(draft);
    }
  }

  @Test
  void liveStateNeedsTwoSlotsAndNoneIsOverwrittenInUse() throws Exception {
    int[] slots = new int[2];
    try (Run run = tolerant().retain(best(1, "auc", MAX)).build()) {
      view.always(operation -> operation.kind() == Kind.WRITE, Fault.STALL);
      for (int step = 1; step <= 20; step++) {
        var unused = run.saveInBackground(step, new Counter(step, slots));
      }
      end();
    }
    assertThat(slots).containsExactly(1, 5);
    assertThat(Run.reader(open(backend), "job").best("auc", MAX, Jobs::stateOf)).contains("step 5");
  }

  @Test
  void aRequestThatHangsNowAndThenEndsNoJob() throws Exception {
    try (Run run = job(open(view)).retain(last(1)).tolerateOutages(Duration.ofSeconds(4)).build()) {
      for (int step = 1; step <= 4; step++) {
        view.once(operation -> operation.kind() == Kind.WRITE, Fault.STALL);
        assertThat(run.saveInBackground(step, state(step)).toCompletableFuture().get().skipped())
            .isFalse();
      }
    }
  }

  @Test
  void whatAWriterCannotFindIsNoOutage() throws IOException {
    try (Run run = tolerant().retain(last(1)).build()) {
      String deleted = save(run, 1);
      String kept = save(run, 2);
      assertThatThrownBy(() -> run.save(3, draft -> draft.reuse(deleted, "state")))
          .isInstanceOf(CheckpointNotFoundException.class);
      assertThat(diary.lines).containsOnlyOnce("failed");
      assertThatThrownBy(() -> run.save(3, draft -> draft.reuse(kept, "stat")))
          .isInstanceOf(NoSuchFileException.class);
      assertThatThrownBy(() -> run.save(3, draft -> draft.addAll(Path.of("no-such-directory"))))
          .hasMessageContaining("no-such-directory");
      run.save(3, draft -> draft.reuse(kept, "state"));
    }
  }

  @Test
  void aRetryTakesTheRunFromNeitherALaterJobNorALaterTry() throws Exception {
    job(open(backend)).attempt("old", 1).build().close();
    try (Run second = job(open(backend)).attempt("old", 3).build()) {
      assertThatThrownBy(job(open(backend)).attempt("old", 2)::build)
          .isInstanceOf(StaleWriterException.class);
      save(second, 1);
    }
    try (Run newer = job(open(backend)).attempt("new", 1).build()) {
      assertThatThrownBy(job(open(backend)).attempt("old", 4)::build)
          .isInstanceOf(StaleWriterException.class);
      save(newer, 2);
    }
  }
}
