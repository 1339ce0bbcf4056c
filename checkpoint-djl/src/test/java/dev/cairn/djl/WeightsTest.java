package dev.cairn.djl;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import ai.djl.Device;
import ai.djl.Model;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.training.ParameterStore;
import com.google.gson.Gson;
import dev.cairn.Checkpoint;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.djl.Job.Recipe;
import dev.cairn.support.Child;
import dev.cairn.tensors.MalformedTensorsException;
import dev.cairn.testkit.Blobs;
import dev.cairn.testkit.FaultyBackend;
import dev.cairn.testkit.StorageExtension;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;

@ExtendWith(StorageExtension.class)
class WeightsTest {
  @Test
  void aFileOfAnotherKindIsRefusedAsTheTensorsModuleRefusesIt(@TempDir Path directory)
      throws Exception {
    Path file = Files.writeString(directory.resolve("model.safetensors"), "not a tensor in sight");
    try (Job job = new Job(Job.Recipe.ADAM)) {
      assertThatThrownBy(() -> Weights.of(file).loadInto(job.model))
          .isInstanceOf(MalformedTensorsException.class)
          .hasMessageContaining("model.safetensors in " + directory);
    }
  }

  private static Model mlp(int width) {
    Model model = Model.newInstance("inference", Device.cpu());
    model.setBlock(Job.mlp(width));
    model.getBlock().initialize(model.getNDManager(), DataType.FLOAT32, new Shape(1, 4));
    return model;
  }

  private static float[] predict(Model model) {
    NDManager manager = model.getNDManager();
    NDList input = new NDList(manager.arange(4f).reshape(1, 4));
    return model
        .getBlock()
        .forward(new ParameterStore(manager, false), input, false)
        .head()
        .toFloatArray();
  }

  private static Checkpoint newest(StorageManager storage) throws IOException {
    return Run.reader(storage, "job").latest(checkpoint -> checkpoint).orElseThrow();
  }

  @Test
  void aFileFromPyTorchLoadsAndPredictsAsItDidThere() throws IOException {
    float[] expected =
        new Gson().fromJson(Files.readString(Job.fixture("torch-output.json")), float[].class);
    try (Model model = mlp(6)) {
      Weights.of(Job.fixture("torch.safetensors")).named(Weights::torchName).loadInto(model);
      assertThat(predict(model)).containsExactly(expected, within(1e-5f));
    }
  }

  @Test
  void aFineTunedTorchScriptModelLoadsWithItsBuffersAndStaysAsItWasDeclared(StorageManager storage)
      throws Exception {
    try (Job job = new Job(Recipe.SCRIPT);
        Model served = Model.newInstance("served", Device.cpu());
        Model exported = Model.newInstance("exported", Device.cpu());
        Model plain = mlp(6)) {
      job.fit(storage, "job", 1);
      served.load(Job.fixture("script.pt"));
      assertThat(predict(served)).isNotEqualTo(predict(job.model));
      assertThat(Weights.of(newest(storage)).loadInto(served))
          .contains("1.running_mean", "1.num_batches_tracked");
      assertThat(predict(served)).isEqualTo(predict(job.model));

      Weights.of(newest(storage)).named(Weights::torchName).loadInto(plain);
      assertThat(predict(plain)).containsExactly(predict(job.model), within(1e-5f));
      assertThat(
              plain
                  .getBlock()
                  .getParameters()
                  .get("02BatchNorm_runningMean")
                  .getArray()
                  .toByteBuffer())
          .isNotEqualTo(fromPyTorch("02BatchNorm_runningMean"));

      ByteArrayOutputStream dump = new ByteArrayOutputStream();
      job.model.getBlock().saveParameters(new DataOutputStream(dump));
      exported.load(new ByteArrayInputStream(dump.toByteArray(), 9, dump.size() - 9));
      assertThat(Job.weights(exported)).isEqualTo(job.weights());
    }
  }

  private static ByteBuffer fromPyTorch(String name) throws IOException {
    try (Model model = mlp(6)) {
      Weights.of(Job.fixture("torch.safetensors")).named(Weights::torchName).loadInto(model);
      return Job.weights(model).get(name);
    }
  }

  @Test
  void aWarmStartTakesSelectedWeightsFromShardsInADirectory(
      StorageManager storage, @TempDir Path directory) throws Exception {
    try (Job job = new Job(Recipe.ADAM);
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints = job.checkpoints(run).maxShardBytes(50).build();
        Model model = mlp(6)) {
      checkpoints.fit(1, job.data, null);
      newest(storage).restoreTo(directory);
      Map<String, ByteBuffer> expected = job.weights();
      Job.weights(model)
          .forEach(
              (name, bytes) ->
                  expected.compute(
                      name, (key, trained) -> name.startsWith("05") ? bytes : trained));
      Weights.of(directory).only(name -> !name.startsWith("05")).loadInto(model);
      assertThat(Job.weights(model)).isEqualTo(expected);
    }
  }

  @Test
  void aMismatchOrDamageLeavesTheModelUntouched(
      StorageManager storage, FaultyBackend faults, @TempDir Path directory) throws Exception {
    // Wide enough that the flipped bit lies beyond the block that holds the header.
    int width = 200_000;
    try (Job job = new Job(Recipe.ADAM, Job.optimizer(Recipe.ADAM), width);
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints = job.checkpoints(run).build();
        Model model = mlp(width)) {
      checkpoints.resume();
      checkpoints.save();
      Blobs.flipBit(
          faults, checkpoints.latest().orElseThrow().storageId() + "/files/model.safetensors");
      Path zeroed = Files.write(directory.resolve("zeroed.safetensors"), new byte[1000]);
      Map<String, ByteBuffer> before = Job.weights(model);

      assertThatThrownBy(() -> Weights.of(newest(storage)).loadInto(model))
          .isInstanceOf(CorruptCheckpointException.class);
      assertThatThrownBy(() -> Weights.of(Job.fixture("bf16.safetensors")).loadInto(model))
          .hasMessageContainingAll("BF16", "05Linear_bias is in the model, but not stored");
      assertThatThrownBy(() -> Weights.of(zeroed).loadInto(model))
          .hasMessageContaining("zeroed.safetensors");
      assertThat(Job.weights(model)).isEqualTo(before);

      assertThatThrownBy(() -> Weights.of(newest(storage)).inOnePass().loadInto(model))
          .isInstanceOf(CorruptCheckpointException.class);
      assertThat(predict(model)[0]).isNaN();
    }
  }

  @Test
  @Tag("external")
  void pythonOpensWhatCairnWrote(StorageManager storage, @TempDir Path directory) throws Exception {
    try (Job job = new Job(Recipe.SCRIPT)) {
      job.fit(storage, "job", 1);
      newest(storage).restoreTo(directory);
      String script =
          """
          import sys, torch
          from safetensors.torch import load_file
          from torch import nn
          net = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.ReLU(), nn.Dropout(), nn.Linear(6, 3))
          net.load_state_dict(load_file(sys.argv[1] + "/model.safetensors"))
          assert load_file(sys.argv[1] + "/optimizer.safetensors")["0.weight.momentum"].shape == (6, 4)
          print(net.eval()(torch.arange(4.0).reshape(1, 4))[0].tolist())
          """;
      String output = Child.run(List.of("python", "-c", script, directory.toString()));
      assertThat(new Gson().fromJson(output, float[].class))
          .containsExactly(predict(job.model), within(1e-5f));
    }
  }
}
