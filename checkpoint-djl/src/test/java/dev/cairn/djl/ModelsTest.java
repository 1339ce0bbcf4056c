package dev.cairn.djl;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatCode;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import ai.djl.Device;
import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.training.EasyTrain;
import ai.djl.training.GradientCollector;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import dev.cairn.Run;
import dev.cairn.RunReader;
import dev.cairn.StorageManager;
import dev.cairn.support.Child;
import dev.cairn.testkit.StorageExtension;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.atomic.AtomicReference;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;

@ExtendWith(StorageExtension.class)
class ModelsTest {
  private static void train(StorageManager storage, String name, int epochs) throws Exception {
    try (Gan gan = new Gan()) {
      gan.train(storage, name, epochs, () -> {});
    }
  }

  @Test
  @Tag("large")
  void aGanThatIsKilledTenTimesEndsWithTheSameBits(@TempDir Path root) throws Exception {
    Random random = new Random(1);
    for (int kill = 0; kill < 10; kill++) {
      int steps = 4 + random.nextInt(5);
      try (Child child = Child.start(Map.of(), Child.java(Gan.class, List.of(), root))) {
        child.await(() -> child.out().lines().count() >= steps).kill();
        child.expect(137);
      }
    }
    try (StorageManager storage = StorageManager.open(root.toString())) {
      assertThat(Job.steps(storage)).last().matches(step -> step >= 20);
      train(storage, "job", Gan.EPOCHS);
      train(storage, "unbroken", Gan.EPOCHS);
      assertThat(Job.result(storage, "job")).isEqualTo(Job.result(storage, "unbroken"));
    }
  }

  @Test
  void eachModelHasItsOwnFilesAndLoadsByItsName(StorageManager storage) throws Exception {
    train(storage, "job", 1);
    train(storage, "job", 2);
    try (Gan gan = new Gan();
        Model served = Model.newInstance("served", Device.cpu())) {
      gan.train(storage, "unbroken", 2, () -> {});
      assertThat(Job.result(storage, "job"))
          .containsOnlyKeys(
              "model.safetensors",
              "optimizer.safetensors",
              "critic.model.safetensors",
              "critic.optimizer.safetensors",
              "gradients.safetensors",
              "training.json")
          .isEqualTo(Job.result(storage, "unbroken"));

      served.setBlock(Job.mlp(5));
      RunReader reader = Run.reader(storage, "job");
      reader.latest(found -> Weights.of(found, "critic").loadInto(served));
      assertThat(Job.weights(served)).isEqualTo(Job.weights(gan.criticModel));
      assertThatThrownBy(() -> reader.latest(found -> Weights.of(found, "judge").loadInto(served)))
          .hasMessageContainingAll("no judge.model.safetensors", "critic.model.safetensors");
    }
  }

  @Test
  void modelsThatAreMissingExtraOrDifferentAreNamedAndNothingIsLoaded(StorageManager storage)
      throws Exception {
    train(storage, "job", 1);
    try (Gan gan = new Gan();
        Run run = Job.run(storage, "job")) {
      Map<String, ByteBuffer> before = gan.generator.weights();
      try (DjlCheckpointer checkpoints =
          gan.generator.checkpoints(run).add("judge", gan.criticModel).build()) {
        assertThatThrownBy(checkpoints::resume)
            .isInstanceOf(IncompatibleCheckpointException.class)
            .hasMessageContainingAll(
                "judge was added to the builder, but is not stored",
                "critic is stored, but was not added");
      }
      try (DjlCheckpointer checkpoints =
          gan.generator.checkpoints(run).add("critic", gan.criticModel).build()) {
        assertThatThrownBy(checkpoints::resume)
            .hasMessageContaining("in the model critic, it has no trainer here");
      }
      assertThat(gan.generator.weights()).isEqualTo(before);
      assertThatThrownBy(() -> gan.checkpoints(run).add("Critic", gan.criticModel))
          .hasMessageContaining("must be new");
      assertThatThrownBy(() -> gan.checkpoints(run).add("a.b", gan.criticModel))
          .hasMessageContaining("'a.b'");
    }
  }

  @Test
  void aSecondCheckpointerOnOneRunIsRefusedUntilTheFirstIsClosed(StorageManager storage)
      throws Exception {
    try (Job one = new Job(Job.Recipe.ADAM);
        Job other = new Job(Job.Recipe.ADAM);
        Run run = Job.run(storage, "job")) {
      assertThatThrownBy(DjlCheckpointer.builder(run, one.trainer, other.optimizer)::build)
          .hasMessageContaining("not the one");
      try (DjlCheckpointer first = one.checkpoints(run).build()) {
        assertThatThrownBy(other.checkpoints(run)::build)
            .isInstanceOf(IllegalArgumentException.class)
            .hasMessageContaining("add(name, trainer, optimizer)");
        first.fit(1, one.data, null);
      }
      try (DjlCheckpointer second = other.checkpoints(run).build()) {
        assertThat(second.resume()).isPresent();
      }
    }
  }

  @Test
  void optimizersThatShareAScheduleFindItWhereTheFasterLeftIt(StorageManager storage)
      throws Exception {
    List<Map<String, ByteBuffer>> endings = new ArrayList<>();
    for (Map.Entry<String, Integer> start :
        List.of(Map.entry("job", 1), Map.entry("job", 2), Map.entry("unbroken", 2))) {
      Tracker drops =
          Tracker.multiFactor()
              .setBaseValue(0.05f)
              .setSteps(new int[] {15, 99})
              .optFactor(0.1f)
              .build();
      try (Job slow =
              new Job(Job.Recipe.ADAM, Optimizer.sgd().setLearningRateTracker(drops).build(), 6);
          Job fast =
              new Job(Job.Recipe.ADAM, Optimizer.sgd().setLearningRateTracker(drops).build(), 6);
          Run run = Job.run(storage, start.getKey());
          DjlCheckpointer checkpoints =
              slow.checkpoints(run).add("fast", fast.trainer, fast.optimizer).build()) {
        checkpoints.fit(
            start.getValue(),
            slow.data,
            null,
            (epochs, metrics) -> {
              assertThatCode(() -> EasyTrain.fit(fast.trainer, 2, fast.data, null))
                  .doesNotThrowAnyException();
              return true;
            });

        endings.add(slow.weights());
      }
    }
    assertThat(endings.get(1)).isEqualTo(endings.get(2));
  }

  @Test
  void aLearnedArrayThatIsMadeLateComesBackWithItsGradient(StorageManager storage)
      throws Exception {
    for (boolean first : List.of(true, false)) {
      AtomicReference<NDArray> heat = new AtomicReference<>();
      try (Job job = new Job(Job.Recipe.ADAM);
          Run run = Job.run(storage, "job");
          DjlCheckpointer checkpoints =
              job.checkpoints(run).track("heat", heat::get, heat::set).build()) {
        checkpoints.resume();
        if (first) {
          heat.set(job.trainer.getManager().create(3f));
          heat.get().setRequiresGradient(true);
          try (GradientCollector collector = job.trainer.newGradientCollector()) {
            collector.backward(heat.get().square());
          }
          checkpoints.save();
        }
        assertThat(heat.get().getGradient().getFloat()).isEqualTo(6);
      }
    }
  }

  @Test
  void aFurtherModelThatDivergesMarksTheCheckpoint(StorageManager storage) throws Exception {
    try (Gan gan = new Gan();
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints = gan.checkpoints(run).build()) {
      checkpoints.resume();
      gan.criticModel
          .getBlock()
          .getParameters()
          .get("05Linear_bias")
          .getArray()
          .stopGradient()
          .addi(Float.NaN);
      assertThatThrownBy(checkpoints::save).isInstanceOf(DivergedException.class);
      assertThat(checkpoints.latest().orElseThrow().diverged()).isTrue();
    }
  }

  @Test
  void anArrayThatIsReplacedIsTrackedByGetterAndSetter(StorageManager storage) throws Exception {
    List<float[]> results = new ArrayList<>();
    for (Map.Entry<String, Integer> start :
        List.of(Map.entry("job", 1), Map.entry("job", 2), Map.entry("unbroken", 2))) {
      try (Job job = new Job(Job.Recipe.ADAM);
          Run run = Job.run(storage, start.getKey())) {
        NDArray bias =
            job.model.getBlock().getParameters().get("05Linear_bias").getArray().stopGradient();
        // It starts as the weight itself, which a restore in place would overwrite.
        AtomicReference<NDArray> average = new AtomicReference<>(bias);
        job.onBatch = () -> average.set(average.get().mul(0.9f).add(bias.mul(0.1f)));
        try (DjlCheckpointer checkpoints =
            job.checkpoints(run).track("average", average::get, average::set).build()) {
          checkpoints.fit(start.getValue(), job.data, null);
          results.add(average.get().toFloatArray());
          average.get().close();
          assertThatThrownBy(checkpoints::save).hasMessageContaining("average has been closed");
        }
      }
    }
    assertThat(results.get(1)).isEqualTo(results.get(2)).isNotEqualTo(results.get(0));
    assertThat(Job.result(storage, "job")).isEqualTo(Job.result(storage, "unbroken"));
  }
}
