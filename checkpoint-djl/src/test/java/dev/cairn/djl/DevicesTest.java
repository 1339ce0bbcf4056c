package dev.cairn.djl;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import ai.djl.Device;
import ai.djl.Model;
import ai.djl.engine.Engine;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Activation;
import ai.djl.nn.Block;
import ai.djl.nn.Parameter;
import ai.djl.nn.core.Linear;
import ai.djl.nn.norm.BatchNorm;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.EasyTrain;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.ArrayDataset;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.testkit.StorageExtension;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.Map;
import java.util.function.Supplier;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;

@ExtendWith(StorageExtension.class)
class DevicesTest {
  private static final class Replicated implements AutoCloseable {
    final Model model = Model.newInstance("replicated", Device.cpu());
    final Optimizer optimizer;
    final Trainer trainer;
    final Dataset data;

    Replicated(int devices, Optimizer optimizer, Block middle) throws Exception {
      this.optimizer = optimizer;
      Engine.getInstance().setRandomSeed(3);
      model.setBlock(
          new SimulatedDevices.Sequence()
              .add(Linear.builder().setUnits(5).build())
              .add(middle)
              .add(Linear.builder().setUnits(4).build()));
      NDArray rows = model.getNDManager().randomNormal(new Shape(36, 4));
      data =
          new ArrayDataset.Builder().setData(rows).optLabels(rows).setSampling(12, false).build();
      trainer =
          model.newTrainer(
              new DefaultTrainingConfig(Loss.l2Loss())
                  .optOptimizer(optimizer)
                  .optDevices(SimulatedDevices.create(devices)));
      trainer.initialize(new Shape(1, 4));
      SimulatedDevices.separate(trainer);
    }

    Replicated(int devices) throws Exception {
      this(devices, Job.optimizer(Job.Recipe.ADAMW), BatchNorm.builder().build());
    }

    void fit(StorageManager storage, String name, int epochs) throws Exception {
      try (Run run = Job.run(storage, name);
          DjlCheckpointer checkpoints = DjlCheckpointer.builder(run, trainer, optimizer).build()) {
        checkpoints.fit(epochs, data, data);
      }
    }

    boolean copiesAgree() throws Exception {
      for (Parameter parameter : model.getBlock().getParameters().values()) {
        if (SimulatedDevices.copies(trainer, parameter).stream()
                .map(NDArray::toByteBuffer)
                .distinct()
                .count()
            > 1) {
          return false;
        }
      }
      return true;
    }

    @Override
    public void close() {
      model.close();
    }
  }

  @Test
  void plainDjlLetsTheCopiesDriftApart() throws Exception {
    try (Replicated job = new Replicated(2)) {
      EasyTrain.fit(job.trainer, 1, job.data, null);
      assertThat(job.copiesAgree()).isFalse();
    }
  }

  @Test
  void oneCopyIsSavedAndRestoresToAnyNumberOfDevices(StorageManager storage) throws Exception {
    int epochs = 0;
    Map<String, ByteBuffer> saved = null;
    for (int devices : List.of(3, 1, 2)) {
      try (Replicated job = new Replicated(devices)) {
        if (saved != null) {
          job.fit(storage, "job", epochs);
          assertThat(Job.weights(job.model)).isEqualTo(saved);
          assertThat(job.copiesAgree()).isTrue();
        }
        job.fit(storage, "job", ++epochs);
        assertThat(job.copiesAgree()).isTrue();
        saved = Job.weights(job.model);
      }
    }
    assertThat(storage.list())
        .map(each -> each.resources().get("optimizer.safetensors"))
        .containsOnly(storage.list().get(1).resources().get("optimizer.safetensors"));
    assertThat(
            Run.reader(storage, "job")
                .latest(found -> found.readAllBytes("training.json"))
                .orElseThrow())
        .asString(UTF_8)
        .as("the schedule counts steps, whatever the devices")
        .contains("\"num_update\": 9");
  }

  @Test
  void aStepIsThatOfPlainDjlWhereThatKeepsItsCopiesEqual(StorageManager storage) throws Exception {
    Supplier<Optimizer> sgd =
        () -> Optimizer.sgd().setLearningRateTracker(Tracker.fixed(0.1f)).build();
    try (Replicated ours = new Replicated(3, sgd.get(), Activation.tanhBlock());
        Replicated plain = new Replicated(3, sgd.get(), Activation.tanhBlock())) {
      Map<String, ByteBuffer> initial = Job.weights(ours.model);
      ours.fit(storage, "job", 2);
      EasyTrain.fit(plain.trainer, 2, plain.data, null);
      assertThat(Job.weights(ours.model)).isEqualTo(Job.weights(plain.model)).isNotEqualTo(initial);
    }
  }

  @Test
  void weightsThatTheLoopChangesItselfReachEveryDeviceAtOnce(StorageManager storage)
      throws Exception {
    try (Replicated job = new Replicated(2);
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints =
            DjlCheckpointer.builder(run, job.trainer, job.optimizer).build()) {
      checkpoints.resume();
      EasyTrain.trainBatch(job.trainer, checkpoints.batches(job.data).iterator().next());
      job.trainer.step();
      job.model.getBlock().getParameters().valueAt(0).getArray().stopGradient().muli(0.5f);
      assertThat(job.copiesAgree()).isFalse();
      checkpoints.afterStep();
      assertThat(job.copiesAgree()).isTrue();
    }
  }

  @Test
  void whatCannotBeKeptEqualIsRefused(StorageManager storage) throws Exception {
    try (Job script = new Job(Job.Recipe.SCRIPT);
        Replicated job = new Replicated(2);
        Run run = Job.run(storage, "job")) {
      Trainer twoDevices =
          script.model.newTrainer(
              new DefaultTrainingConfig(Loss.l2Loss())
                  .optOptimizer(script.optimizer)
                  .optDevices(SimulatedDevices.create(2)));
      assertThatThrownBy(DjlCheckpointer.builder(run, twoDevices, script.optimizer)::build)
          .hasMessageContaining("a TorchScript module runs on one");
      Trainer second =
          job.model.newTrainer(
              new DefaultTrainingConfig(Loss.l2Loss()).optOptimizer(job.optimizer));
      assertThatThrownBy(
              DjlCheckpointer.builder(run, job.trainer, job.optimizer)
                      .add("second", second, job.optimizer)
                  ::build)
          .hasMessageContaining("shares second/01Linear_weight with another trainer");
    }
  }
}
