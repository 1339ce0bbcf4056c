package dev.cairn.release;

import static dev.cairn.RetentionPolicy.Mode.MAX;
import static dev.cairn.RetentionPolicy.best;
import static dev.cairn.RetentionPolicy.last;
import static dev.cairn.release.Fixtures.text;
import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.stream.Collectors.joining;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.cairn.CheckpointPinnedException;
import dev.cairn.Ranks;
import dev.cairn.RestoreScope;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.internal.task.Workers;
import dev.cairn.tensors.Tensors;
import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** What a release stored opens whole, and work goes on in it. */
class ReleasedStoresTest {
  @TempDir Path copy;

  private StorageManager open(String fixture) throws IOException {
    return Fixtures.open(fixture, copy);
  }

  private static String describe(List<StorageMetadata> checkpoints) {
    return checkpoints.stream()
        .map(
            each ->
                each.step().orElseThrow()
                    + (each.metrics().isEmpty() ? "" : new TreeMap<>(each.metrics()).toString())
                    + (each.pinned() ? " pinned" : ""))
        .collect(joining(", "));
  }

  private static String save(Run run, long step) throws IOException {
    return run.save(step, draft -> draft.write("state", ("step " + step).getBytes(UTF_8)))
        .metadata()
        .orElseThrow()
        .storageId();
  }

  @ParameterizedTest
  @ValueSource(strings = {"0.1.0/plain", "0.1.0/copy", "0.2.0/plain", "0.2.0/copy"})
  void aCheckpointKeepsItsFilesItsPinAndItsLateMetric(String fixture) throws IOException {
    try (StorageManager storage = open(fixture);
        RestoreScope scope = storage.restorePath("held")) {
      assertThat(describe(List.of(scope.metadata()))).isEqualTo("1{late=0.5, loss=NaN} pinned");
      assertThat(scope.metadata().labels()).isEqualTo(Map.of("by", "me"));
      assertThat(scope.path().resolve("sub/a b.txt")).hasContent("text");
      assertThat(scope.path().resolve("empty")).isEmptyDirectory();
      assertThatThrownBy(() -> storage.delete("held"))
          .isInstanceOf(CheckpointPinnedException.class);
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"0.1.0/plain", "0.2.0/plain"})
  void aPinThatWasLiftedStaysLifted(String fixture) throws IOException {
    try (StorageManager storage = open(fixture)) {
      assertThat(describe(storage.list())).isEqualTo("1{late=0.5, loss=NaN} pinned, 2");
      assertThat(storage.delete("released")).isTrue();
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"0.1.0/run", "0.2.0/run"})
  void aRunGoesOnAndKeepsThePinnedAndTheBest(String fixture) throws IOException {
    try (StorageManager storage = open(fixture)) {
      assertThat(describe(storage.list())).isEqualTo("1 pinned, 2{bleu=0.9}, 4, 5");
      try (Run run =
          Run.builder(storage, "job").retain(last(2).plus(best(1, "bleu", MAX))).build()) {
        assertThat(run.resume(found -> text(found, "state"))).contains("step 5");
        assertThat(save(run, 6)).startsWith("job-e000006-000006-");
      }
      assertThat(describe(storage.list())).isEqualTo("1 pinned, 2{bleu=0.9}, 5, 6");
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"0.1.0/sharded", "0.2.0/sharded"})
  void twoRanksResumeAndSaveBesideTheOldLaunchsMessages(String fixture) throws IOException {
    try (StorageManager storage = open(fixture);
        Workers threads = new Workers(2)) {
      threads.forEach(
          List.of(0, 1),
          rank -> {
            String shard = "shard-" + rank;
            try (Run run = Run.builder(storage, "job").ranks(Ranks.of(rank, 2)).build()) {
              assertThat(run.resumeOnAllRanks(found -> text(found, shard))).contains(shard);
              run.saveOnAllRanks(2, draft -> draft.write(shard, shard.getBytes(UTF_8)));
            }
          });
      assertThat(describe(storage.list())).isEqualTo("1, 2");
    }
  }

  @Test
  void anAliasASlimCheckpointAndAMeasurementKeepTheirMeanings() throws IOException {
    try (StorageManager storage = open("0.3.0/team")) {
      storage.plan(last(1).plus(best(1, "bleu", MAX).withoutOptimizer())).apply();
      assertThat(describe(storage.list())).isEqualTo("1{bleu=0.9}, 3{bleu=0.3}, 5{bleu=0.2}");
      assertThat(storage.list())
          .extracting(StorageMetadata::partial)
          .containsExactly(true, false, false);
      assertThat(storage.<String>read("@production", found -> text(found, "state")))
          .isEqualTo("step 3");
      assertThat(storage.aliasHistory("production")).hasSize(2);
      assertThat(Run.reader(storage, "job").measurements())
          .extracting(each -> each.step())
          .containsExactly(1L, 2L, 3L, 4L, 5L);
    }
  }

  @Test
  void historyHasWhatRetentionDeleted() throws IOException {
    try (StorageManager storage = open("0.2.0/run")) {
      assertThat(describe(Run.reader(storage, "job").history()))
          .isEqualTo("1 pinned, 2{bleu=0.9}, 3, 4, 5");
      assertThat(Run.reader(storage, "job").starts()).isEqualTo(5);
    }
  }

  @Test
  void aRollbackAForkAndAMarkOfDivergenceStillHold() throws IOException {
    try (StorageManager storage = open("0.2.0/branches")) {
      assertThat(storage.runs()).containsExactlyInAnyOrder("job", "fork", "diverged");
      assertThat(Run.reader(storage, "diverged").list())
          .extracting(StorageMetadata::diverged)
          .containsExactly(false, true);
      for (Map.Entry<String, String> state : Map.of("job", "step 4", "fork", "step 3").entrySet()) {
        try (Run run = Run.builder(storage, state.getKey()).build()) {
          assertThat(run.resume(found -> text(found, "state"))).contains(state.getValue());
        }
      }
    }
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void aMirroredRunGoesOnWithOrWithoutItsFirstStore(boolean lost) throws IOException {
    try (StorageManager first =
            lost ? StorageManager.open(copy.resolve("new").toString()) : open("0.2.0/scratch");
        StorageManager mirror = open("0.2.0/mirror")) {
      try (Run run = Run.builder(first, "job").retain(last(1)).mirror(mirror, last(2)).build()) {
        assertThat(run.resume(found -> text(found, "state"))).contains("step 3");
        save(run, 4);
      }
      assertThat(describe(first.list())).isEqualTo("4");
      assertThat(describe(mirror.list())).isEqualTo("3, 4");
    }
  }

  @Test
  void aReusedFileIsReadAndReusedAgain() throws IOException {
    try (StorageManager storage = open("0.2.0/reused");
        Run run = Run.builder(storage, "job").retain(last(1)).build()) {
      String from = run.resume(found -> found.metadata().storageId()).orElseThrow();
      run.save(5, draft -> draft.reuse(from, "base"));
      assertThat(Run.reader(storage, "job").latest(found -> text(found, "base")))
          .contains("frozen ".repeat(1500));
      assertThat(describe(storage.list())).isEqualTo("5");
    }
  }

  @Test
  void slicesASlimmedCopyAndAnAverageHaveTheirValues() throws IOException {
    try (StorageManager storage = open("0.2.0/slices")) {
      try (Run run = Run.builder(storage, "job").build()) {
        assertThat(run.resume(found -> table(Tensors.of(found))).orElseThrow())
            .containsExactly(0, 2, 4, 6, 8, 10, 12, 14);
      }
      assertThat(
              Run.reader(storage, "job")
                  .latest(found -> table(Tensors.of(found, "optimizer")))
                  .orElseThrow())
          .containsExactly(-1, -2, -3, -4, -5, -6, -7, -8);
      assertThat(Tensors.families(storage.checkpoint("slim"))).containsExactly("model");
      assertThat(table(Tensors.of(storage.checkpoint("slim"))))
          .containsExactly(0, 1, 2, 3, 4, 5, 6, 7);
      assertThat(table(Tensors.of(storage.checkpoint("soup"))))
          .containsExactly(0, 1.5f, 3, 4.5f, 6, 7.5f, 9, 10.5f);
      for (String id : List.of("slim", "soup")) {
        assertThat(storage.checkpoint(id).metadata().partial()).isTrue();
      }
    }
  }

  private static float[] table(Tensors tensors) throws IOException {
    float[] values = new float[8];
    tensors.read("table", tensors.get("table").whole(), "F32").buffer().asFloatBuffer().get(values);
    return values;
  }
}
