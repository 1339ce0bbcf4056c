package dev.cairn.djl;

import static dev.cairn.RetentionPolicy.Mode.MIN;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import ai.djl.Device;
import ai.djl.Model;
import ai.djl.engine.Engine;
import ai.djl.inference.Predictor;
import ai.djl.modality.nlp.DefaultVocabulary;
import ai.djl.modality.nlp.Vocabulary;
import ai.djl.modality.nlp.embedding.TrainableWordEmbedding;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.AbstractBlock;
import ai.djl.nn.Activation;
import ai.djl.nn.Block;
import ai.djl.nn.Blocks;
import ai.djl.nn.SequentialBlock;
import ai.djl.nn.convolutional.Conv1d;
import ai.djl.nn.core.Linear;
import ai.djl.nn.norm.BatchNorm;
import ai.djl.nn.norm.LayerNorm;
import ai.djl.nn.recurrent.LSTM;
import ai.djl.repository.zoo.Criteria;
import ai.djl.repository.zoo.ZooModel;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.ParameterStore;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.ArrayDataset;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import ai.djl.translate.NoopTranslator;
import ai.djl.translate.TranslateException;
import ai.djl.util.PairList;
import com.google.gson.Gson;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.support.Child;
import dev.cairn.testkit.StorageExtension;
import java.io.IOException;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;

@ExtendWith(StorageExtension.class)
class ServingTest {
  private static final String TORCH_MODULE =
      """
      import json, sys, torch
      from safetensors.torch import load_file, save_file
      from torch import nn

      class Net(nn.Module):
          def __init__(self):
              super().__init__()
              self.words = nn.Embedding(10, 4)
              self.lstm = nn.LSTM(4, 6, num_layers=2, batch_first=True)
              self.head = nn.Sequential(
                  nn.LayerNorm(6), nn.Conv1d(5, 2, 3), nn.BatchNorm1d(2), nn.Tanh(), nn.Flatten(), nn.Linear(8, 3))

          def forward(self, ids):
              return self.head(self.lstm(self.words(ids))[0])

      torch.manual_seed(0)
      net = Net()
      ids = torch.arange(10).reshape(2, 5)
      """;

  /** The same layers as that module. */
  private static final class Net extends AbstractBlock {
    private final List<Block> layers = new ArrayList<>();

    Net() {
      Vocabulary words =
          new DefaultVocabulary(List.of("0", "1", "2", "3", "4", "5", "6", "7", "8", "9"));
      layers.add(addChildBlock("words", new TrainableWordEmbedding(words, 4)));
      layers.add(addChildBlock("lstm", LSTM.builder().setStateSize(6).setNumLayers(2).build()));
      layers.add(
          addChildBlock(
              "head",
              new SequentialBlock()
                  .add(LayerNorm.builder().axis(2).build())
                  .add(Conv1d.builder().setKernelShape(new Shape(3)).setFilters(2).build())
                  .add(BatchNorm.builder().build())
                  .add(Activation.tanhBlock())
                  .add(Blocks.batchFlattenBlock())
                  .add(Linear.builder().setUnits(3).build())));
    }

    @Override
    protected NDList forwardInternal(
        ParameterStore store, NDList data, boolean training, PairList<String, Object> params) {
      for (Block layer : layers) {
        data = layer.forward(store, data, training);
      }
      return data;
    }

    @Override
    protected void initializeChildBlocks(NDManager manager, DataType type, Shape... shapes) {
      for (Block layer : layers) {
        layer.initialize(manager, type, shapes);
        shapes = layer.getOutputShapes(shapes);
      }
    }

    @Override
    public Shape[] getOutputShapes(Shape[] shapes) {
      return new Shape[] {new Shape(shapes[0].get(0), 3)};
    }
  }

  @TempDir Path directory;

  private static Model blank() {
    Model model = Model.newInstance("tagger", Device.cpu());
    model.setBlock(new Net());
    return model;
  }

  private static float[] predict(Model model) throws TranslateException {
    return predict(model, model.getNDManager().arange(0, 10, 1, DataType.INT64).reshape(2, 5));
  }

  private static float[] predict(Model model, NDArray input) throws TranslateException {
    try (Predictor<NDList, NDList> predictor = model.newPredictor(new NoopTranslator())) {
      return predictor.predict(new NDList(input)).head().toFloatArray();
    }
  }

  /** Returns the model's outputs after the warm start, if there is one, and after training. */
  private static List<float[]> train(
      StorageManager storage, String name, int epochs, Weights warmStart) throws Exception {
    Engine.getInstance().setRandomSeed(5);
    Optimizer adam = Optimizer.adam().optLearningRateTracker(Tracker.fixed(0.01f)).build();
    try (Model model = blank();
        Trainer trainer =
            model.newTrainer(
                new DefaultTrainingConfig(Loss.softmaxCrossEntropyLoss()).optOptimizer(adam));
        Run run = Job.run(storage, name)) {
      model.setProperty("classes", "nöun, verb, other");
      NDArray ids = model.getNDManager().randomInteger(0, 10, new Shape(24, 5), DataType.INT64);
      Dataset data =
          new ArrayDataset.Builder()
              .setData(ids)
              .optLabels(ids.get(":, 4").mod(3))
              .setSampling(8, true)
              .build();
      trainer.initialize(new Shape(1, 5));
      if (warmStart != null) {
        warmStart.named(Weights.torchNamesOf(model.getBlock())).loadInto(model);
      }
      float[] before = predict(model);
      try (DjlCheckpointer checkpoints = DjlCheckpointer.builder(run, trainer, adam).build()) {
        checkpoints.fit(epochs, data, null);
      }
      return List.of(before, predict(model));
    }
  }

  private static Model best(StorageManager storage) throws IOException {
    Model model = blank();
    Run.reader(storage, "job").best("train_loss", MIN, found -> Weights.of(found).loadInto(model));
    return model;
  }

  private static ZooModel<NDList, NDList> throughCriteria(Path exported, Block block)
      throws Exception {
    return Criteria.builder()
        .setTypes(NDList.class, NDList.class)
        .optModelPath(exported)
        .optBlock(block)
        .build()
        .loadModel();
  }

  @Test
  void theBestCheckpointIsServedWithoutATrainerAndExportedForDjl(StorageManager storage)
      throws Exception {
    float[] expected = train(storage, "job", 3, null).get(1);
    Path exported = directory.resolve("new/export");
    try (Model model = best(storage)) {
      assertThat(predict(model)).isEqualTo(expected);
      model.setProperty("Epoch", "12345");
      Exports.toDjl(model, exported);
      assertThatThrownBy(() -> Exports.toPyTorch(model, exported))
          .isInstanceOf(FileAlreadyExistsException.class);
      assertThatThrownBy(
              () -> Exports.toPyTorch(model, directory.resolve("new/clash"), name -> "same"))
          .hasMessageContaining("both be named same");
    }
    assertThat(exported.getParent().toFile().list()).containsExactly("export");
    try (Model zoo = throughCriteria(exported, new Net());
        Model loaded = blank()) {
      loaded.load(exported);
      for (Model model : List.of(zoo, loaded)) {
        assertThat(predict(model)).isEqualTo(expected);
        assertThat(model.getProperty("classes")).isEqualTo("nöun, verb, other");
      }
    }
  }

  @Test
  void aTorchScriptModuleIsExportedWithItsCode(StorageManager storage) throws Exception {
    try (Job job = new Job(Job.Recipe.SCRIPT)) {
      job.fit(storage, "job", 1);
      job.model.setProperty("classes", "3");
      Exports.toDjl(job.model, directory);
      try (Model zoo = throughCriteria(directory, null)) {
        Shape row = new Shape(1, 4);
        assertThat(predict(zoo, zoo.getNDManager().ones(row)))
            .isEqualTo(predict(job.model, job.model.getNDManager().ones(row)));
        assertThat(zoo.getProperty("classes")).isEqualTo("3");
      }
    }
  }

  @Test
  void aModuleThatIsExportedInTheMidstOfTrainingKeepsItsBuffersAsBuffers(StorageManager storage)
      throws Exception {
    try (Job job = new Job(Job.Recipe.SCRIPT);
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints = job.checkpoints(run).build()) {
      checkpoints.fit(1, job.data, null);
      Exports.toDjl(job.model, directory);
      assertThat(directory.toFile().list()).containsOnly("script.pt", "serving.properties");
      try (Model zoo = throughCriteria(directory, null)) {
        assertThat(Job.weights(zoo)).containsOnlyKeys(job.weights().keySet());
        Shape row = new Shape(1, 4);
        assertThat(predict(zoo, zoo.getNDManager().ones(row)))
            .isEqualTo(predict(job.model, job.model.getNDManager().ones(row)));
      }
    }
  }

  @Test
  void aBlankBlockIsRefusedWithoutShapesAndLeftNanByAMismatch(StorageManager storage)
      throws Exception {
    try (Job job = new Job(Job.Recipe.ADAM);
        Model model = Model.newInstance("wider", Device.cpu())) {
      job.fit(storage, "job", 1);
      model.setBlock(Job.mlp(7));
      assertThatThrownBy(() -> Exports.toDjl(model, directory)).hasMessageContaining("no weights");
      assertThatThrownBy(() -> Weights.of(Job.fixture("torch.safetensors")).loadInto(model))
          .hasMessageContaining("block.initialize");
      assertThatThrownBy(
              () -> Run.reader(storage, "job").latest(found -> Weights.of(found).loadInto(model)))
          .hasMessageContaining("01Linear_weight is F32 [7, 4]");
      assertThat(predict(model, model.getNDManager().ones(new Shape(1, 4)))[0]).isNaN();
    }
  }

  private static float[] python(String script, Path directory) throws IOException {
    String printing = TORCH_MODULE + script + "print(net.eval()(ids).flatten().tolist())";
    return new Gson()
        .fromJson(
            Child.run(List.of("python", "-c", printing, directory.toString())), float[].class);
  }

  @Test
  @Tag("external")
  void aFineTuneFromShardsInBf16ResumesIsServedAndAgreesWithPyTorch(StorageManager storage)
      throws Exception {
    float[] pretrained =
        python(
            """
        net(ids)
        state = net.bfloat16().state_dict()
        files = {name: f"model-0000{i % 2 + 1}-of-00002.safetensors" for i, name in enumerate(state)}
        for file in set(files.values()):
            save_file({name: state[name] for name in state if files[name] == file}, f"{sys.argv[1]}/{file}")
        json.dump({"metadata": {}, "weight_map": files}, open(sys.argv[1] + "/model.safetensors.index.json", "w"))
        net.float()
        """,
            directory);
    assertThat(train(storage, "job", 1, Weights.of(directory)).get(0))
        .containsExactly(pretrained, within(1e-5f));
    float[] tuned = train(storage, "job", 3, Weights.of(directory)).get(1);
    train(storage, "unbroken", 3, Weights.of(directory));
    assertThat(Job.result(storage, "job")).isEqualTo(Job.result(storage, "unbroken"));

    try (Model model = best(storage)) {
      Exports.toDjl(model, directory.resolve("djl"));
      Exports.toPyTorch(model, directory.resolve("torch"));
    }
    try (Model zoo = throughCriteria(directory.resolve("djl"), new Net())) {
      assertThat(predict(zoo)).isEqualTo(tuned).isNotEqualTo(pretrained);
    }
    assertThat(
            python(
                "net.load_state_dict(load_file(sys.argv[1] + '/torch/model.safetensors'), strict=True)\n",
                directory))
        .containsExactly(tuned, within(1e-5f));
  }

  @Test
  void aBidirectionalLayerThatDjlGetsWrongIsWarnedOf() throws Throwable {
    try (Model model = Model.newInstance("both", Device.cpu())) {
      model.setBlock(LSTM.builder().setStateSize(4).setNumLayers(1).optBidirectional(true).build());
      model.getBlock().initialize(model.getNDManager(), DataType.FLOAT32, new Shape(1, 2, 4));
      assertThat(Job.logOf(() -> Exports.toPyTorch(model, directory)))
          .contains("optHasBiases(false)");
    }
  }
}
