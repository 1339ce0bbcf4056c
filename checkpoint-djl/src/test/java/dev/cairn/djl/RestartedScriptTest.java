package dev.cairn.djl;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import ai.djl.nn.Block;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import dev.cairn.Checkpoint;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.djl.Job.Recipe;
import dev.cairn.testkit.StorageExtension;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** What a script does to its model at every start, and what the checkpoint says. */
@ExtendWith(StorageExtension.class)
class RestartedScriptTest {
  private static final String BASE = "01Linear_weight";

  private static Block base(Job job) {
    return job.model.getBlock().getChildren().valueAt(0);
  }

  /** Returns whether this start has changed the base. */
  private static boolean trainsBase(StorageManager storage, int epochs, boolean freezes, int thaw)
      throws Exception {
    try (Job job = new Job(Recipe.ADAM);
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints = job.checkpoints(run).build()) {
      Run.reader(storage, "job").latest(found -> Weights.of(found).loadInto(job.model));
      ByteBuffer before = job.weights().get(BASE);
      base(job).freezeParameters(freezes);
      checkpoints.fit(
          epochs,
          job.data,
          null,
          (done, metrics) -> {
            if (done == thaw) {
              base(job).freezeParameters(false);
            }
            return true;
          });
      return !job.weights().get(BASE).equals(before);
    }
  }

  @Test
  void aStartThatFreezesOrThawsTheBaseGetsWhatItAskedFor(StorageManager storage) throws Exception {
    assertThat(trainsBase(storage, 1, false, -1)).isTrue();
    assertThat(trainsBase(storage, 2, true, -1)).isFalse();
    assertThat(trainsBase(storage, 3, true, -1)).isFalse();
    assertThat(trainsBase(storage, 4, false, -1)).isTrue();
  }

  @Test
  void whatAnUnchangedScriptThawedOnTheWayStaysThawed(StorageManager storage) throws Exception {
    assertThat(trainsBase(storage, 1, true, 1)).isFalse();
    assertThat(trainsBase(storage, 2, true, 1)).isTrue();
    assertThat(trainsBase(storage, 3, true, 1)).isTrue();
  }

  @Test
  void aFitThatIsCalledAgainKeepsWhatTheScriptFrozeSinceTheCheckpoint(StorageManager storage)
      throws Exception {
    try (Job job = new Job(Recipe.ADAM);
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints = job.checkpoints(run).build()) {
      checkpoints.fit(1, job.data, null);
      ByteBuffer before = job.weights().get(BASE);
      base(job).freezeParameters(true);
      job.dieAtBatch = 12;
      assertThatThrownBy(() -> checkpoints.fit(2, job.data, null)).isInstanceOf(Job.Death.class);
      checkpoints.fit(2, job.data, null);
      assertThat(job.weights()).containsEntry(BASE, before);
    }
  }

  /** Commits the newest checkpoint again, with only the fields that an earlier version wrote. */
  private static void rewriteAs(int version, StorageManager storage) throws Exception {
    try (Run run = Job.run(storage, "job")) {
      Checkpoint newest =
          storage.checkpoint(run.resume(found -> found.metadata()).orElseThrow().storageId());
      JsonObject record = record(newest);
      assertThat(record.get("format_version").getAsInt()).isEqualTo(3);
      record.addProperty("format_version", version);
      record.remove("data");
      record.getAsJsonObject("details").remove("frozen_at_start");
      record.getAsJsonObject("optimizer").remove("learning_rate");
      run.save(
          newest.metadata().step().orElseThrow(),
          draft -> {
            for (String file : List.of("model.safetensors", "optimizer.safetensors")) {
              draft.write(file, newest.readAllBytes(file));
            }
            draft.write("training.json", record.toString().getBytes(UTF_8));
          });
    }
  }

  private static JsonObject record(Checkpoint checkpoint) throws Exception {
    return JsonParser.parseString(new String(checkpoint.readAllBytes("training.json"), UTF_8))
        .getAsJsonObject();
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void anOlderRecordTellsAThawFromANewFreezeByItsUpdateCounts(
      boolean thawed, StorageManager storage) throws Exception {
    trainsBase(storage, 2, thawed, 1);
    rewriteAs(thawed ? 1 : 2, storage);
    assertThat(trainsBase(storage, 3, true, 1)).isEqualTo(thawed);
  }

  @Test
  void pretrainedWeightsThatWouldReplaceTheResumedOnesAreRefused(
      StorageManager storage, @TempDir Path directory) throws Exception {
    Path pretrained = directory.resolve("pretrained");
    for (int start = 1; start <= 2; start++) {
      try (Job job = new Job(Recipe.ADAM);
          Run run = Job.run(storage, "job");
          DjlCheckpointer checkpoints = job.checkpoints(run).build()) {
        if (start == 1) {
          Exports.toPyTorch(job.model, pretrained);
        }
        checkpoints.resume();
        Weights.of(pretrained).named(Weights::torchName).loadInto(job.model);
        if (start == 2) {
          assertThatThrownBy(() -> checkpoints.fit(2, job.data, null))
              .isInstanceOf(IllegalStateException.class)
              .hasMessageContainingAll(pretrained.toString(), "before the resume", "save()");
          assertThat(Job.steps(storage)).containsExactly(10L);
          checkpoints.save();
        }
        checkpoints.fit(start, job.data, null);
      }
    }
    assertThat(Job.steps(storage)).containsExactly(10L, 10L, 20L);
  }

  @Test
  void weightsMayBeLoadedBeforeTheResumeIntoAFrozenBaseFromTheRunItselfAndAfterFit(
      StorageManager storage, @TempDir Path directory) throws Exception {
    Path pretrained = directory.resolve("pretrained");
    for (int start = 1; start <= 2; start++) {
      try (Job job = new Job(Recipe.ADAM);
          Run run = Job.run(storage, "job");
          DjlCheckpointer checkpoints = job.checkpoints(run).build()) {
        if (start == 1) {
          Exports.toPyTorch(job.model, pretrained);
        }
        Weights weights = Weights.of(pretrained).named(Weights::torchName);
        weights.loadInto(job.model);
        base(job).freezeParameters(true);
        checkpoints.resume();
        weights.only(name -> name.startsWith("01")).loadInto(job.model);
        Run.reader(storage, "job").latest(found -> Weights.of(found).loadInto(job.model));
        checkpoints.fit(2 * start - 1, job.data, null);
        weights.loadInto(job.model);
        checkpoints.fit(2 * start, job.data, null);
      }
    }
    assertThat(Job.steps(storage)).endsWith(40L);
  }
}
