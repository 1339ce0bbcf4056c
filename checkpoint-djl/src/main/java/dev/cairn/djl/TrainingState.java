package dev.cairn.djl;

import ai.djl.Device;
import ai.djl.engine.Engine;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.nn.Parameter;
import ai.djl.training.LocalParameterServer;
import ai.djl.training.ParameterStore;
import ai.djl.training.Trainer;
import ai.djl.training.optimizer.Optimizer;
import dev.cairn.Checkpoint;
import dev.cairn.Ranks;
import dev.cairn.Run;
import dev.cairn.StorageMetadata;
import java.io.Closeable;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Everything that training must get back to go on as if it had never stopped. */
final class TrainingState implements Closeable {
  private static final Logger log = LoggerFactory.getLogger(TrainingState.class);
  private static final String EXTRA = "extra";

  /** What one rank writes for one save. The tensors are live, and the small files are copies. */
  record Capture(List<Shards.Shard> shards, Map<String, byte[]> smallFiles) {
    long tensorBytes() {
      return shards.stream().mapToLong(Shards.Shard::dataBytes).sum();
    }
  }

  /** One attempt to load, by way of a run. */
  interface Loading {
    Optional<StorageMetadata> with(Run.Loader<StorageMetadata> loader) throws IOException;
  }

  /** Tells one moment's state from another's, as far as training and the user's values go. */
  record Version(Position position, long userChanges) {}

  final Cursor cursor;
  final UserState user = new UserState();

  /** What the run's newest checkpoint holds, where this rank knows it. */
  @Nullable Version committed;

  private final Trainer trainer;
  private final Ranks ranks;
  private final OptimizerState optimizer;
  private final ModelState model;
  private final List<Tensor> extra = new ArrayList<>();
  private boolean overwritten;

  TrainingState(
      Trainer trainer, Optimizer optimizer, Map<String, NDArray> tracked, Ranks ranks, long seed)
      throws IOException {
    this.trainer = trainer;
    this.ranks = ranks;
    this.cursor = new Cursor(trainer.getManager().getEngine(), ranks.rank(), seed);
    this.optimizer = new OptimizerState(optimizer);
    tracked.forEach((name, array) -> extra.add(new Tensor(name, array, false, false)));
    checkTrainer(optimizer);
    Listeners.check(trainer);
    this.model = new ModelState(trainer.getModel().getBlock(), trainer.getManager());
    try {
      checkArrays(model.parameters());
    } catch (IllegalArgumentException e) {
      model.close();
      throw e;
    }
  }

  Version version() {
    return new Version(cursor.position(), user.changes());
  }

  /** Returns whether the run lacks this state. Only the chief can tell. */
  boolean isUnsaved() {
    return ranks.isChief() && !version().equals(committed);
  }

  private ParameterStore parameterStore() {
    return Internals.get(trainer, Trainer.class, "parameterStore");
  }

  private void checkTrainer(Optimizer given) {
    if (trainer.getDevices().length != 1) {
      throw new IllegalArgumentException(
          "The trainer uses the devices "
              + Arrays.toString(trainer.getDevices())
              + ", and keeps private copies of the state for each, which cannot be captured."
              + " Give it one with optDevices, and run one process for each device");
    }
    Object server = Internals.get(parameterStore(), ParameterStore.class, "parameterServer");
    if (server instanceof LocalParameterServer
        && !given.equals(
            Internals.<Optimizer>get(server, LocalParameterServer.class, "optimizer"))) {
      throw new IllegalArgumentException(
          "This optimizer is not the one that the trainer uses. Pass the same object to optOptimizer");
    }
  }

  private void checkArrays(Map<String, Parameter> parameters) {
    Device device = trainer.getDevices()[0];
    parameters.forEach(
        (name, parameter) -> {
          NDArray array = parameter.getArray();
          if (!array.getDevice().equals(device)) {
            throw new IllegalArgumentException(
                "%s is on %s, so the trainer works on a private copy on %s. Create the model on that device"
                    .formatted(name, array.getDevice(), device));
          } else if (!array
              .getUid()
              .equals(parameterStore().getValue(parameter, device, true).getUid())) {
            throw new IllegalArgumentException(
                "The trainer no longer trains the model's "
                    + name
                    + ", as happens when Model.load comes after trainer.initialize. Load first, or use Weights");
          }
        });
  }

  /** Lays the state out for {@code writers} ranks, and returns this rank's part. */
  Capture capture(int writers, long maxShardBytes, NDManager scope) throws IOException {
    Map<String, Parameter> parameters = model.parameters();
    checkArrays(parameters);
    Shards shards = new Shards(writers, maxShardBytes);
    shards.add(ModelState.FAMILY, model.tensors(scope));
    shards.add(OptimizerState.FAMILY, optimizer.tensors(parameters));
    if (!extra.isEmpty()) {
      shards.add(EXTRA, extra);
    }
    Map<String, byte[]> smallFiles = new TreeMap<>();
    if (ranks.isChief()) {
      smallFiles.putAll(user.files());
      smallFiles.putAll(shards.indexes());
      smallFiles.put(TrainingRecord.FILE, describe(parameters).encode());
    }
    return new Capture(shards.writtenBy(ranks.rank()), smallFiles);
  }

  private TrainingRecord describe(Map<String, Parameter> parameters) {
    return new TrainingRecord(
        TrainingRecord.VERSION,
        cursor.step,
        cursor.epoch,
        cursor.batch,
        cursor.examples,
        cursor.datasetSize,
        Double.toString(cursor.lossSum),
        cursor.lossCount,
        cursor.seed,
        environment(),
        model.frozen(),
        optimizer.describe(parameters),
        user.values(),
        List.copyOf(user.files().keySet()));
  }

  /** Returns what, besides the state, decides the last bits of the next step. */
  private Map<String, String> environment() {
    Engine engine = trainer.getManager().getEngine();
    Map<String, String> environment = new TreeMap<>();
    environment.put("engine", engine.getEngineName() + " " + engine.getVersion());
    environment.put("device", trainer.getDevices()[0].getDeviceType());
    environment.put("world_size", Integer.toString(ranks.worldSize()));
    if (engine.getEngineName().equals("PyTorch")) {
      environment.put("threads", Internals.callPyTorch(engine, "getNumThreads").toString());
    }
    return environment;
  }

  /**
   * Loads in place, so that no second copy of the model is needed. If that fails after the first
   * tensor was touched, and no older checkpoint overwrites it, the whole model is spoiled.
   */
  Optional<StorageMetadata> restore(Loading loading) throws IOException {
    try {
      Optional<StorageMetadata> loaded = loading.with(this::load);
      if (overwritten && loaded.isEmpty()) {
        throw new IOException(
            "The model is half-loaded, and the run has no checkpoint left. Build the model anew");
      } else if (cursor.inStep && loaded.isEmpty()) {
        throw new IOException(
            "Training stopped in the middle of a step, and the run has no checkpoint to go back to. Build the model anew");
      }
      overwritten = false;
      return loaded;
    } catch (IOException | RuntimeException e) {
      if (overwritten) {
        log.error("The restore failed part-way. The model is now NaN, until a resume succeeds");
        try (NDManager scope = trainer.getManager().newSubManager()) {
          TensorMemory.spoil(model.tensors(scope).stream().map(Tensor::array).toList(), scope);
        }
      }
      throw e;
    }
  }

  private StorageMetadata load(Checkpoint checkpoint) throws IOException {
    TrainingRecord saved = TrainingRecord.read(checkpoint);
    TensorFiles files = new TensorFiles.InCheckpoint(checkpoint);
    StoredTensors storedModel = StoredTensors.open(files, ModelState.FAMILY);
    StoredTensors storedOptimizer = StoredTensors.open(files, OptimizerState.FAMILY);
    StoredTensors storedExtra = StoredTensors.open(files, EXTRA);
    Map<String, byte[]> userFiles = new HashMap<>();
    for (String name : saved.files()) {
      userFiles.put(name, checkpoint.readAllBytes(name));
    }
    Map<String, Parameter> parameters = model.parameters();
    try (NDManager scope = trainer.getManager().newSubManager()) {
      List<Tensor> tensors = model.tensors(scope);
      List<String> differences = new ArrayList<>(storedModel.differences(tensors, name -> false));
      differences.addAll(optimizer.differences(saved.optimizer(), storedOptimizer, parameters));
      storedExtra
          .differences(extra, name -> false)
          .forEach(line -> differences.add("the tracked array " + line));
      if (!differences.isEmpty()) {
        throw new IncompatibleCheckpointException(checkpoint, differences);
      }
      overwritten = true;
      storedModel.load(tensors, scope);
      storedOptimizer.load(
          optimizer.prepare(saved.optimizer(), storedOptimizer, parameters, trainer.getManager()),
          scope);
      storedExtra.load(extra, scope);
    }
    model.dropGradients();
    if (!Set.copyOf(model.frozen()).equals(Set.copyOf(saved.frozen()))) {
      log.warn(
          "{} has {} frozen, and that replaces {}. To change it, freeze or unfreeze after resume()",
          checkpoint.metadata(),
          saved.frozen(),
          model.frozen());
    }
    model.freezeExactly(Set.copyOf(saved.frozen()));
    cursor.restore(saved);
    if (cursor.step > 0) {
      // DJL refuses gradients that sum to zero, but an unbroken run is past that check.
      Internals.set(trainer, Trainer.class, "gradientsChecked", true);
    }
    Listeners.setEpoch(trainer, cursor.epoch);
    user.replace(saved.values(), userFiles);
    if (!saved.environment().equals(environment())) {
      log.warn(
          "{} was saved with {}, and this is {}. Training goes on, but not bit for bit",
          checkpoint.metadata(),
          saved.environment(),
          environment());
    }
    return checkpoint.metadata();
  }

  @Override
  public void close() throws IOException {
    model.close();
  }
}
