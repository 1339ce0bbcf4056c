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
import dev.cairn.Preemption;
import dev.cairn.Ranks;
import dev.cairn.Run;
import dev.cairn.SaveResult;
import dev.cairn.StaleWriterException;
import dev.cairn.spi.Retries;
import dev.cairn.testkit.FaultyBackend;
import dev.cairn.testkit.FaultyBackend.Fault;
import dev.cairn.testkit.FaultyBackend.Kind;
import dev.cairn.testkit.InMemoryBackend;
import java.io.FileNotFoundException;
import java.io.IOException;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import java.util.function.UnaryOperator;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;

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

  @Test
  void theBestIsKeptWhileAFailedSaveIsWrittenAgain() throws Exception {
    AtomicInteger tries = new AtomicInteger();
    try (Run run = tolerant().retain(best(1, "auc", MAX)).build()) {
      var unused =
          run.saveInBackground(
              1,
              draft -> {
                if (tries.incrementAndGet() == 1) {
                  throw new IOException("an outage");
                }
                LockSupport.parkNanos(300_000_000);
                state(1).write(draft);
              });
      Jobs.until(() -> tries.get() == 2);
      for (int step = 5; step <= 6; step++) {
        double auc = auc(step);
        unused =
            run.saveInBackground(
                step, draft -> draft.write("state", new byte[1]).metric("auc", auc));
      }
    }
    assertThat(steps(backend)).containsExactly(5L, 6L);
  }

  /** Two slots, each of which holds a step. */
  private record Counter(int step, List<Integer> slots) implements LiveState {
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
      slots.set(slot, step);
      return draft -> state(slots.get(slot)).write(draft);
    }

    @Override
    public void write(Draft draft) throws IOException {
      state(step).write(draft);
    }
  }

  @Test
  void liveStateNeedsTwoSlotsAndNoneIsOverwrittenInUse() throws Exception {
    List<Integer> slots = new ArrayList<>(List.of(0, 0));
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
  void liveStateWithFurtherMetricsIsStillCopied() throws IOException {
    List<Integer> slots = new ArrayList<>(List.of(0, 0));
    try (Run run = job(open(backend)).build()) {
      Run.Writer writer =
          new Counter(5, slots).withMetrics(Map.of("a", 1.0)).withMetrics(Map.of("b", 2.0));
      var unused = run.saveInBackground(5, writer);
      assertThat(slots).containsExactly(5, 0);
    }
    assertThat(open(backend).list().get(0).metrics())
        .isEqualTo(Map.of("a", 1.0, "b", 2.0, "auc", 0.99));
  }

  private static Run.Writer brokenBest() {
    Run.Writer broken =
        draft -> {
          throw new IOException("broken");
        };
    return broken.withMetrics(Map.of("auc", 0.9));
  }

  @Test
  void liveStateHasItsMetricsInTheForegroundToo() throws IOException {
    try (Run run = job(open(backend)).build()) {
      assertThat(run.save(5, new Counter(5, List.of())).metadata().orElseThrow().metrics())
          .containsEntry("auc", 0.99);
    }
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void aStoreThatIsBackSoonAfterNoticeGetsTheBestAndTheNewest(boolean lastSave) throws IOException {
    try (Preemption notice = Preemption.on(Set.of());
        Run run = tolerant().retain(best(1, "auc", MAX)).build()) {
      run.heed(notice);
      view.always(operation -> true, Fault.FAIL);
      for (int step = 4; step <= 7; step++) {
        var unused = run.saveInBackground(step, state(step).withMetrics(Map.of("auc", auc(step))));
      }
      notice.request("a test");
      CompletableFuture.delayedExecutor(1, TimeUnit.SECONDS).execute(view::heal);
      if (lastSave) {
        save(run, 8);
      }
    }
    assertThat(steps(backend)).containsExactly(5L, lastSave ? 8L : 7L);
  }

  @Test
  void aBackendStopsRepeatingARequestThatTheRunHasGivenUp() throws Exception {
    Retries.Limits limits = new Retries.Limits();
    limits.attempts(100);
    Retries retries = limits.start(false);
    CompletableFuture<Boolean> stopped = new CompletableFuture<>();
    AtomicInteger commits = new AtomicInteger();
    view.before(
        operation ->
            operation.key().endsWith("manifest.json")
                && operation.kind() == Kind.CREATE
                && commits.getAndIncrement() == 0,
        () -> {
          try {
            retries.call(
                "write a manifest",
                failure -> Retries.Failure.BUSY,
                sending -> {
                  throw new IOException("busy");
                });
          } finally {
            stopped.complete(true);
          }
        });
    Jobs.ManualClock clock = new Jobs.ManualClock();
    try (Run run = job(open(view, clock)).tolerateOutages(Duration.ofSeconds(4)).build()) {
      save(run, 1);
      assertThat(stopped.get()).isTrue();
    }
  }

  @Test
  void lateInTheGraceEvenTheBestMakesWayIfItFails() throws IOException {
    try (Preemption notice = Preemption.on(Set.of()).grace(Duration.ofSeconds(4));
        Run run = tolerant().retain(best(1, "auc", MAX)).build()) {
      run.heed(notice);
      var unused = run.saveInBackground(1, brokenBest());
      notice.request("a test");
      save(run, 2);
    }
    assertThat(steps(backend)).containsExactly(2L);
  }

  @Test
  void aBestThatFailsOnAHealthyStoreDoesNotEndTheJob() throws Exception {
    Jobs.ManualClock clock = new Jobs.ManualClock();
    try (Run run =
        job(open(view, clock))
            .tolerateOutages(Duration.ofHours(1))
            .retain(best(1, "auc", MAX))
            .build()) {
      var unused = run.saveInBackground(1, brokenBest());
      var second = run.saveInBackground(2, state(2).withMetrics(Map.of("auc", 0.5)));
      clock.advance(Duration.ofMinutes(31));
      assertThat(second.toCompletableFuture().get().skipped()).isFalse();
    }
  }

  @Test
  void aWriterThatHangsOutsideTheStoreDoesNotHoldTrainingForEver() throws IOException {
    Semaphore mount = new Semaphore(0);
    Jobs.ManualClock clock = new Jobs.ManualClock();
    try (Run run =
        job(open(view, clock))
            .tolerateOutages(Duration.ofSeconds(2))
            .retain(best(1, "auc", MAX))
            .build()) {
      Run.Writer hanging =
          draft -> {
            mount.acquireUninterruptibly();
            state(1).write(draft);
          };
      var unused = run.saveInBackground(1, hanging.withMetrics(Map.of("auc", 0.1)));
      for (int step = 5; step <= 8; step++) {
        unused = run.saveInBackground(step, state(step).withMetrics(Map.of("auc", auc(step))));
      }
      mount.release();
    }
    assertThat(steps(backend)).containsExactly(5L, 8L);
  }

  @Test
  void aFileThatCannotBeOpenedForAWhileIsAnOutage() throws IOException {
    AtomicInteger tries = new AtomicInteger();
    try (Run run = tolerant().build()) {
      run.save(
          1,
          draft -> {
            if (tries.incrementAndGet() <= 3) {
              throw new FileNotFoundException("state (Disk quota exceeded)");
            }
            state(1).write(draft);
          });
    }
    assertThat(steps(backend)).containsExactly(1L);
  }

  private interface Script {
    void run(Run run, int rank) throws Exception;
  }

  private void onTwoRanks(UnaryOperator<Run.Builder> settings, Script script) throws Exception {
    Launch launch = new Launch(2, Integer.MAX_VALUE, 0);
    List<Callable<Boolean>> ranks = new ArrayList<>();
    for (int rank : List.of(0, 1)) {
      ranks.add(
          () -> {
            try (Run run =
                settings
                    .apply(job(open(view)))
                    .ranks(Ranks.of(rank, 2))
                    .collective(launch.collective(rank))
                    .build()) {
              script.run(run, rank);
            }
            return true;
          });
    }
    ExecutorService threads = Executors.newCachedThreadPool();
    for (Future<Boolean> rank : threads.invokeAll(ranks)) {
      rank.get();
    }
    threads.shutdown();
  }

  private static Run.Writer part(int rank) {
    return draft -> draft.write("part-" + (char) ('a' + rank), new byte[1]);
  }

  @Test
  void aSaveOfTheChiefsEndsEveryRanksEarlierSave() throws Exception {
    onTwoRanks(
        settings -> settings,
        (run, rank) -> {
          var first =
              run.saveInBackgroundOnAllRanks(
                  1,
                  draft -> {
                    LockSupport.parkNanos(200_000_000);
                    part(rank).write(draft);
                  });
          run.save(2, state(2));
          assertThat(first.toCompletableFuture()).isDone();
        });
  }

  @Test
  void savesOfBothKindsKeepTheirOrder() throws Exception {
    onTwoRanks(
        settings -> settings.tolerateOutages(Duration.ofHours(1)).retain(best(1, "auc", MAX)),
        (run, rank) -> {
          if (rank == 0) {
            view.once(operation -> operation.key().contains("-step1-"), Fault.FAIL);
          }
          var unused = run.saveInBackground(1, state(1).withMetrics(Map.of("auc", 0.9)));
          unused = run.saveInBackgroundOnAllRanks(2, part(rank));
        });
    assertThat(steps(backend)).containsExactly(1L, 2L);
  }

  @Test
  void aRankThatIsBehindWorksOnWhileTheChiefWaitsForRoom() throws Exception {
    CompletableFuture<Boolean> followed = new CompletableFuture<>();
    onTwoRanks(
        settings -> settings.tolerateOutages(Duration.ofHours(1)).retain(best(4, "auc", MAX)),
        (run, rank) -> {
          var first =
              run.saveInBackgroundOnAllRanks(
                  1,
                  draft -> {
                    followed.join();
                    part(rank).write(draft);
                  });
          if (rank == 1) {
            first.thenRun(() -> LockSupport.parkNanos(1_000_000_000));
            followed.complete(true);
          }
          for (int step = 2; step <= 4; step++) {
            var unused =
                run.saveInBackgroundOnAllRanks(
                    step, part(rank).withMetrics(Map.of("auc", (double) step)));
          }
        });
    assertThat(steps(backend)).containsExactly(2L, 3L, 4L);
  }

  @Test
  void theChiefAloneDoesNotWaitForRanksThatHaveStalled() throws Exception {
    CountDownLatch admitted = new CountDownLatch(2);
    onTwoRanks(
        settings -> settings.tolerateOutages(Duration.ofHours(1)),
        (run, rank) -> {
          var unused =
              run.saveInBackgroundOnAllRanks(
                  1,
                  draft -> {
                    while (admitted.getCount() > 0) {
                      LockSupport.parkNanos(1_000_000);
                    }
                    throw new IOException("an outage");
                  });
          unused = run.saveInBackgroundOnAllRanks(2, part(rank));
          admitted.countDown();
          if (rank == 0) {
            save(run, 3);
          }
          run.saveOnAllRanks(4, part(rank));
        });
    assertThat(steps(backend)).containsExactly(3L, 4L);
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
      assertThatThrownBy(job(open(backend)).attempt("old", 1)::build)
          .isInstanceOf(StaleWriterException.class);
      save(newer, 2);
    }
  }
}
