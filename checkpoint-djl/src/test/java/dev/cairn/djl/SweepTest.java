package dev.cairn.djl;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.cairn.Checkpoint;
import dev.cairn.Measurement;
import dev.cairn.Ranks;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.RunReader;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.tensors.TensorExport;
import dev.cairn.testkit.StorageExtension;
import java.nio.file.Path;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;

/** What a DJL run leaves for those who compare runs, and who serve the best. */
@ExtendWith(StorageExtension.class)
class SweepTest {
  private static void fit(StorageManager storage, int dieAtBatch) throws Exception {
    RetentionPolicy policy =
        RetentionPolicy.last(1).plus(RetentionPolicy.everySteps(25).withoutOptimizer());
    try (Job job = new Job(Job.Recipe.ADAMW);
        Run run = Run.builder(storage, "job").ranks(Ranks.single()).retain(policy).build();
        DjlCheckpointer checkpoints =
            job.checkpoints(run).everySteps(25).label("width", "6").build()) {
      job.dieAtBatch = dieAtBatch;
      checkpoints.fit(8, job.data, job.data);
    }
  }

  @Test
  void everyEpochIsOnTheCurveOnceAndASlimCheckpointLoadsAndExports(
      StorageManager storage, @TempDir Path directory) throws Exception {
    assertThatThrownBy(() -> fit(storage, 44)).isInstanceOf(Job.Death.class);
    fit(storage, -1);

    RunReader reader = Run.reader(storage, "job");
    assertThat(reader.measurements())
        .extracting(Measurement::step)
        .containsExactly(10L, 20L, 30L, 40L, 50L, 60L, 70L, 80L);
    assertThat(reader.list())
        .extracting(StorageMetadata::partial)
        .containsExactly(true, true, true, false);
    StorageMetadata slim = reader.list().get(0);
    assertThat(slim.resources()).containsOnlyKeys("model.safetensors", "training.json");
    assertThat(slim.labels())
        .containsAllEntriesOf(Map.of("width", "6", "batch_size", "8", "learning_rate", "0.0125"))
        .containsKeys("djl_version", "engine");

    Checkpoint checkpoint = storage.checkpoint(slim.storageId());
    TensorExport.of(checkpoint).writeTo(directory);
    try (Job direct = new Job(Job.Recipe.ADAMW);
        Job exported = new Job(Job.Recipe.ADAMW)) {
      float[] untrained = firstWeights(direct);
      Weights.of(checkpoint).loadInto(direct.model);
      Weights.of(directory).loadInto(exported.model);
      assertThat(firstWeights(exported)).isEqualTo(firstWeights(direct)).isNotEqualTo(untrained);
    }
  }

  private static float[] firstWeights(Job job) {
    return job.model.getBlock().getParameters().valueAt(0).getArray().toFloatArray();
  }
}
