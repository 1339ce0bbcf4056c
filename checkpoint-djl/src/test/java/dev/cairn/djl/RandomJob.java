package dev.cairn.djl;

import static dev.cairn.RetentionPolicy.Mode.MAX;

import ai.djl.Device;
import ai.djl.Model;
import ai.djl.engine.Engine;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Activation;
import ai.djl.nn.Block;
import ai.djl.nn.Blocks;
import ai.djl.nn.Parameter;
import ai.djl.nn.SequentialBlock;
import ai.djl.nn.convolutional.Conv1d;
import ai.djl.nn.core.Linear;
import ai.djl.nn.norm.BatchNorm;
import ai.djl.nn.norm.Dropout;
import ai.djl.nn.norm.LayerNorm;
import ai.djl.nn.recurrent.LSTM;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.EasyTrain;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.ArrayDataset;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.evaluator.Accuracy;
import ai.djl.training.listener.EpochTrainingListener;
import ai.djl.training.listener.EvaluatorTrainingListener;
import ai.djl.training.listener.TrainingListener;
import ai.djl.training.listener.TrainingListenerAdapter;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import dev.cairn.Preemption;
import dev.cairn.Run;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.SplittableRandom;

/** One start of a job whose every choice follows from a seed. */
final class RandomJob implements AutoCloseable {
  static final int EPOCHS = 4;
  private static final int WIDTH = 4;

  enum Loop {
    FIT,
    COUNTING_BATCHES,
    COUNTING_STEPS
  }

  /** What happens at the nth batch of a start. */
  record Mishap(int batch, boolean preemption) {
    static final Mishap NONE = new Mishap(-1, false);
  }

  private final SplittableRandom random;
  private final List<String> choices = new ArrayList<>();
  private final List<Model> models = new ArrayList<>();
  private final Preemption preemption = Preemption.on(Set.of());
  private final Mishap mishap;
  private final Loop loop;
  private final int accumulation;
  private final int devices;
  private final Trainer trainer;
  private final Optimizer optimizer;
  private final Dataset data;
  private final List<Parameter> frozen = new ArrayList<>();
  private final boolean thaws;
  private final boolean averages;
  private Trainer critic;
  private Optimizer criticOptimizer;
  private Model teacher;
  private NDArray average;
  private int batches;
  long resumedAt;

  RandomJob(long seed, Mishap mishap) throws Exception {
    this.random = new SplittableRandom(seed);
    this.mishap = mishap;
    Engine.getInstance().setRandomSeed((int) seed);
    loop = choose("loop", Loop.values());
    accumulation = choose("accumulation", 1, 1, 2, 3);
    String kind = choose("model", "blocks", "blocks", "blocks", "blocks", "script.pt", "tied.pt");
    devices = kind.equals("blocks") ? choose("devices", 1, 1, 1, 2, 3) : 1;
    Model model = newModel();
    if (kind.equals("blocks")) {
      model.setBlock(layers());
    } else {
      model.load(Job.fixture(kind), null, Map.of("trainParam", "true"));
    }
    NDManager manager = model.getNDManager();
    int examples = choose("examples", 18, 24, 30);
    data =
        new ArrayDataset.Builder()
            .setData(manager.randomNormal(new Shape(examples, WIDTH)))
            .optLabels(manager.randomInteger(0, 3, new Shape(examples), DataType.INT64))
            .setSampling(6, true)
            .build();
    optimizer = optimizer();
    trainer = newTrainer(model, optimizer, devices, new Hooks());
    List<Parameter> parameters = model.getBlock().getParameters().values();
    if (kind.equals("blocks") && devices == 1 && choose("shared array", false, false, true)) {
      parameters
          .get(2)
          .getArray()
          .intern(parameters.get(0).getArray().toDevice(Device.cpu(), true));
    } else if (!kind.equals("tied.pt")) {
      parameters.stream()
          .skip(1)
          .filter(each -> each.requiresGradient() && random.nextInt(5) == 0)
          .forEach(frozen::add);
      frozen.forEach(parameter -> parameter.freeze(true));
    }
    SimulatedDevices.separate(trainer);
    thaws = choose("thaws", false, true);
    averages = choose("averages", false, true);
    if (choose("critic", false, false, true)) {
      criticOptimizer = choose("shared optimizer", false, true) ? optimizer : optimizer();
      critic =
          newTrainer(newModel(Job.mlp(3)), criticOptimizer, 1, new TrainingListenerAdapter() {});
    }
    if (choose("teacher", false, false, true)) {
      teacher = newModel(Linear.builder().setUnits(2).build());
      teacher.getBlock().initialize(teacher.getNDManager(), DataType.FLOAT32, new Shape(1, WIDTH));
      teacher.getBlock().freezeParameters(true);
    }
  }

  @SafeVarargs
  private <T> T choose(String what, T... options) {
    T chosen = options[random.nextInt(options.length)];
    choices.add(what + "=" + chosen);
    return chosen;
  }

  private Model newModel() {
    models.add(Model.newInstance("random", Device.cpu()));
    return models.get(models.size() - 1);
  }

  private Model newModel(Block block) {
    Model model = newModel();
    model.setBlock(block);
    return model;
  }

  private static Trainer newTrainer(
      Model model, Optimizer optimizer, int devices, TrainingListener listener) throws Exception {
    Trainer trainer =
        model.newTrainer(
            new DefaultTrainingConfig(Loss.softmaxCrossEntropyLoss())
                .optOptimizer(optimizer)
                .optDevices(SimulatedDevices.create(devices))
                .addEvaluator(new Accuracy())
                .addTrainingListeners(
                    new EpochTrainingListener(), new EvaluatorTrainingListener(), listener));
    trainer.initialize(new Shape(1, WIDTH));
    return trainer;
  }

  private Block layers() {
    Block first = Linear.builder().setUnits(WIDTH).build();
    SequentialBlock block =
        new SimulatedDevices.Sequence()
            .add(first)
            .add(Activation.tanhBlock())
            .add(Linear.builder().setUnits(WIDTH).build());
    for (int more = random.nextInt(4); more > 0; more--) {
      switch (choose(
          "layer", "batch norm", "layer norm", "dropout", "convolution", "lstm", "first again")) {
        case "batch norm" -> block.add(BatchNorm.builder().build());
        case "layer norm" -> block.add(LayerNorm.builder().build());
        case "dropout" -> block.add(Dropout.builder().optRate(0.2f).build());
        case "convolution" ->
            block.add(
                inSequence(Conv1d.builder().setKernelShape(new Shape(1)).setFilters(2).build()));
        case "lstm" ->
            block.add(
                inSequence(
                    LSTM.builder().setStateSize(2).setNumLayers(2).optDropRate(0.2f).build()));
        default -> block.add(first);
      }
    }
    return block.add(Linear.builder().setUnits(3).build());
  }

  private static Block inSequence(Block layer) {
    return new SequentialBlock()
        .addSingleton(x -> x.reshape(-1, 2, 2))
        .add(layer)
        .add(Blocks.batchFlattenBlock());
  }

  private Optimizer optimizer() {
    Tracker drops =
        Tracker.multiFactor()
            .setBaseValue(0.05f)
            .setSteps(new int[] {3, 7})
            .optFactor(0.5f)
            .build();
    Tracker schedule =
        switch (choose("schedule", "fixed", "drops", "warm-up", "cosine", "cyclical")) {
          case "drops" -> drops;
          case "warm-up" ->
              Tracker.warmUp()
                  .optWarmUpSteps(3)
                  .optWarmUpBeginValue(0.01f)
                  .setMainTracker(drops)
                  .build();
          case "cosine" ->
              Tracker.cosine().setBaseValue(0.05f).optFinalValue(0.01f).setMaxUpdates(12).build();
          case "cyclical" -> Tracker.cyclical().optStepSizeUp(3).build();
          default -> Tracker.fixed(0.03f);
        };
    float decay = choose("decay", 0f, 0.01f);
    return switch (choose("optimizer", "sgd", "momentum", "adam", "adamw")) {
      case "sgd" -> Optimizer.sgd().setLearningRateTracker(schedule).optWeightDecays(decay).build();
      case "momentum" ->
          Optimizer.sgd()
              .setLearningRateTracker(schedule)
              .optWeightDecays(decay)
              .optMomentum(0.9f)
              .build();
      case "adam" ->
          Optimizer.adam().optLearningRateTracker(schedule).optWeightDecays(decay).build();
      default -> Optimizer.adamW().optLearningRateTracker(schedule).optWeightDecays(decay).build();
    };
  }

  /** All that the job does beside training its first model, and its mishap. */
  private final class Hooks extends TrainingListenerAdapter {
    @Override
    public void onTrainingBatch(Trainer ignored, BatchData results) {
      if (batches++ == mishap.batch()) {
        if (!mishap.preemption()) {
          throw new Job.Death();
        }
        preemption.request("the test");
      }
      Batch batch = results.getBatch();
      NDArray seen =
          trainer.getModel().getBlock().getParameters().valueAt(1).getArray().stopGradient().mean();
      if (averages) {
        average = average == null ? seen.duplicate() : average.mul(0.9f).add(seen);
        average.attach(trainer.getManager());
      }
      if (teacher != null) {
        teacher.getBlock().getParameters().get("bias").getArray().addi(seen);
      }
      if (critic != null) {
        EasyTrain.trainBatch(critic, batch);
        if (batch.getProgress() % 12 == 0) {
          critic.step();
        }
      }
    }

    @Override
    public void onEpoch(Trainer ignored) {
      if (thaws && trainer.getTrainingResult().getEpoch() == 2) {
        frozen.forEach(parameter -> parameter.freeze(false));
      }
    }
  }

  /** Returns what the job has learned and reports, or nothing if it was preempted. */
  Optional<List<Object>> train(Run run) throws Exception {
    DjlCheckpointer.Builder builder =
        DjlCheckpointer.builder(run, trainer, optimizer)
            .stopOn(preemption)
            .mode(choose("mode", SaveMode.values()))
            .maxShardBytes(choose("shard", 100, 1 << 20))
            .track("average", () -> average, restored -> average = restored);
    if (!mishap.equals(Mishap.NONE)) {
      builder.everySteps(mishap.batch() % 3 + 1);
    }
    if (critic != null) {
      builder.add("critic", critic, criticOptimizer);
    }
    if (teacher != null) {
      builder.add("teacher", teacher);
    }
    if (loop == Loop.FIT) {
      builder.accumulate(accumulation);
      if (choose("stops early", false, true)) {
        builder.stopEarly(EarlyStopping.patience(2, "val_acc", MAX).endOnBest());
      }
    }
    try (DjlCheckpointer checkpoints = builder.build()) {
      checkpoints.resume();
      resumedAt = checkpoints.position().step();
      List<Object> outcome = new ArrayList<>();
      if (loop == Loop.FIT) {
        FitResult result = checkpoints.fit(EPOCHS, data, data);
        if (result.preempted()) {
          return Optional.empty();
        }
        outcome.add(result.history());
      } else if (!ownLoop(checkpoints)) {
        return Optional.empty();
      }
      outcome.add(Map.copyOf(trainer.getTrainingResult().getEvaluations()));
      models.forEach(model -> outcome.add(Job.weights(model)));
      return Optional.of(outcome);
    }
  }

  /** Its accumulation runs on across the ends of epochs. */
  private boolean ownLoop(DjlCheckpointer checkpoints) throws Exception {
    UserState state = checkpoints.userState();
    while (checkpoints.position().epoch() < EPOCHS) {
      for (Batch batch : checkpoints.batches(data)) {
        long taken = state.getLong("batches").orElse(0) + 1;
        state.put("batches", taken);
        try (batch) {
          EasyTrain.trainBatch(trainer, batch);
          if (taken % accumulation == 0) {
            trainer.step();
          }
        }
        if ((loop == Loop.COUNTING_BATCHES || taken % accumulation == 0)
            && !checkpoints.afterStep()) {
          return false;
        }
      }
      EasyTrain.evaluateDataset(trainer, data);
      trainer.notifyListeners(listener -> listener.onEpoch(trainer));
      if (!checkpoints.afterEpoch(Map.of())) {
        return false;
      }
    }
    checkpoints.saveOnAllRanks();
    return true;
  }

  @Override
  public String toString() {
    return choices.toString();
  }

  @Override
  public void close() {
    preemption.close();
    models.forEach(Model::close);
  }
}
