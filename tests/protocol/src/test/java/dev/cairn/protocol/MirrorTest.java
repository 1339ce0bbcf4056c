package dev.cairn.protocol;

import static dev.cairn.RetentionPolicy.Mode.MAX;
import static dev.cairn.RetentionPolicy.best;
import static dev.cairn.RetentionPolicy.keepAll;
import static dev.cairn.RetentionPolicy.last;
import static dev.cairn.protocol.Jobs.job;
import static dev.cairn.protocol.Jobs.open;
import static dev.cairn.protocol.Jobs.save;
import static dev.cairn.protocol.Jobs.steps;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.cairn.Collective;
import dev.cairn.Preemption;
import dev.cairn.Ranks;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StaleWriterException;
import dev.cairn.spi.Backend;
import dev.cairn.testkit.Blobs;
import dev.cairn.testkit.FaultyBackend;
import dev.cairn.testkit.FaultyBackend.Fault;
import dev.cairn.testkit.FaultyBackend.Kind;
import dev.cairn.testkit.InMemoryBackend;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.Exchanger;
import java.util.concurrent.FutureTask;
import java.util.concurrent.atomic.AtomicBoolean;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

@Timeout(value = 50, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
class MirrorTest {
  private final InMemoryBackend first = new InMemoryBackend();
  private final InMemoryBackend second = new InMemoryBackend();
  private final FaultyBackend mirror = FaultyBackend.over(second);
  private final Jobs.ManualClock clock = new Jobs.ManualClock();
  private final Jobs.Diary diary = new Jobs.Diary();

  private Run.Builder mirrored(Backend store, RetentionPolicy kept) {
    return job(open(store, clock)).listener(diary).mirror(open(mirror, clock), kept);
  }

  private Optional<String> resumedOn(Backend store) throws IOException {
    try (Run run = mirrored(store, keepAll()).build()) {
      return run.resume(Jobs::stateOf);
    }
  }

  private List<String> saveSteps(Backend store, long... steps) throws IOException {
    List<String> ids = new ArrayList<>();
    try (Run run = mirrored(store, keepAll()).build()) {
      for (long step : steps) {
        ids.add(save(run, step));
      }
    }
    return ids;
  }

  @Test
  void eachStoreHasItsOwnPolicyAndTheJobOutlivesTheFirst() throws IOException {
    try (Run run = mirrored(first, last(3)).retain(last(1)).build()) {
      for (int step = 1; step <= 5; step++) {
        save(run, step);
        run.awaitMirror();
      }
    }
    assertThat(steps(first)).containsExactly(5L);
    assertThat(steps(second)).containsExactly(3L, 4L, 5L);
    assertThat(open(second).list()).containsAll(open(first).list());
    assertThat(resumedOn(new InMemoryBackend())).contains("step 5");
  }

  @Test
  void aMirrorThatHangsHoldsNothingUpAndThenGetsTheNewestFirst() throws Exception {
    try (Run run = mirrored(first, keepAll()).retain(last(2)).build()) {
      mirror.once(operation -> operation.kind() == Kind.WRITE, Fault.STALL);
      save(run, 1);
      mirror.awaitStall();
      clock.advance(Duration.ofMinutes(3));
      for (int step = 2; step <= 4; step++) {
        save(run, step);
      }
      assertThat(diary.lag).isGreaterThan(Duration.ofMinutes(3));
      assertThat(steps(first)).as("what is being copied is spared").containsExactly(1L, 3L, 4L);
      mirror.release();
    }
    assertThat(
            mirror.history().stream()
                .filter(operation -> operation.kind() == Kind.WRITE)
                .map(operation -> operation.key().replaceFirst(".*(step[0-9]).*", "$1")))
        .containsExactly("step1", "step4", "step3");
    assertThat(diary.lag).isZero();
  }

  @Test
  void closeThrowsIfTheMirrorIsStillBehindAtTheDeadlineAndTheNextStartCatchesUp() throws Exception {
    Run run =
        job(open(first))
            .listener(diary)
            .mirror(open(mirror), keepAll())
            .tolerateOutages(Duration.ofMillis(300))
            .build();
    mirror.always(operation -> operation.kind() == Kind.FINISH, Fault.FAIL);
    save(run, 1);
    assertThatThrownBy(run::close).hasMessageContainingAll("The mirror", "lacks");
    assertThat(diary.has("mirror failed")).isTrue();

    mirror.heal();
    assertThat(resumedOn(first)).contains("step 1");
    assertThat(steps(second)).containsExactly(1L);
  }

  @ParameterizedTest
  @EnumSource(names = {"CORRUPT", "STALL"})
  void closeThrowsIfTheFirstStoreCannotDeliverTheNewest(Fault fault) throws Exception {
    FaultyBackend view =
        FaultyBackend.over(first)
            .always(
                operation -> operation.kind() == Kind.READ && operation.key().endsWith("state"),
                fault);
    Run run =
        job(open(view))
            .mirror(open(mirror), keepAll())
            .tolerateOutages(Duration.ofMillis(500))
            .build();
    save(run, 1);
    assertThatThrownBy(run::close).hasMessageContainingAll("The mirror", "lacks");
    view.release();
  }

  @Test
  void afterNoticeTheWaitForTheMirrorEndsWithTheGrace() throws Exception {
    try (Preemption preemption = Preemption.on(Set.of()).grace(Duration.ofMillis(200));
        Run run = mirrored(first, keepAll()).build()) {
      run.heed(preemption);
      mirror.always(operation -> true, Fault.STALL);
      preemption.request("test");
      save(run, 1);
    }
    assertThat(steps(second)).isEmpty();
    mirror.release();
  }

  @Test
  void theNewestWriterWinsFromAnEmptyStoreAndOverAnOutdatedOne() throws Exception {
    try (Run old = mirrored(first, keepAll()).build()) {
      save(old, 1);
      old.awaitMirror();
      saveSteps(new InMemoryBackend(), 2);
      save(old, 900);
      assertThatThrownBy(old::awaitMirror).isInstanceOf(StaleWriterException.class);
      assertThatThrownBy(() -> save(old, 901)).isInstanceOf(StaleWriterException.class);
      assertThatThrownBy(old::close).isInstanceOf(StaleWriterException.class);
    }
    assertThat(steps(second)).containsExactly(1L, 2L);
    assertThat(resumedOn(first)).contains("step 2");
  }

  @Test
  void damageInOneStoreIsMadeGoodByTheOther() throws IOException {
    String id = saveSteps(first, 1, 2).get(1);
    Blobs.flipBit(first, id + "/files/state");
    assertThat(resumedOn(first)).contains("step 2");
    Blobs.flipBit(second, id + "/files/state");
    assertThat(resumedOn(first)).contains("step 1");
  }

  @Test
  void anEmptyFirstStoreNeverStartsOverWhileTheMirrorIsAway() throws IOException {
    saveSteps(first, 1);
    mirror.always(operation -> true, Fault.FAIL);
    InMemoryBackend empty = new InMemoryBackend();
    assertThatThrownBy(() -> resumedOn(empty))
        .hasMessageContainingAll("mirror", "cannot be reached");
    assertThat(Blobs.keys(empty, "")).isEmpty();
  }

  @Test
  void aStartThatCannotSeeTheMirrorGoesOnAndPinsWhatItMissed() throws IOException {
    saveSteps(first, 1);
    saveSteps(new InMemoryBackend(), 900);
    mirror.always(operation -> true, Fault.FAIL);
    try (Run run = mirrored(first, last(1)).build()) {
      assertThat(run.resume(Jobs::stateOf)).contains("step 1");
      save(run, 2);
      mirror.heal();
    }
    assertThat(steps(second)).containsExactly(900L, 2L);
  }

  /** The first store is at step 10. The mirror has come to 9000, and then diverged. */
  private void outdateTheFirstStore() throws IOException {
    saveSteps(first, 10);
    try (Run run = mirrored(new InMemoryBackend(), keepAll()).build()) {
      save(run, 9000);
      run.save(9100, draft -> draft.write("state", new byte[1]).markDiverged());
    }
  }

  @Test
  void oneFailedRequestToTheMirrorChangesNoResumeAndDeletesNothing() throws IOException {
    for (int failing = 0; failing < 30; failing++) {
      first.delete(Blobs.keys(first, ""));
      second.delete(Blobs.keys(second, ""));
      outdateTheFirstStore();
      int number = mirror.history().size() + failing;
      mirror.once(operation -> operation.number() >= number, Fault.FAIL);
      try (Run run = mirrored(first, last(1)).build()) {
        assertThat(run.resume(Jobs::stateOf)).contains("step 9000");
        save(run, 11);
      }
      mirror.heal();
      assertThat(steps(second)).contains(9000L, 11L);
    }
  }

  @Test
  void aMirrorThatWasAwayKeepsItsFurthestFiniteStateBehindADivergedOne() throws IOException {
    outdateTheFirstStore();
    mirror.always(operation -> true, Fault.FAIL);
    try (Run run = mirrored(first, last(1)).build()) {
      assertThat(run.resume(Jobs::stateOf)).contains("step 10");
      save(run, 9001);
      mirror.heal();
    }
    assertThat(steps(second)).containsExactly(9000L, 9001L);
  }

  @Test
  void aMirrorThatRefusesWritesIsStillResumed() throws IOException {
    outdateTheFirstStore();
    for (Backend store : List.of(first, new InMemoryBackend())) {
      mirror.always(
          operation -> operation.kind() != Kind.READ && operation.kind() != Kind.LIST,
          Fault.REFUSE);
      try (Run run = mirrored(store, keepAll()).mustResume(true).build()) {
        assertThat(run.resume(Jobs::stateOf)).contains("step 9000");
        mirror.heal();
      }
    }
  }

  @Test
  void aCommitThatOnlyAnotherRankHasSeenIsMirrored() throws Exception {
    Exchanger<byte[]> link = new Exchanger<>();
    AtomicBoolean landed = new AtomicBoolean();
    FaultyBackend chiefs =
        FaultyBackend.over(first)
            .before(
                operation ->
                    operation.kind() == Kind.CREATE && operation.key().endsWith("manifest.json"),
                () -> landed.set(true))
            .once(operation -> landed.get() && operation.key().contains("/notes/"), Fault.FAIL);
    FutureTask<Boolean> other = new FutureTask<>(() -> saveAsRank(1, first, link));
    new Thread(other).start();
    assertThat(saveAsRank(0, chiefs, link)).isEqualTo(other.get()).isTrue();
    assertThat(steps(second)).contains(7L);
  }

  private boolean saveAsRank(int rank, Backend store, Exchanger<byte[]> link) throws IOException {
    Collective pair =
        own -> {
          try {
            byte[] theirs = link.exchange(own);
            return rank == 0 ? List.of(own, theirs) : List.of(theirs, own);
          } catch (InterruptedException e) {
            throw new InterruptedIOException();
          }
        };
    try (Run run =
        mirrored(store, keepAll())
            .ranks(Ranks.of(rank, 2))
            .collective(pair)
            .tolerateOutages(Duration.ofHours(1))
            .build()) {
      return !run.saveOnAllRanks(7, draft -> draft.write("shard-" + rank, new byte[1])).skipped();
    }
  }

  @Test
  void nothingIsWrittenToAMirrorThatHasLostItsClaim() throws IOException {
    Run run = mirrored(first, keepAll()).build();
    second.delete(Blobs.keys(second, ""));
    save(run, 1);
    assertThatThrownBy(run::awaitMirror).hasMessageContaining("vanished");
    save(run, 2);
    assertThatThrownBy(run::close).hasMessageContaining("vanished");
    assertThat(Blobs.keys(second, "")).isEmpty();
  }

  @Test
  void pinsAndLateMetricsReachTheMirrorBeforeItsPolicyActs() throws IOException {
    try (Run run = mirrored(first, last(2).plus(best(1, "bleu", MAX))).build()) {
      List<String> ids = List.of(save(run, 1), save(run, 2));
      run.awaitMirror();
      open(first).pin(ids.get(0));
      open(first).addMetric(ids.get(1), "bleu", 30);
      for (int step = 3; step <= 5; step++) {
        save(run, step);
      }
    }
    assertThat(steps(second)).containsExactly(1L, 2L, 4L, 5L);
  }

  @Test
  void aRollbackInEitherStoreIsWhatTheNextStartResumes() throws IOException {
    List<String> ids = saveSteps(first, 1, 2, 3);
    open(second, clock).rollback(ids.get(1));
    assertThat(resumedOn(first)).contains("step 2");
    saveSteps(new InMemoryBackend(), 4);
    open(first, clock).rollback(ids.get(0));
    assertThat(resumedOn(first)).contains("step 1");
    assertThat(resumedOn(new InMemoryBackend())).contains("step 1");
  }

  @Test
  void allRanksResumeFromTheMirror() throws Exception {
    saveSteps(first, 1);
    InMemoryBackend empty = new InMemoryBackend();
    FutureTask<Optional<String>> other =
        new FutureTask<>(
            () ->
                mirrored(empty, keepAll())
                    .ranks(Ranks.of(1, 2))
                    .mustResume(true)
                    .build()
                    .resumeOnAllRanks(Jobs::stateOf));
    new Thread(other).start();
    try (Run chief = mirrored(empty, keepAll()).ranks(Ranks.of(0, 2)).mustResume(true).build()) {
      assertThat(chief.resumeOnAllRanks(Jobs::stateOf)).contains("step 1").isEqualTo(other.get());
    }
  }
}
