package dev.cairn.release;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;

import ai.djl.Device;
import ai.djl.ndarray.NDManager;
import ai.djl.training.EasyTrain;
import ai.djl.training.dataset.Batch;
import dev.cairn.Checkpoint;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.djl.DjlCheckpointer;
import dev.cairn.djl.Weights;
import dev.cairn.release.StoredJobs.Trained;
import dev.cairn.tensors.Tensors;
import java.io.IOException;
import java.nio.FloatBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** A DJL job that a release stopped after one epoch ends as that release's unbroken job did. */
class ReleasedTrainingTest {
  /** Another kind of processor changes the last bits. One step changes a weight by about 1e-3. */
  private static final float LAST_BITS = 2e-6f;

  @TempDir Path copy;

  @ParameterizedTest
  @ValueSource(strings = {"0.1.0/linear", "0.1.0/tied", "0.2.0/linear", "0.2.0/tied"})
  void oneModelGoesOn(String fixture) throws Exception {
    try (NDManager manager = NDManager.newBaseManager(Device.cpu());
        StorageManager storage = Fixtures.open(fixture, copy);
        Run run = Run.builder(storage, "job").build();
        Trained job =
            Trained.of(fixture.endsWith("tied") ? StoredJobs.tied(manager) : StoredJobs.linear());
        DjlCheckpointer checkpoints =
            DjlCheckpointer.builder(run, job.trainer(), job.adam()).seed(1).build()) {
      checkpoints.resume();
      assertThat(checkpoints.position().step()).isEqualTo(5);
      checkpoints.fit(3, StoredJobs.data(manager), null);
      assertUnbroken(fixture, job);
    }
  }

  @Test
  void aPyTorchStateIsAWarmStart() throws Exception {
    try (StorageManager storage = Fixtures.open("0.3.0/torch", copy);
        Trained job = Trained.of(StoredJobs.linear())) {
      Checkpoint stored = storage.checkpoint(storage.list().get(0).storageId());
      Weights.of(stored).named(Weights.torchNamesOf(job.model().getBlock())).loadInto(job.model());
      Tensors model = Tensors.of(stored);
      FloatBuffer bias =
          model.read("bias", model.get("bias").whole(), "F32").buffer().asFloatBuffer();
      assertThat(job.weights()).endsWith(bias.get(), bias.get()).doesNotContain(0f);
    }
  }

  @Test
  void severalModelsGoOn() throws Exception {
    try (NDManager manager = NDManager.newBaseManager(Device.cpu());
        StorageManager storage = Fixtures.open("0.2.0/models", copy);
        Run run = Run.builder(storage, "job").build();
        Trained first = Trained.of(StoredJobs.linear());
        Trained critic = Trained.of(StoredJobs.linear());
        Trained teacher = Trained.of(StoredJobs.linear());
        DjlCheckpointer checkpoints =
            DjlCheckpointer.builder(run, first.trainer(), first.adam())
                .add("critic", critic.trainer(), critic.adam())
                .add("teacher", teacher.model())
                .seed(1)
                .build()) {
      checkpoints.resume();
      assertThat(checkpoints.position().step()).isEqualTo(5);
      while (checkpoints.position().epoch() < 3) {
        for (Batch batch : checkpoints.batches(StoredJobs.data(manager))) {
          try (batch) {
            for (Trained each : List.of(first, critic)) {
              EasyTrain.trainBatch(each.trainer(), batch);
              each.trainer().step();
            }
          }
          checkpoints.afterStep();
        }
        checkpoints.afterEpoch(Map.of());
      }
      assertUnbroken("0.2.0/models", first, critic, teacher);
    }
  }

  private static void assertUnbroken(String fixture, Trained... models) throws IOException {
    assertThat(Stream.of(models).flatMap(model -> model.weights().stream()).toList())
        .zipSatisfy(
            Files.readAllLines(Fixtures.path(fixture + "-after-3-epochs.txt")),
            (weight, unbroken) ->
                assertThat(weight).isCloseTo(Float.parseFloat(unbroken), within(LAST_BITS)));
  }
}
