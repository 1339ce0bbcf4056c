package dev.cairn.djl;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import ai.djl.Device;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.ParameterList;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.Trainer;
import ai.djl.training.listener.EarlyStoppingListener;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.djl.Job.Recipe;
import dev.cairn.testkit.Blobs;
import dev.cairn.testkit.FaultyBackend;
import dev.cairn.testkit.StorageExtension;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;

@ExtendWith(StorageExtension.class)
class StateTest {
  private static StorageMetadata trainOneEpoch(StorageManager storage) throws Exception {
    try (Job job = new Job(Recipe.ADAM);
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints = job.checkpoints(run).build()) {
      checkpoints.resume();
      checkpoints.fit(checkpoints.position().epoch() + 1, job.data, job.data);
      assertThat(job.trainer.getTrainingResult().getValidateLoss())
          .isEqualTo(checkpoints.latest().orElseThrow().metrics().get("val_loss").floatValue());
      return checkpoints.latest().orElseThrow();
    }
  }

  @Test
  void aCheckpointIsTwoSafetensorsFilesAndJsonWithTheEpochsMetrics(StorageManager storage)
      throws Exception {
    StorageMetadata saved = trainOneEpoch(storage);
    assertThat(storage.list()).containsExactly(saved);
    assertThat(saved.resources())
        .containsOnlyKeys("model.safetensors", "optimizer.safetensors", "training.json");
    assertThat(saved.metrics()).containsOnlyKeys("train_loss", "val_loss", "val_acc");
    assertThat(saved.framework()).contains("djl");
  }

  @Test
  void frozenFlagsValuesFilesAndTrackedArraysComeBack(StorageManager storage) throws Exception {
    for (boolean first : List.of(true, false)) {
      try (Job job = new Job(Recipe.ADAM);
          Run run = Job.run(storage, "job")) {
        NDManager manager = job.model.getNDManager();
        NDArray transposed =
            (first ? manager.arange(6f) : manager.zeros(new Shape(6))).reshape(2, 3).transpose();
        NDArray scalar = manager.create(first ? 5L : 0L);
        ParameterList parameters = job.model.getBlock().getParameters();
        parameters.get("05Linear_bias").freeze(true);
        try (DjlCheckpointer checkpoints =
            job.checkpoints(run)
                .track("transposed", transposed)
                .track("scalar", scalar)
                .track("empty", manager.zeros(new Shape(0, 2)))
                .maxShardBytes(100)
                .build()) {
          assertThat(checkpoints.resume().isEmpty()).isEqualTo(first);
          UserState user = checkpoints.userState();
          if (first) {
            parameters.get("01Linear_weight").freeze(true);
            parameters.get("05Linear_bias").freeze(false);
            user.put("count", Long.MAX_VALUE);
            user.put("best", 0.1 + 0.2);
            user.put("worst", Double.NaN);
            user.putFile("log.txt", "line".getBytes(UTF_8));
            assertThatThrownBy(() -> user.putFile("Log.txt", new byte[0]))
                .hasMessageContaining("case");
            checkpoints.fit(1, job.data, null);
          }
          assertThat(user.getLong("count")).hasValue(Long.MAX_VALUE);
          assertThat(user.getDouble("best")).hasValue(0.1 + 0.2);
          assertThat(user.getDouble("worst").orElseThrow()).isNaN();
          assertThat(user.getFile("log.txt").orElseThrow()).asString(UTF_8).isEqualTo("line");
          assertThat(transposed.toFloatArray()).containsExactly(0, 3, 1, 4, 2, 5);
          assertThat(scalar.getLong()).isEqualTo(5);
          assertThat(parameters.get("01Linear_weight").requiresGradient()).isFalse();
          assertThat(parameters.get("05Linear_bias").requiresGradient()).isTrue();
          assertThat(checkpoints.latest().orElseThrow().resources())
              .containsKeys("model.safetensors.index.json", "model-00001-of-00004.safetensors");
        }
      }
    }
  }

  @Test
  void differencesAreListedAndTheModelIsUntouched(StorageManager storage) throws Exception {
    trainOneEpoch(storage);
    try (Job job = new Job(Recipe.ADAM, Job.optimizer(Recipe.CNN), 7);
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints = job.checkpoints(run).build()) {
      Map<String, ByteBuffer> before = job.weights();
      assertThatThrownBy(checkpoints::resume)
          .isInstanceOf(IncompatibleCheckpointException.class)
          .hasMessageContainingAll(
              "01Linear_weight is F32 [7, 4] here, but F32 [6, 4] there",
              "05Linear_weight",
              "Sgd",
              "Adam");
      assertThat(job.weights()).isEqualTo(before);
      assertThatThrownBy(checkpoints::save).hasMessageContaining("resume()");
    }
  }

  @Test
  void aRestoreThatFailsPartWayLeavesNothingUsableUntilOneSucceeds(
      StorageManager storage, FaultyBackend faults) throws Exception {
    trainOneEpoch(storage);
    try (Job job = new Job(Recipe.ADAM);
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints = job.checkpoints(run).build()) {
      AtomicInteger reads = new AtomicInteger();
      faults.once(
          op -> op.key().endsWith("optimizer.safetensors") && reads.incrementAndGet() == 2,
          FaultyBackend.Fault.FAIL);
      assertThatThrownBy(checkpoints::resume).hasMessageContaining("Injected");
      assertThat(
              job.trainer
                  .evaluate(new NDList(job.model.getNDManager().ones(new Shape(1, 4))))
                  .head()
                  .isNaN()
                  .all()
                  .getBoolean())
          .isTrue();
      assertThatThrownBy(checkpoints::afterStep).isInstanceOf(IllegalStateException.class);

      checkpoints.fit(2, job.data, job.data);
    }
    try (Job job = new Job(Recipe.ADAM)) {
      job.fit(storage, "unbroken", 2);
    }
    assertThat(Job.result(storage, "job")).isEqualTo(Job.result(storage, "unbroken"));
  }

  @Test
  void aDamagedCheckpointIsPassedOver(StorageManager storage, FaultyBackend faults)
      throws Exception {
    StorageMetadata good = trainOneEpoch(storage);
    StorageMetadata damaged = trainOneEpoch(storage);
    Map<String, Object> expected = Job.result(storage, "job");
    Blobs.flipBit(faults, damaged.storageId() + "/files/optimizer.safetensors");
    assertThat(trainOneEpoch(storage).continues()).contains(good.storageId());
    assertThat(Job.result(storage, "job")).isEqualTo(expected);
  }

  @Test
  void whatCannotBeCapturedIsRefusedAtSetUp(StorageManager storage, @TempDir Path directory)
      throws Exception {
    try (Run run = Job.run(storage, "job");
        Job job = new Job(Recipe.ADAM);
        Job unknown = new Job(Recipe.ADAM, Optimizer.adagrad().build(), 6);
        Trainer elsewhere =
            job.model.newTrainer(
                new DefaultTrainingConfig(Loss.l2Loss())
                    .optOptimizer(job.optimizer)
                    .optDevices(new Device[] {Device.gpu(0), Device.gpu(1)}))) {
      assertThatThrownBy(unknown.checkpoints(run)::build)
          .hasMessageContainingAll("Adagrad", "StatefulOptimizer");
      assertThatThrownBy(DjlCheckpointer.builder(run, elsewhere, job.optimizer)::build)
          .hasMessageContaining("gpu(0)");
      assertThatThrownBy(DjlCheckpointer.builder(run, job.trainer, Optimizer.adam().build())::build)
          .hasMessageContaining("not the one");
      try (Trainer stopping =
          job.model.newTrainer(
              new DefaultTrainingConfig(Loss.l2Loss())
                  .optOptimizer(job.optimizer)
                  .addTrainingListeners(EarlyStoppingListener.builder().build()))) {
        assertThatThrownBy(DjlCheckpointer.builder(run, stopping, job.optimizer)::build)
            .hasMessageContaining("EpochListener");
      }
      job.model.save(directory, "saved");
      job.model.load(directory, "saved");
      assertThatThrownBy(job.checkpoints(run)::build).hasMessageContaining("Model.load");
    }
  }

  @Test
  void theBestEpochIsSavedAndKeptWithoutAScheduleForIt(StorageManager storage) throws Exception {
    List<Double> losses = new ArrayList<>();
    try (Job job = new Job(Recipe.ADAM);
        Run run =
            Run.builder(storage, "job")
                .retain(RetentionPolicy.best(1, "val_loss", RetentionPolicy.Mode.MAX))
                .build();
        DjlCheckpointer checkpoints = job.checkpoints(run).every(Duration.ofDays(1)).build()) {
      checkpoints.fit(
          4, job.data, job.data, (epochs, metrics) -> losses.add(metrics.get("val_loss")));
    }
    assertThat(storage.list())
        .extracting(saved -> saved.metrics().get("val_loss"))
        .containsExactly(Collections.max(losses), losses.get(3));
  }
}
