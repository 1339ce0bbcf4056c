package dev.cairn.protocol;

import static dev.cairn.RetentionPolicy.Mode.MIN;
import static dev.cairn.RetentionPolicy.last;
import static dev.cairn.protocol.Jobs.job;
import static dev.cairn.protocol.Jobs.open;
import static dev.cairn.protocol.Jobs.save;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import dev.cairn.CheckpointPinnedException;
import dev.cairn.Run;
import dev.cairn.RunReader;
import dev.cairn.StaleWriterException;
import dev.cairn.StorageManager;
import dev.cairn.testkit.FaultyBackend;
import dev.cairn.testkit.FaultyBackend.Fault;
import dev.cairn.testkit.InMemoryBackend;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;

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
      catchThrowable(() -> open(dying).deleteRun("job", false));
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
