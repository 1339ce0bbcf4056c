package dev.cairn.release;

import static dev.cairn.release.Fixtures.text;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import ai.djl.Device;
import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.SequentialBlock;
import ai.djl.nn.core.Linear;
import ai.djl.nn.norm.BatchNorm;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.EasyTrain;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.ArrayDataset;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import dev.cairn.Checkpoint;
import dev.cairn.CheckpointPinnedException;
import dev.cairn.Ranks;
import dev.cairn.RestoreScope;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StoreScope;
import dev.cairn.djl.DjlCheckpointer;
import dev.cairn.internal.task.Workers;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/**
 * Stores that format version 1 wrote, which every later version must open and resume. {@link #main}
 * shows how they were made.
 */
class Format1Test {
  private static final List<Long> REST_OF_THE_EPOCH = List.of(3L, 9L, 8L, 6L, 1L, 0L);

  @TempDir Path copy;

  private StorageManager open(String fixture) throws IOException {
    return Fixtures.open("format-1/" + fixture, copy);
  }

  @Test
  void aPlainCheckpointOpensWithItsNotes() throws IOException {
    try (StorageManager storage = open("plain");
        RestoreScope scope = storage.restorePath("baseline")) {
      assertThat(scope.path().resolve("sub/a b.txt")).hasContent("text");
      assertThat(scope.path().resolve("empty")).isEmptyDirectory();
      assertThat(scope.path().resolve("two-blocks")).hasSize((4 << 20) + 1);
      assertThat(scope.metadata().metrics()).isEqualTo(Map.of("loss", Double.NaN, "late", 0.5));
      assertThat(scope.metadata().labels()).isEqualTo(Map.of("by", "模型"));
      assertThatThrownBy(() -> storage.delete("baseline"))
          .isInstanceOf(CheckpointPinnedException.class);
    }
  }

  @Test
  void aRunResumesAndGoesOn() throws IOException {
    try (StorageManager storage = open("run");
        Run run = Run.builder(storage, "job").retain(RetentionPolicy.last(2)).build()) {
      assertThat(run.resume(found -> text(found, "state"))).contains("step 5");
      assertThat(
              run.save(6, draft -> draft.write("state", new byte[1]))
                  .metadata()
                  .orElseThrow()
                  .storageId())
          .startsWith("job-e000003-000003-");
      assertThat(storage.list())
          .extracting(each -> each.step().orElseThrow())
          .containsExactly(700L, 5L, 6L);
    }
  }

  @Test
  void aShardedCheckpointResumes() throws IOException {
    try (StorageManager storage = open("sharded");
        Run run = Run.builder(storage, "job").build()) {
      assertThat(run.resume(found -> text(found, "shard-0") + text(found, "shard-1")))
          .contains("01");
    }
  }

  @Test
  void djlTrainingResumesInMidEpochWithTheSameExamplesToCome() throws Exception {
    try (StorageManager storage = open("djl")) {
      train(
          storage,
          (checkpoints, trainer, data) -> {
            Checkpoint stored =
                storage.checkpoint(checkpoints.resume().orElseThrow().checkpoint().storageId());
            assertThat(checkpoints.position()).hasToString("step 2 (epoch 0, batch 2)");
            assertThat(checkpoints.userState().getLong("answer")).hasValue(42);
            List<Long> rest = new ArrayList<>();
            checkpoints.save();
            Checkpoint again = storage.checkpoint(checkpoints.latest().orElseThrow().storageId());
            for (String file : List.of("model.safetensors", "optimizer.safetensors")) {
              assertThat(again.readAllBytes(file)).isEqualTo(stored.readAllBytes(file));
            }
            checkpoints
                .batches(data)
                .forEach(batch -> batch.getIndices().forEach(index -> rest.add((Long) index)));
            assertThat(rest).isEqualTo(REST_OF_THE_EPOCH);
            checkpoints.resume();
            assertThat(checkpoints.fit(2, data, null).position().step()).isEqualTo(10);
          });
    }
  }

  private interface Training {
    void run(DjlCheckpointer checkpoints, Trainer trainer, Dataset data) throws Exception;
  }

  private static void train(StorageManager storage, Training training) throws Exception {
    Optimizer adam = Optimizer.adam().build();
    try (Model model = Model.newInstance("fixture", Device.cpu());
        Run run = Run.builder(storage, "job").build()) {
      model.setBlock(
          new SequentialBlock()
              .add(Linear.builder().setUnits(2).build())
              .add(BatchNorm.builder().build()));
      NDArray rows = model.getNDManager().arange(20f).reshape(10, 2);
      try (Trainer trainer =
          model.newTrainer(new DefaultTrainingConfig(Loss.l2Loss()).optOptimizer(adam))) {
        trainer.initialize(new Shape(1, 2));
        try (DjlCheckpointer checkpoints = DjlCheckpointer.builder(run, trainer, adam).build()) {
          training.run(
              checkpoints,
              trainer,
              new ArrayDataset.Builder()
                  .setData(rows)
                  .optLabels(rows)
                  .setSampling(2, true)
                  .build());
        }
      }
    }
  }

  public static void main(String[] args) throws Exception {
    try (StorageManager storage = StorageManager.open(args[0] + "/plain");
        StoreScope scope = storage.storePath("baseline")) {
      Files.createDirectory(scope.path().resolve("empty"));
      scope
          .write("sub/a b.txt", "text".getBytes(UTF_8))
          .write("two-blocks", new byte[(4 << 20) + 1]);
      scope.label("by", "模型").metric("loss", Double.NaN).step(1200).commit();
      storage.pin("baseline");
      storage.addMetric("baseline", "late", 0.5);
    }
    for (long step : List.of(700L, 5L)) {
      try (StorageManager storage = StorageManager.open(args[0] + "/run");
          Run run = Run.builder(storage, "job").build()) {
        run.resume(Checkpoint::metadata);
        run.save(step, draft -> draft.write("state", ("step " + step).getBytes(UTF_8)));
      }
    }
    try (StorageManager storage = StorageManager.open(args[0] + "/sharded");
        Workers threads = new Workers(2)) {
      threads.forEach(
          List.of(0, 1),
          rank -> {
            try (Run run = Run.builder(storage, "job").ranks(Ranks.of(rank, 2)).build()) {
              run.saveOnAllRanks(
                  1, draft -> draft.write("shard-" + rank, rank.toString().getBytes(UTF_8)));
            }
          });
    }
    try (StorageManager storage = StorageManager.open(args[0] + "/djl")) {
      train(
          storage,
          (checkpoints, trainer, data) -> {
            checkpoints.resume();
            checkpoints.userState().put("answer", 42);
            for (Batch batch : checkpoints.batches(data)) {
              if (checkpoints.position().step() >= 2) {
                System.out.println("Still to come: " + batch.getIndices());
                continue;
              }
              EasyTrain.trainBatch(trainer, batch);
              trainer.step();
              checkpoints.afterStep();
              if (checkpoints.position().step() == 2) {
                checkpoints.save();
              }
            }
          });
    }
  }
}
