package dev.cairn.djl;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import ai.djl.Device;
import ai.djl.MalformedModelException;
import ai.djl.Model;
import ai.djl.engine.Engine;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Activation;
import ai.djl.nn.Block;
import ai.djl.nn.Blocks;
import ai.djl.nn.SequentialBlock;
import ai.djl.nn.convolutional.Conv2d;
import ai.djl.nn.core.Linear;
import ai.djl.nn.norm.BatchNorm;
import ai.djl.nn.norm.Dropout;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.ArrayDataset;
import ai.djl.training.evaluator.Accuracy;
import ai.djl.training.listener.TrainingListener.Defaults;
import ai.djl.training.listener.TrainingListenerAdapter;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import ai.djl.translate.TranslateException;
import ai.djl.util.RandomUtils;
import dev.cairn.Ranks;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import java.io.ByteArrayOutputStream;
import java.io.Closeable;
import java.io.IOException;
import java.io.PrintStream;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.junit.jupiter.api.function.Executable;

/** A small training job, which can also run as a process that dies at a given step. */
final class Job implements Closeable {
  static final int BATCHES = 10;

  enum Recipe {
    /** Dropout, BatchNorm, momentum and a schedule. */
    CNN,
    ADAM,
    ADAMW,
    /** A TorchScript module with dropout and BatchNorm. */
    SCRIPT,
    /** A TorchScript module in which two layers have one weight, with Adam. */
    TIED
  }

  final Model model = Model.newInstance("test", Device.cpu());
  final Optimizer optimizer;
  final Trainer trainer;
  final ArrayDataset data;
  final List<Long> seen = new ArrayList<>();
  final List<Long> progress = new ArrayList<>();
  int dieAtBatch = -1;
  Runnable death =
      () -> {
        throw new Death();
      };
  Runnable onBatch = () -> {};

  static final class Death extends RuntimeException {
    private static final long serialVersionUID = 1L;
  }

  Job(Recipe recipe) throws IOException {
    this(recipe, optimizer(recipe), 6);
  }

  Job(Recipe recipe, Optimizer optimizer, int width) throws IOException {
    this.optimizer = optimizer;
    Engine.getInstance().setRandomSeed(7);
    NDManager manager = model.getNDManager();
    Shape input = recipe == Recipe.CNN ? new Shape(1, 6, 6) : new Shape(4);
    data =
        new ArrayDataset.Builder()
            .setData(manager.randomNormal(new Shape(8L * BATCHES - 3).addAll(input)))
            .optLabels(manager.randomInteger(0, 3, new Shape(8L * BATCHES - 3), DataType.INT64))
            .addTransform(x -> x.add(RandomUtils.nextFloat() / 100))
            .setSampling(8, true)
            .build();
    if (recipe == Recipe.SCRIPT || recipe == Recipe.TIED) {
      loadScript(model, recipe == Recipe.TIED ? "tied.pt" : "script.pt");
    } else {
      model.setBlock(recipe == Recipe.CNN ? cnn() : mlp(width));
    }
    trainer =
        model.newTrainer(
            new DefaultTrainingConfig(Loss.softmaxCrossEntropyLoss())
                .optOptimizer(optimizer)
                .optDevices(new Device[] {Device.cpu()})
                .addEvaluator(new Accuracy())
                .addTrainingListeners(Defaults.basic())
                .addTrainingListeners(new Watcher()));
    trainer.initialize(new Shape(1).addAll(input));
  }

  private final class Watcher extends TrainingListenerAdapter {
    private int batches;

    @Override
    public void onTrainingBatch(Trainer trainer, BatchData batch) {
      if (batches++ == dieAtBatch) {
        death.run();
      }
      batch.getBatch().getIndices().forEach(index -> seen.add((Long) index));
      progress.add(batch.getBatch().getProgress());
      onBatch.run();
    }
  }

  static Path fixture(String name) {
    return Path.of("src/test/resources", name);
  }

  private static void loadScript(Model model, String file) throws IOException {
    try {
      model.load(fixture(file), null, Map.of("trainParam", "true"));
    } catch (MalformedModelException e) {
      throw new IOException(e);
    }
  }

  static Block mlp(int width) {
    return new SequentialBlock()
        .add(Linear.builder().setUnits(width).build())
        .add(BatchNorm.builder().build())
        .add(Activation.reluBlock())
        .add(Dropout.builder().optRate(0.3f).build())
        .add(Linear.builder().setUnits(3).build());
  }

  private static Block cnn() {
    return new SequentialBlock()
        .add(Conv2d.builder().setKernelShape(new Shape(3, 3)).setFilters(4).build())
        .add(BatchNorm.builder().build())
        .add(Activation.reluBlock())
        .add(Dropout.builder().optRate(0.25f).build())
        .add(Blocks.batchFlattenBlock())
        .add(Linear.builder().setUnits(3).build());
  }

  static Optimizer optimizer(Recipe recipe) {
    Tracker schedule =
        Tracker.multiFactor()
            .setBaseValue(0.05f)
            .setSteps(new int[] {8, 21})
            .optFactor(0.5f)
            .build();
    return switch (recipe) {
      case CNN, SCRIPT ->
          Optimizer.sgd().setLearningRateTracker(schedule).optMomentum(0.9f).build();
      case ADAM, TIED -> Optimizer.adam().build();
      case ADAMW ->
          Optimizer.adamW().optLearningRateTracker(schedule).optWeightDecays(0.01f).build();
    };
  }

  DjlCheckpointer.Builder checkpoints(Run run) {
    return DjlCheckpointer.builder(run, trainer, optimizer).seed(42);
  }

  static Run run(StorageManager storage, String name) throws IOException {
    return Run.builder(storage, name).ranks(Ranks.single()).build();
  }

  /** Returns the steps of the checkpoints of the run "job", in commit order. */
  static List<Long> steps(StorageManager storage) throws IOException {
    return Run.reader(storage, "job").list().stream()
        .map(saved -> saved.step().orElseThrow())
        .toList();
  }

  /** Resumes and trains up to a total, with a save every third step. */
  void fit(StorageManager storage, String name, int epochs) throws IOException, TranslateException {
    try (Run run = run(storage, name);
        DjlCheckpointer checkpoints = checkpoints(run).everySteps(3).build()) {
      checkpoints.fit(epochs, data, data);
    }
  }

  /** Returns the result of three epochs with nothing in their way. */
  static Map<String, Object> unbroken(StorageManager storage, Recipe recipe) throws Exception {
    try (Job job = new Job(recipe);
        Run run = run(storage, "unbroken-" + recipe);
        DjlCheckpointer checkpoints =
            job.checkpoints(run).everySteps(1000).mode(SaveMode.FOREGROUND).build()) {
      Map<String, ByteBuffer> initial = job.weights();
      checkpoints.fit(3, job.data, job.data);
      assertThat(job.weights()).isNotEqualTo(initial);
    }
    return result(storage, "unbroken-" + recipe);
  }

  Map<String, ByteBuffer> weights() {
    return weights(model);
  }

  static Map<String, ByteBuffer> weights(Model model) {
    Map<String, ByteBuffer> weights = new TreeMap<>();
    model
        .getBlock()
        .getParameters()
        .forEach(p -> weights.put(p.getKey(), p.getValue().getArray().toByteBuffer()));
    return weights;
  }

  /** Returns the files and metrics of a run's newest checkpoint, for comparing bit by bit. */
  static Map<String, Object> result(StorageManager storage, String name) throws IOException {
    return Run.reader(storage, name)
        .latest(
            checkpoint -> {
              Map<String, Object> files = new TreeMap<>(checkpoint.metadata().metrics());
              for (String file : checkpoint.metadata().resources().keySet()) {
                files.put(file, ByteBuffer.wrap(checkpoint.readAllBytes(file)));
              }
              return files;
            })
        .orElseThrow();
  }

  /** Returns what is logged while an action runs. */
  static String logOf(Executable action) throws Throwable {
    ByteArrayOutputStream log = new ByteArrayOutputStream();
    PrintStream usual = System.err;
    System.setErr(new PrintStream(log, true, UTF_8));
    try {
      action.execute();
    } finally {
      System.setErr(usual);
    }
    return log.toString(UTF_8);
  }

  @Override
  public void close() {
    trainer.close();
    model.close();
  }

  /**
   * Takes a store and a batch, and trains three epochs of each recipe named, dying at that batch.
   */
  public static void main(String[] args) throws Exception {
    try (StorageManager storage = StorageManager.open(args[0])) {
      for (String recipe : List.of(args).subList(2, args.length)) {
        try (Job job = new Job(Recipe.valueOf(recipe))) {
          job.dieAtBatch = Integer.parseInt(args[1]);
          job.death = () -> Runtime.getRuntime().halt(137);
          job.fit(storage, recipe, 3);
        }
      }
    }
  }
}
