package dev.cairn.protocol;

import static dev.cairn.RetentionPolicy.Mode.MIN;
import static dev.cairn.RetentionPolicy.last;
import static dev.cairn.protocol.Jobs.job;
import static dev.cairn.protocol.Jobs.open;
import static dev.cairn.protocol.Jobs.save;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.cairn.CheckpointExistsException;
import dev.cairn.CheckpointPinnedException;
import dev.cairn.Run;
import dev.cairn.RunReader;
import dev.cairn.StaleWriterException;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.testkit.FaultyBackend;
import dev.cairn.testkit.FaultyBackend.Fault;
import dev.cairn.testkit.FaultyBackend.Kind;
import dev.cairn.testkit.InMemoryBackend;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** What a run records between its commits, and the deletion of a whole run. */
class RunRecordsTest {
  private final InMemoryBackend backend = new InMemoryBackend();
  private final StorageManager storage = open(backend);
  private final RunReader reader = Run.reader(storage, "job");

  private static List<String> curve(RunReader reader) throws IOException {
    return reader.measurements().stream()
        .map(
            each -> each.step() + "=" + each.metrics().get("loss") + (each.saved() ? " saved" : ""))
        .toList();
  }

  @Test
  void eachMeasurementIsOnTheCurveOnceWhateverFailsAndMovesWithTheRun() throws IOException {
    FaultyBackend view = FaultyBackend.over(backend);
    try (Run run = job(open(view)).retain(last(1)).build()) {
      run.record(1, Map.of("loss", 0.5));
      view.once(each -> each.key().endsWith("manifest.json"), Fault.REFUSE);
      assertThatThrownBy(() -> save(run, 2)).isInstanceOf(IOException.class);
      run.record(3, Map.of("loss", 3.0));
      run.save(3, Jobs.state(3).withMetrics(Map.of("loss", 3.0)));
      run.record(4, Map.of("loss", 9.0));
    }
    try (Run run = job(storage).retain(last(1)).build()) {
      run.record(4, Map.of("loss", 4.0));
      save(run, 5);
      run.record(5, Map.of("loss", 5.0));
    }
    assertThat(curve(reader)).containsExactly("1=0.5", "3=3.0 saved", "4=4.0", "5=5.0");
    assertThat(reader.peak("loss", MIN).orElseThrow().step()).isEqualTo(1);

    StorageManager target = open(new InMemoryBackend());
    target.copy(storage.checkpoint(reader.list().get(0).storageId()));
    target.copyRecords(storage, id -> true);
    assertThat(Run.reader(target, "job").measurements()).isEqualTo(reader.measurements());
    assertThat(Run.reader(target, "job").starts()).isEqualTo(2);
  }

  @Test
  void aMeasurementOutlivesAFailedWriteAndFollowsResumesAndRollbacks() throws IOException {
    FaultyBackend view =
        FaultyBackend.over(backend).once(each -> each.key().contains(".measured-"), Fault.REFUSE);
    try (Run run = job(open(view)).build()) {
      run.record(1, Map.of("loss", 1.0));
      String id = save(run, 2);
      run.record(3, Map.of("loss", 0.0));
      run.resumeFrom(id, Jobs::stateOf);
      run.record(3, Map.of("loss", 3.0));
      save(run, 4);
    }
    for (int start = 0; start < 2; start++) {
      try (Run run = job(storage).build()) {
        run.resume(Jobs::stateOf);
        run.record(4, Map.of("loss", 4.0));
      }
    }
    assertThat(curve(reader)).containsExactly("1=1.0", "3=3.0", "4=4.0");
  }

  private static void train(StorageManager storage, int saves) throws IOException {
    try (Run run = job(storage).retain(last(2)).build()) {
      for (int step = 1; step <= saves; step++) {
        save(run, step);
      }
    }
  }

  private static void copyAll(StorageManager source, InMemoryBackend store) throws IOException {
    StorageManager target = open(store);
    try {
      for (StorageMetadata each : source.list()) {
        target.copy(source.checkpoint(each.storageId()));
      }
    } finally {
      target.copyRecords(source, id -> true);
    }
  }

  @ParameterizedTest
  @ValueSource(
      strings = {"longer", "shorter", "restarted", "deleted and begun again", "gone its own way"})
  void aCopyDoesNotJoinTwoRunsOfOneName(String kind) throws IOException {
    InMemoryBackend there = new InMemoryBackend();
    StorageManager target = open(there);
    train(storage, 5);
    switch (kind) {
      case "longer" -> train(target, 9);
      case "shorter" -> train(target, 2);
      case "restarted" -> {
        train(target, 1);
        train(target, 1);
      }
      case "gone its own way" -> {
        copyAll(storage, there);
        train(target, 1);
        train(storage, 3);
      }
      default -> {
        copyAll(storage, there);
        storage.deleteRun("job", false);
        train(storage, 1);
      }
    }
    List<StorageMetadata> before = Run.reader(target, "job").history();
    assertThatThrownBy(() -> copyAll(storage, there))
        .isInstanceOf(CheckpointExistsException.class)
        .hasMessageContaining("another run named job");
    assertThat(Run.reader(target, "job").history()).isEqualTo(before);
  }

  @Test
  void oneRunGoesBackAndForthAndComesBackAfterItsDeletion() throws IOException {
    InMemoryBackend there = new InMemoryBackend();
    train(storage, 3);
    copyAll(storage, there);
    train(storage, 3);
    copyAll(storage, there);
    train(open(there), 3);
    copyAll(storage, there);
    copyAll(open(there), backend);
    storage.deleteRun("job", false);
    copyAll(open(there), backend);
    assertThat(reader.history()).hasSize(9).isEqualTo(Run.reader(open(there), "job").history());
  }

  @Test
  void aRunIsLiveInItsMirrorToo() throws IOException {
    StorageManager mirror = open(new InMemoryBackend());
    try (Run run = job(storage).mirror(mirror, last(1)).build()) {
      save(run, 1);
      assertThatThrownBy(() -> mirror.deleteRun("job", false)).hasMessageContaining("is live");
    }
    assertThat(mirror.deleteRun("job", false)).hasSize(1);
  }

  @Test
  void aFullStoreMakesRoomToDeleteARun() throws IOException {
    String first;
    try (Run run = job(storage).build()) {
      first = save(run, 1);
      save(run, 2);
    }
    FaultyBackend full =
        FaultyBackend.over(backend)
            .always(
                each -> each.kind() == Kind.CREATE && !backend.children(first + "/").isEmpty(),
                Fault.REFUSE);
    assertThat(open(full).deleteRun("job", false)).hasSize(2);
    assertThat(storage.runs()).isEmpty();
  }

  @Test
  void whatADyingWriterStillRecordsIsNoPartOfTheNextRun() throws IOException {
    FaultyBackend view =
        FaultyBackend.over(backend)
            .before(
                each -> each.key().matches(".*/history/.*-step1-...."),
                () -> storage.deleteRun("job", true));
    try (Run run = job(open(view)).retain(last(1)).build()) {
      save(run, 1);
      save(run, 2);
    }
    assertThat(reader.history()).isEmpty();
    assertThat(reader.latest(Jobs::stateOf)).isEmpty();
  }

  @Test
  void aRunThatIsLivePinnedOrAliasedIsRefusedWhole() throws IOException {
    String id;
    try (Run run = job(storage).build()) {
      save(run, 1);
      id = save(run, 2);
      assertThatThrownBy(() -> storage.deleteRun("job", false)).hasMessageContaining("is live");
      save(run, 3);
    }
    storage.pin(id);
    storage.alias("production", id);
    assertThatThrownBy(() -> storage.deleteRun("job", false))
        .isInstanceOf(CheckpointPinnedException.class)
        .hasMessageContaining(id + " is pinned, and held by the alias production");
    assertThat(Jobs.steps(backend)).hasSize(3);
    assertThat(storage.deleteRun("job", true)).hasSize(3);
    assertThat(storage.aliases()).isEmpty();
  }

  @Test
  void aWriterWhoseRunWasDeletedByForceCannotJoinTheNextOfItsName() throws IOException {
    try (Run old = job(storage).retain(last(1)).build()) {
      save(old, 7);
      storage.deleteRun("job", true);
      try (Run next = job(storage).build()) {
        save(next, 1);
        assertThatThrownBy(() -> save(old, 8)).isInstanceOf(StaleWriterException.class);
      }
    }
    assertThat(reader.history()).extracting(each -> each.step().orElseThrow()).containsExactly(1L);
    assertThat(reader.starts()).isEqualTo(1);
  }

  @Test
  void aKillAtAnyRequestLeavesTheNewestOrNothingAndARepeatFinishes() throws IOException {
    for (long request = 1; ; request++) {
      InMemoryBackend store = new InMemoryBackend();
      StorageManager healthy = open(store);
      try (Run run = job(healthy).retain(last(2)).build()) {
        for (int step = 1; step <= 3; step++) {
          save(run, step);
        }
      }
      FaultyBackend dying = FaultyBackend.over(store).serial().crashAt(request);
      Jobs.untilItCrashes(dying, () -> open(dying).deleteRun("job", false));
      assertThat(Run.reader(healthy, "job").latest(Jobs::stateOf).orElse("step 3"))
          .isEqualTo("step 3");

      healthy.deleteRun("job", false);
      assertThat(healthy.runs()).isEmpty();
      assertThat(Run.reader(healthy, "job").history()).isEmpty();
      assertThat(store.children("")).containsExactly("_writers/");
      if (!dying.hasCrashed()) {
        return;
      }
    }
  }
}
