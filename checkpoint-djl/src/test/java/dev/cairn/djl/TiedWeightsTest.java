package dev.cairn.djl;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import ai.djl.Device;
import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Block;
import ai.djl.nn.SequentialBlock;
import ai.djl.nn.core.Linear;
import ai.djl.training.EasyTrain;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.testkit.StorageExtension;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

@ExtendWith(StorageExtension.class)
class TiedWeightsTest {
  @Test
  void aTiedTorchScriptModuleResumesToTheSameBitsEveryTime(StorageManager storage)
      throws Exception {
    try (Job job = new Job(Job.Recipe.TIED)) {
      job.fit(storage, "unbroken", 4);
      assertThat(job.weights().get("0.weight")).isEqualTo(job.weights().get("2.weight"));
    }
    for (int trial = 0; trial < 20; trial++) {
      for (int epochs : List.of(2, 4)) {
        try (Job job = new Job(Job.Recipe.TIED);
            Run run = Job.run(storage, "job" + trial);
            DjlCheckpointer checkpoints = job.checkpoints(run).everyEpochs(2).build()) {
          checkpoints.fit(epochs, job.data, job.data);
        }
      }
      assertThat(Job.result(storage, "job" + trial)).isEqualTo(Job.result(storage, "unbroken"));
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"0.weight", "2.weight"})
  void aTiedWeightLoadsFromEitherNameButNotFromTwoThatDiffer(String name, @TempDir Path directory)
      throws Exception {
    try (Job job = new Job(Job.Recipe.TIED)) {
      Map<String, NDArray> stored = new TreeMap<>();
      job.model
          .getBlock()
          .getParameters()
          .forEach(each -> stored.put(each.getKey(), each.getValue().getArray().onesLike()));
      stored.put(name, stored.get(name).mul(2));
      Path both = TensorFile.write(directory.resolve("both.safetensors"), stored);
      stored.remove(name);
      Path one = TensorFile.write(directory.resolve("one.safetensors"), stored);

      assertThatThrownBy(() -> Weights.of(both).loadInto(job.model))
          .hasMessageContaining("0.weight and 2.weight are one parameter");
      assertThat(Weights.of(one).loadInto(job.model)).contains("0.weight", "2.weight");
      assertThat(job.model.getBlock().getParameters().get(name).getArray().toFloatArray())
          .containsOnly(1);
      Weights.of(both).only(name::equals).loadInto(job.model);
      assertThat(job.model.getBlock().getParameters().get("0.weight").getArray().toFloatArray())
          .containsOnly(2);

      Map<String, ByteBuffer> before = job.weights();
      EasyTrain.fit(job.trainer, 1, job.data, null);
      assertThat(job.weights().get(name)).as("it still trains").isNotEqualTo(before.get(name));
    }
  }

  @Test
  void aBlockThatIsUsedTwiceLoadsFromItsSecondName(@TempDir Path directory) throws Exception {
    try (Model model = Model.newInstance("twice", Device.cpu())) {
      Block layer = Linear.builder().setUnits(2).optBias(false).build();
      model.setBlock(new SequentialBlock().add(layer).add(layer));
      model.getBlock().initialize(model.getNDManager(), DataType.FLOAT32, new Shape(1, 2));
      Path file =
          TensorFile.write(
              directory.resolve("model.safetensors"),
              Map.of("1.weight", model.getNDManager().ones(new Shape(2, 2))));
      Weights.of(file).named(Weights::torchName).loadInto(model);
      assertThat(layer.getParameters().get("weight").getArray().toFloatArray()).containsOnly(1);
    }
  }
}
