package dev.cairn.protocol;

import static dev.cairn.RetentionPolicy.Mode.MIN;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.testkit.Blobs;
import dev.cairn.testkit.FaultyBackend;
import dev.cairn.testkit.FaultyBackend.Fault;
import dev.cairn.testkit.FaultyBackend.Kind;
import dev.cairn.testkit.InMemoryBackend;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

/** What a restart and a listing cost when a run has kept many checkpoints. */
@Timeout(60)
class LongSeriesTest {
  private static final int KEPT = 300;
  private static final RetentionPolicy ALL_AND_BEST =
      RetentionPolicy.keepAll().plus(RetentionPolicy.best(1, "loss", MIN));

  private final InMemoryBackend backend = new InMemoryBackend();
  private final StorageManager truth = Jobs.open(backend);
  private final List<String> ids = new ArrayList<>();

  @BeforeEach
  void fill() throws IOException {
    try (Run run = Jobs.job(truth).build()) {
      for (int step = 0; step < KEPT; step++) {
        double loss = 1 + Math.abs(step - 10);
        ids.add(
            run.save(step, draft -> draft.write("state", new byte[1]).metric("loss", loss))
                .metadata()
                .orElseThrow()
                .storageId());
      }
    }
  }

  @Test
  void aRunThatKeepsAllReadsFewOfThemAndStillFindsOldDebris() throws IOException {
    String debris = ids.get(5);
    FaultyBackend dying =
        FaultyBackend.over(backend)
            .once(op -> op.kind() == Kind.DELETE && op.key().endsWith("state"), Fault.CRASH);
    assertThatThrownBy(() -> Jobs.open(dying).delete(debris)).isInstanceOf(IOException.class);
    backend.delete(List.of("_writers/job/removing-" + debris));

    FaultyBackend view = FaultyBackend.over(backend);
    try (Run run = Jobs.job(Jobs.open(view)).build()) {
      run.resume(Jobs::stateOf);
      Jobs.save(run, KEPT);
      assertThat(view.history()).hasSizeLessThan(100);
      assertThat(backend.names("")).contains(debris);
      for (int step = 1; step <= 20; step++) {
        Jobs.save(run, KEPT + step);
      }
    }
    assertThat(backend.names("")).doesNotContain(debris);
  }

  @Test
  void aBestOfPolicyReadsEachOnceAndNotOnTheCallersThread() throws IOException {
    truth.addMetric(ids.get(3), "other", 1);
    Blobs.put(backend, ids.get(10) + "/notes/damaged", "{}".getBytes(UTF_8));
    Thread caller = Thread.currentThread();
    AtomicInteger own = new AtomicInteger();
    FaultyBackend view =
        FaultyBackend.over(backend)
            .always(
                op -> Thread.currentThread() == caller && own.incrementAndGet() < 0, Fault.FAIL);
    try (Run run = Jobs.job(Jobs.open(view)).retain(ALL_AND_BEST).build()) {
      run.resume(Jobs::stateOf);
      assertThat(run.isNewBest(Map.of("loss", 2.0))).isFalse();
      assertThat(run.isNewBest(Map.of("loss", 1.5))).isTrue();
      Jobs.save(run, KEPT);
    }
    assertThat(own).hasValueLessThan(50);
    assertThat(view.history()).hasSizeLessThan(KEPT + 50);
  }

  @Test
  void aListingReadsEachOnceAndMissesNoNote() throws IOException {
    truth.pin(ids.get(1));
    truth.addMetric(ids.get(2), "bleu", 0.5);
    backend.delete(List.of(ids.get(3) + "/files/state", ids.get(4) + "/manifest.json"));
    FaultyBackend view = FaultyBackend.over(backend);

    List<StorageMetadata> listed = Jobs.open(view).list();

    assertThat(listed).hasSize(KEPT - 2);
    assertThat(listed).filteredOn(StorageMetadata::pinned).containsExactly(listed.get(1));
    assertThat(listed.get(2).metrics()).containsEntry("bleu", 0.5);
    assertThat(view.history()).hasSizeLessThan(KEPT + 20);
  }
}
