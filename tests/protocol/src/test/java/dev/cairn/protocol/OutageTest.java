package dev.cairn.protocol;

import static dev.cairn.RetentionPolicy.Mode.MAX;
import static dev.cairn.RetentionPolicy.best;
import static dev.cairn.RetentionPolicy.last;
import static dev.cairn.protocol.Jobs.job;
import static dev.cairn.protocol.Jobs.open;
import static dev.cairn.protocol.Jobs.save;
import static dev.cairn.protocol.Jobs.state;
import static dev.cairn.protocol.Jobs.steps;
import static dev.cairn.protocol.Jobs.until;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.cairn.Collective;
import dev.cairn.Preemption;
import dev.cairn.Ranks;
import dev.cairn.Run;
import dev.cairn.SaveResult;
import dev.cairn.StaleWriterException;
import dev.cairn.testkit.FaultyBackend;
import dev.cairn.testkit.FaultyBackend.Fault;
import dev.cairn.testkit.FaultyBackend.Kind;
import dev.cairn.testkit.InMemoryBackend;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.Exchanger;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;

@Timeout(value = 50, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
class OutageTest {
  private static final Duration HOUR = Duration.ofHours(1);

  private final InMemoryBackend backend = new InMemoryBackend();
  private final FaultyBackend view = FaultyBackend.over(backend);
  private final Jobs.ManualClock clock = new Jobs.ManualClock();
  private final Jobs.Diary diary = new Jobs.Diary();
  private final ExecutorService threads = Executors.newCachedThreadPool();

  @AfterEach
  void end() {
    view.release();
    threads.shutdownNow();
  }

  private Run tolerant(Duration age) throws IOException {
    return job(open(view, clock)).retain(last(2)).listener(diary).tolerateOutages(age).build();
  }

  @ParameterizedTest
  @EnumSource(names = {"FAIL", "REFUSE", "LOSE_REPLY", "STALL"})
  void savesDoNotWaitAndTheNewestIsCommittedWhenTheStoreIsBack(Fault fault) throws Exception {
    try (Run run = tolerant(HOUR)) {
      save(run, 1);
      view.always(operation -> true, fault);
      List<CompletionStage<SaveResult>> results = new ArrayList<>();
      for (int step = 2; step <= 5; step++) {
        results.add(run.saveInBackground(step, state(step)));
      }
      assertThat(results.get(2).toCompletableFuture().get().skipped()).isTrue();
      until(() -> fault == Fault.STALL || diary.has("failed"));
      assertThat(steps(backend)).containsExactly(1L);

      view.heal();
      view.release();
      assertThat(results.get(3).toCompletableFuture().get().skipped()).isFalse();
    }
    assertThat(steps(backend)).hasSize(2).endsWith(5L);
    assertThat(backend.names("")).hasSize(3);
  }

  @Test
  void withoutToleranceTheNextSaveThrows() throws Exception {
    try (Run run = job(open(view)).build()) {
      view.once(operation -> operation.kind() == Kind.WRITE, Fault.FAIL);
      var unused = run.saveInBackground(1, state(1));
      assertThatThrownBy(() -> run.saveInBackground(2, state(2))).hasMessageContaining("Injected");
    }
  }

  @Test
  void pastTheAgeTheFailureIsThrown() throws Exception {
    try (Run run = tolerant(HOUR)) {
      view.always(operation -> true, Fault.FAIL);
      var result = run.saveInBackground(1, state(1)).toCompletableFuture();
      until(() -> diary.has("failed"));
      assertThat(result).isNotDone();
      clock.advance(HOUR);
      until(result::isDone);
      assertThatThrownBy(() -> run.saveInBackground(2, state(2))).hasMessageContaining("Injected");
    }
  }

  @Test
  void aRequestThatIsLostOnAStoreThatIsWellIsMadeAgain() throws Exception {
    try (Run run = tolerant(Duration.ofSeconds(4))) {
      view.once(operation -> operation.kind() == Kind.FINISH, Fault.STALL);
      assertThat(run.saveInBackground(1, state(1)).toCompletableFuture().get().delayed()).isTrue();
    }
    assertThat(steps(backend)).containsExactly(1L);
  }

  @Test
  void noticeEndsAShardedSaveThatTheChiefCouldNotBegin() throws Exception {
    try (Preemption preemption = Preemption.on(Set.of())) {
      view.always(
          operation -> operation.kind() == Kind.CREATE && operation.key().contains("step1"),
          Fault.REFUSE);
      launch(
          true,
          (run, rank) -> {
            run.heed(preemption);
            var unused = run.saveInBackgroundOnAllRanks(1, shard(rank));
            run.gatherOnAllRanks(new byte[0]);
            preemption.request("test");
            run.saveOnAllRanks(2, shard(rank));
          });
    }
    assertThat(steps(backend)).containsExactly(2L);
  }

  @Test
  void aSaveThatHangsEndsAtItsDeadlineAndCommitsNothingLater() throws Exception {
    try (Run run = job(open(view)).tolerateOutages(Duration.ofMillis(300)).build()) {
      view.always(operation -> operation.kind() == Kind.FINISH, Fault.STALL);
      assertThatThrownBy(() -> save(run, 1)).hasMessageContaining("has not answered");
      view.release();
      until(() -> backend.openHandles() == 0);
      assertThat(steps(backend)).isEmpty();
      String id = save(run, 2);
      assertThat(backend.names("")).containsExactlyInAnyOrder("_writers", id);
    }
  }

  @Test
  void aLastSaveKeepsTryingHoweverOldTheLastCommitIs() throws Exception {
    try (Run run = tolerant(HOUR)) {
      clock.advance(HOUR.multipliedBy(2));
      view.always(operation -> diary.lines.size() < 3, Fault.FAIL);
      SaveResult result = run.save(1, state(1));
      assertThat(result.delayed()).isTrue();
      assertThat(diary.lines).containsExactly("failed", "failed", "failed", "saved 1");
    }
  }

  @Test
  void noticeDropsAHangingPeriodicSaveForTheOneThatMatters() throws Exception {
    try (Preemption preemption = Preemption.on(Set.of());
        Run run = tolerant(HOUR)) {
      run.heed(preemption);
      view.always(
          operation -> operation.kind() == Kind.WRITE && operation.key().contains("step1"),
          Fault.STALL);
      var unused = run.saveInBackground(1, state(1));
      view.awaitStall();
      CompletionStage<SaveResult> periodic = run.saveInBackground(1, state(1));
      preemption.request("test");
      save(run, 2);
      assertThat(periodic.toCompletableFuture().get().skipped()).isTrue();
    }
    assertThat(steps(backend)).containsExactly(2L);
  }

  @ParameterizedTest
  @EnumSource(names = {"FAIL", "STALL"})
  void aPreemptionSaveGivesUpAfterTheGrace(Fault fault) throws Exception {
    try (Preemption preemption = Preemption.on(Set.of()).grace(Duration.ofMillis(300));
        Run run = tolerant(HOUR)) {
      run.heed(preemption);
      view.always(operation -> true, fault);
      preemption.request("test");
      assertThatThrownBy(() -> save(run, 1))
          .hasMessageFindingMatch("Injected failure|has not answered");
    }
  }

  @Test
  void aTriedSaveIsSkippedAndCloseSaysSoUnlessALaterOneGotThrough() throws Exception {
    Run run = tolerant(HOUR);
    view.once(operation -> operation.kind() == Kind.WRITE, Fault.REFUSE);
    assertThat(run.trySave(1, state(1)).skipped()).isTrue();
    assertThat(run.trySave(2, state(2)).skipped()).isFalse();
    run.close();

    Run next = tolerant(HOUR);
    view.once(operation -> operation.kind() == Kind.WRITE, Fault.REFUSE);
    assertThat(next.trySave(3, state(3)).skipped()).isTrue();
    assertThatThrownBy(next::close).hasMessageContaining("Injected refusal");
  }

  @Test
  void aStaleWriterAndABugInTheWriterAreNeverTolerated() throws Exception {
    try (Run run = tolerant(HOUR)) {
      assertThatThrownBy(() -> run.save(1, draft -> draft.write("../up", new byte[1])))
          .isInstanceOf(IllegalArgumentException.class);
      job(open(backend)).build().close();
      assertThatThrownBy(() -> save(run, 1)).isInstanceOf(StaleWriterException.class);
    }
  }

  @Test
  void theBestIsJudgedWithoutTheStoreAndAgainstWhatIsStillOnItsWay() throws Exception {
    try (Run run = job(open(backend)).build()) {
      run.save(1, draft -> draft.write("state", new byte[1]).metric("acc", 0.5));
    }
    try (Run run = job(open(view)).retain(best(1, "acc", MAX)).tolerateOutages(HOUR).build()) {
      view.always(operation -> true, Fault.FAIL);
      assertThat(run.isNewBest(Map.of("acc", 0.4))).isFalse();
      assertThat(run.isNewBest(Map.of("acc", 0.9))).isTrue();
      var unused = run.saveInBackground(2, state(2).withMetrics(Map.of("acc", 0.9)));
      assertThat(run.isNewBest(Map.of("acc", 0.7))).isFalse();
      view.heal();
    }
  }

  private interface RankBody {
    void run(Run run, int rank) throws Exception;
  }

  private void launch(boolean ownCollective, RankBody body) throws Exception {
    Exchanger<byte[]> exchanger = new Exchanger<>();
    List<Callable<Boolean>> ranks = new ArrayList<>();
    for (int rank : List.of(0, 1)) {
      Run.Builder builder = job(open(view)).ranks(Ranks.of(rank, 2)).tolerateOutages(HOUR);
      Collective pair =
          value -> {
            try {
              byte[] other = exchanger.exchange(value);
              return rank == 0 ? List.of(value, other) : List.of(other, value);
            } catch (InterruptedException e) {
              throw new InterruptedIOException();
            }
          };
      ranks.add(
          () -> {
            try (Run run = (ownCollective ? builder.collective(pair) : builder).build()) {
              body.run(run, rank);
            }
            return true;
          });
    }
    for (Future<Boolean> rank : threads.invokeAll(ranks)) {
      rank.get();
    }
  }

  private static Run.Writer shard(int rank) {
    return draft -> draft.write("shard-" + rank, new byte[1]);
  }

  @Test
  void ranksWithACollectiveOfTheirOwnTrainOnThroughAnOutage() throws Exception {
    launch(
        true,
        (run, rank) -> {
          run.gatherOnAllRanks(new byte[0]);
          view.always(operation -> true, Fault.FAIL);
          CompletionStage<SaveResult> first = run.saveInBackgroundOnAllRanks(1, shard(rank));
          CompletionStage<SaveResult> second = run.saveInBackgroundOnAllRanks(2, shard(rank));
          var unused = run.saveInBackgroundOnAllRanks(3, shard(rank));
          assertThat(second.toCompletableFuture().get().skipped()).isTrue();
          run.gatherOnAllRanks(new byte[0]);
          view.heal();
          assertThat(first.toCompletableFuture().get().skipped()).isFalse();
        });
    assertThat(steps(backend)).containsExactly(1L, 3L);
  }

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void ranksTryALastSaveAgainTogether(boolean ownCollective) throws Exception {
    AtomicInteger failing = new AtomicInteger();
    view.always(operation -> failing.getAndDecrement() > 0, Fault.FAIL);
    view.once(
        operation ->
            operation.key().endsWith("shard-1") && failing.addAndGet(12 - failing.get()) > 0,
        Fault.REFUSE);
    launch(
        ownCollective,
        (run, rank) -> assertThat(run.saveOnAllRanks(1, shard(rank)).delayed()).isTrue());
    assertThat(open(backend).list())
        .singleElement()
        .extracting(saved -> saved.resources().size())
        .isEqualTo(2);
    assertThat(backend.names("")).hasSize(2);
  }
}
