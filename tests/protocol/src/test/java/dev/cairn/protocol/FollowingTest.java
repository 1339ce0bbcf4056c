package dev.cairn.protocol;

import static dev.cairn.RetentionPolicy.Mode.MAX;
import static dev.cairn.RetentionPolicy.last;
import static dev.cairn.protocol.Jobs.job;
import static dev.cairn.protocol.Jobs.open;
import static dev.cairn.protocol.Jobs.save;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.cairn.Checkpoint;
import dev.cairn.CheckpointNotFoundException;
import dev.cairn.Run;
import dev.cairn.RunFollower;
import dev.cairn.RunReader;
import dev.cairn.StorageManager;
import dev.cairn.StoreScope;
import dev.cairn.protocol.Jobs.ManualClock;
import dev.cairn.testkit.Blobs;
import dev.cairn.testkit.FaultyBackend;
import dev.cairn.testkit.FaultyBackend.Fault;
import dev.cairn.testkit.FaultyBackend.Kind;
import dev.cairn.testkit.InMemoryBackend;
import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.FutureTask;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;

/** Readers beside a live run. */
@Timeout(60)
class FollowingTest {
  private final InMemoryBackend backend = new InMemoryBackend();
  private final ManualClock clock = new ManualClock();
  private final StorageManager storage = open(backend, clock);
  private final RunReader reader = Run.reader(storage, "job");

  private static String next(RunFollower follower) throws IOException {
    Optional<Checkpoint> next = follower.poll(Duration.ZERO);
    return next.isPresent() ? Jobs.stateOf(next.get()) : "none";
  }

  @Test
  void aLoopGetsEachCommitOnceAndEndsAfterTheJob() throws Exception {
    Run run = job(storage).build();
    save(run, 1);
    List<String> seen = new ArrayList<>();
    try (RunFollower follower = reader.follow().untilIdle(Duration.ZERO)) {
      FutureTask<Void> job =
          new FutureTask<>(
              () -> {
                try (run) {
                  run.save(2, draft -> draft.write("state", new byte[1]).markDiverged());
                  Thread.sleep(100);
                  save(run, 3);
                }
                return null;
              });
      new Thread(job).start();
      for (Checkpoint checkpoint : follower) {
        seen.add(Jobs.stateOf(checkpoint));
      }
      job.get();
    }
    assertThat(seen).containsExactly("step 1", "step 3");
    assertThat(Blobs.keys(backend, "_leases/")).isEmpty();
  }

  @Test
  void eachNewBestComesOnceEvenIfItsMetricIsLate() throws IOException {
    try (Run run = job(storage).build();
        RunFollower follower = reader.followBest("acc", MAX)) {
      List<String> ids = List.of(save(run, 1), save(run, 2), save(run, 3), save(run, 4));
      assertThat(next(follower)).isEqualTo("none");
      storage.addMetric(ids.get(0), "acc", 0.1);
      storage.addMetric(ids.get(2), "acc", 0.5);
      assertThat(List.of(next(follower), next(follower))).containsExactly("step 3", "none");
      storage.addMetric(ids.get(3), "acc", 0.5);
      storage.delete(ids.get(2));
      assertThat(next(follower)).isEqualTo("none");
      storage.addMetric(ids.get(1), "acc", 0.6);
      assertThat(next(follower)).isEqualTo("step 2");
    }
  }

  @Test
  void aReaderThatHasDiedHoldsItsCheckpointForFiveMinutes() throws IOException {
    try (Run run = job(storage).retain(last(1)).build()) {
      save(run, 1);
      FaultyBackend dying =
          FaultyBackend.over(backend)
              .once(each -> each.key().endsWith("/files/state"), Fault.CRASH);
      assertThatThrownBy(() -> Run.reader(open(dying, clock), "job").latest(Jobs::stateOf))
          .isInstanceOf(IOException.class);
      clock.advance(Duration.ofMinutes(4));
      save(run, 2);
      assertThat(Jobs.steps(backend)).containsExactly(1L, 2L);
      clock.advance(Duration.ofMinutes(1));
      save(run, 3);
      assertThat(Jobs.steps(backend)).containsExactly(3L);
      assertThat(Blobs.keys(backend, "_leases/")).isEmpty();
    }
  }

  @Test
  @Tag("torture")
  @Timeout(180)
  void aReaderThatIsAliveRenewsItsLeaseAfterAMinute() throws Exception {
    try (Run run = job(storage).retain(last(1)).build();
        RunFollower follower = reader.follow()) {
      save(run, 1);
      assertThat(next(follower)).isEqualTo("step 1");
      clock.advance(Duration.ofMinutes(4));
      Jobs.until(() -> Blobs.keys(backend, "_leases/").size() == 2);
      clock.advance(Duration.ofMinutes(4));
      save(run, 2);
      assertThat(Jobs.steps(backend)).containsExactly(1L, 2L);
      assertThat(reader.isLive()).isTrue();
    }
    assertThat(Blobs.keys(backend, "_leases/")).isEmpty();
  }

  @Test
  void aFollowerThatMayNotWriteStillReads() throws IOException {
    StorageManager readOnly =
        open(
            FaultyBackend.over(backend)
                .always(
                    each -> each.kind() == Kind.CREATE || each.kind() == Kind.DELETE,
                    Fault.REFUSE));
    try (Run run = job(storage).retain(last(1)).build();
        RunFollower follower = Run.reader(readOnly, "job").follow()) {
      for (int step = 1; step <= 2; step++) {
        save(run, step);
        assertThat(next(follower)).isEqualTo("step " + step);
      }
    }
  }

  @Test
  void aRestoreAndACopyHoldTheirSource(@TempDir Path directory) throws IOException {
    try (Run run = job(storage).retain(last(1)).build()) {
      for (Run.Loader<?> reading :
          List.<Run.Loader<?>>of(
              checkpoint -> open(new InMemoryBackend()).copy(checkpoint),
              checkpoint -> {
                checkpoint.restoreTo(directory);
                return directory;
              })) {
        String id = save(run, 1);
        FaultyBackend view =
            FaultyBackend.over(backend)
                .before(each -> each.key().endsWith("/files/state"), () -> save(run, 2));
        reading.load(open(view, clock).checkpoint(id));
        assertThat(Jobs.steps(backend)).containsExactly(1L, 2L);
      }
    }
  }

  @Test
  void aPlanThatIncludesNamedCheckpointsSparesOneThatIsBeingRead() throws IOException {
    for (String id : List.of("a", "b")) {
      try (StoreScope scope = storage.storePath(id)) {
        scope.write("state", id.getBytes(UTF_8)).commit();
      }
    }
    assertThat(
            storage.<List<String>>read(
                "a", checkpoint -> storage.plan(last(1).includingNamed()).apply()))
        .isEmpty();
  }

  @Test
  void aLongRunCostsAFollowerFewRequests() throws IOException {
    try (Run run = job(storage).build()) {
      for (int step = 1; step <= 60; step++) {
        save(run, step);
      }
    }
    FaultyBackend view = FaultyBackend.over(backend);
    RunReader watched = Run.reader(open(view, clock), "job");
    try (RunFollower all = watched.follow().untilIdle(Duration.ZERO);
        RunFollower best = watched.followBest("acc", MAX)) {
      all.forEach(checkpoint -> {});
      assertThat(view.history()).filteredOn(each -> each.key().isEmpty()).hasSizeLessThan(10);
      assertThat(next(best)).isEqualTo("none");
      int before = view.history().size();
      assertThat(next(best)).isEqualTo("none");
      assertThat(view.history().size() - before).isLessThan(30);
    }
  }

  @Test
  void aMistypedRunNamesThoseThatExist() throws IOException {
    job(storage).build().close();
    try (RunFollower follower = Run.reader(storage, "jbo").follow().untilIdle(Duration.ZERO)) {
      assertThatThrownBy(() -> follower.poll(Duration.ZERO))
          .isInstanceOf(CheckpointNotFoundException.class)
          .hasMessageContaining("Its runs: job");
    }
  }
}
