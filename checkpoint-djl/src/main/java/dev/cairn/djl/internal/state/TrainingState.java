package dev.cairn.djl.internal.state;

import static dev.cairn.djl.internal.engine.DjlReflection.callPyTorch;
import static dev.cairn.djl.internal.engine.DjlReflection.isPyTorch;
import static dev.cairn.djl.internal.engine.DjlReflection.writeField;

import ai.djl.engine.Engine;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.nn.Parameter;
import ai.djl.training.Trainer;
import ai.djl.training.optimizer.Optimizer;
import dev.cairn.Checkpoint;
import dev.cairn.Ranks;
import dev.cairn.Run;
import dev.cairn.StorageMetadata;
import dev.cairn.djl.IncompatibleCheckpointException;
import dev.cairn.djl.internal.engine.LiveTensor;
import dev.cairn.djl.internal.engine.TensorMemory;
import dev.cairn.djl.internal.tensors.ShardLayout;
import dev.cairn.djl.internal.tensors.StoredTensors;
import dev.cairn.djl.internal.tensors.TensorFiles;
import java.io.Closeable;
import java.io.IOException;
import java.util.ArrayList;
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
public final class TrainingState implements Closeable {
  private static final Logger log = LoggerFactory.getLogger(TrainingState.class);
  private static final String TRACKED_FAMILY = "extra";

  /** One attempt to load, by way of a run. */
  public interface Loading {
    Optional<StorageMetadata> with(Run.Loader<StorageMetadata> loader) throws IOException;
  }

  /** Tells one moment's state from another's, as far as training and the user's values go. */
  public record Version(TrainingCursor.Place place, long userChanges) {}

  public final NDManager manager;
  public final TrainingCursor cursor;
  public final UserData user = new UserData();

  /** What the run's newest checkpoint holds, where this rank knows it. */
  public @Nullable Version committed;

  private final Trainer trainer;
  private final Ranks ranks;
  private final OptimizerState optimizer;
  private final ModelState model;
  private final List<LiveTensor> tracked = new ArrayList<>();
  private boolean halfLoaded;

  public TrainingState(
      Trainer trainer, Optimizer optimizer, Map<String, NDArray> arrays, Ranks ranks, long seed)
      throws IOException {
    this.trainer = trainer;
    this.ranks = ranks;
    this.manager = trainer.getManager();
    this.cursor = new TrainingCursor(manager.getEngine(), ranks.rank(), seed);
    this.optimizer = new OptimizerState(optimizer, manager);
    arrays.forEach((name, array) -> tracked.add(LiveTensor.of(name, array)));
    TrainerChecks.checkSetup(trainer, optimizer);
    this.model = new ModelState(trainer.getModel().getBlock(), manager);
    try {
      TrainerChecks.checkArrays(trainer, model.parameters());
    } catch (IllegalArgumentException e) {
      model.close();
      throw e;
    }
  }

  public Version version() {
    return new Version(cursor.place(), user.changes);
  }

  /** Returns whether the run lacks this state. Only the chief can tell. */
  public boolean isUnsaved() {
    return ranks.isChief() && !version().equals(committed);
  }

  /** Lays the state out for {@code writers} ranks, and returns this rank's part. */
  public Capture capture(int writers, long maxShardBytes, NDManager scope) throws IOException {
    Map<String, Parameter> parameters = model.parameters();
    TrainerChecks.checkArrays(trainer, parameters);
    ShardLayout<LiveTensor> layout = new ShardLayout<>(ranks.rank(), writers, maxShardBytes);
    layout.add(ModelState.FAMILY, model.tensors(scope));
    layout.add(OptimizerState.FAMILY, optimizer.tensors(parameters));
    if (!tracked.isEmpty()) {
      layout.add(TRACKED_FAMILY, tracked);
    }
    Map<String, byte[]> smallFiles = new TreeMap<>();
    if (ranks.isChief()) {
      smallFiles.putAll(user.files);
      smallFiles.putAll(layout.indexes());
      smallFiles.put(TrainingRecord.FILE, describe(parameters).encode());
    }
    return new Capture(layout.ownShards(), smallFiles);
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
        user.values,
        List.copyOf(user.files.keySet()));
  }

  /** Returns what, besides the state, decides the last bits of the next step. */
  private Map<String, String> environment() {
    Engine engine = manager.getEngine();
    Map<String, String> environment = new TreeMap<>();
    environment.put("engine", engine.getEngineName() + " " + engine.getVersion());
    environment.put("device", trainer.getDevices()[0].getDeviceType());
    environment.put("world_size", Integer.toString(ranks.worldSize()));
    if (isPyTorch(engine)) {
      environment.put("threads", callPyTorch(engine, "getNumThreads").toString());
    }
    return environment;
  }

  /**
   * Loads in place, so that no second copy of the model is needed. If that fails after the first
   * tensor was touched, and no older checkpoint overwrites it, the whole model is set to NaN.
   */
  public Optional<StorageMetadata> restore(Loading loading) throws IOException {
    try {
      Optional<StorageMetadata> loaded = loading.with(this::load);
      if (halfLoaded && loaded.isEmpty()) {
        throw new IOException(
            "The model is half-loaded, and the run has no checkpoint left. Build the model anew");
      } else if (cursor.inStep && loaded.isEmpty()) {
        throw new IOException(
            "Training stopped in the middle of a step, and the run has no checkpoint to go back to. Build the model anew");
      }
      halfLoaded = false;
      return loaded;
    } catch (IOException | RuntimeException e) {
      if (halfLoaded) {
        log.error("The restore failed part-way. The model is now NaN, until a resume succeeds");
        try (NDManager scope = manager.newSubManager()) {
          TensorMemory.fillWithNaN(model.tensors(scope), scope);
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
    StoredTensors storedTracked = StoredTensors.open(files, TRACKED_FAMILY);
    Map<String, byte[]> userFiles = new HashMap<>();
    for (String name : saved.files()) {
      userFiles.put(name, checkpoint.readAllBytes(name));
    }
    Map<String, Parameter> parameters = model.parameters();
    try (NDManager scope = manager.newSubManager()) {
      List<LiveTensor> tensors = model.tensors(scope);
      List<String> differences = new ArrayList<>(storedModel.differences(tensors, name -> false));
      differences.addAll(optimizer.differences(saved.optimizer(), storedOptimizer, parameters));
      for (String difference : storedTracked.differences(tracked, name -> false)) {
        differences.add("the tracked array " + difference);
      }
      if (!differences.isEmpty()) {
        throw new IncompatibleCheckpointException(checkpoint.toString(), differences);
      }
      halfLoaded = true;
      TensorMemory.load(storedModel, tensors, scope);
      List<LiveTensor> slots = optimizer.prepare(saved.optimizer(), storedOptimizer, parameters);
      TensorMemory.load(storedOptimizer, slots, scope);
      TensorMemory.load(storedTracked, tracked, scope);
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
      writeField(trainer, Trainer.class, "gradientsChecked", true);
    }
    ListenerState.setEpoch(trainer, cursor.epoch);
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
