package dev.cairn.djl.internal.state;

import static dev.cairn.djl.internal.engine.DjlReflection.callPyTorch;
import static dev.cairn.djl.internal.engine.DjlReflection.isPyTorch;
import static java.util.Objects.requireNonNull;

import ai.djl.Device;
import ai.djl.engine.Engine;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.training.Trainer;
import dev.cairn.Checkpoint;
import dev.cairn.Ranks;
import dev.cairn.Run;
import dev.cairn.StorageMetadata;
import dev.cairn.djl.IncompatibleCheckpointException;
import dev.cairn.djl.internal.engine.LiveLayout;
import dev.cairn.djl.internal.engine.SharedGenerator;
import dev.cairn.djl.internal.engine.StoredTensors;
import dev.cairn.djl.internal.engine.TensorMemory;
import java.io.Closeable;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.TreeMap;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Everything that training must get back to go on as if it had never stopped. */
public final class TrainingState implements Closeable {
  private static final Logger log = LoggerFactory.getLogger(TrainingState.class);

  /** One attempt to load, by way of a run. */
  public interface Loading {
    Optional<StorageMetadata> with(Run.Loader<StorageMetadata> loader) throws IOException;
  }

  /** Tells one moment's state from another's, as far as training and the user's values go. */
  public record Version(TrainingCursor.Place place, long userChanges, boolean onBestWeights) {}

  public final NDManager manager;
  public final TrainingCursor cursor;
  public final UserData user = new UserData();
  public final TrainingData data;
  public final Changes changes = new Changes();
  public final Models models;
  public final BestWeights best;

  /** What the run's newest checkpoint holds, where this rank knows it. */
  public @Nullable Version committed;

  private final Trainer trainer;
  private final Ranks ranks;
  private final TrackedArrays tracked;
  private final PendingGradients gradients;
  private final boolean keepsBest;
  private boolean halfLoaded;

  /**
   * Checks that all of it can be captured.
   *
   * @param setups the first of these has a trainer
   * @param keepsBest whether training ends on the weights of its best epoch
   */
  public TrainingState(
      List<ModelSetup> setups,
      Map<String, TrackedArrays.Access> arrays,
      Run run,
      long seed,
      boolean keepsBest)
      throws IOException {
    this.trainer = requireNonNull(setups.get(0).trainer());
    this.ranks = run.ranks();
    this.keepsBest = keepsBest;
    this.manager = trainer.getManager();
    this.cursor =
        new TrainingCursor(
            new SharedGenerator(manager.getEngine(), run.name(), ranks), ranks.rank(), seed);
    this.data = new TrainingData(cursor);
    this.tracked = new TrackedArrays(arrays);
    this.gradients = new PendingGradients(ranks);
    this.models = new Models(setups);
    this.best = new BestWeights(models::tensors, manager.newSubManager(Device.cpu()));
  }

  /** Makes TorchScript modules compute the same at every call on this thread. */
  public void pinScripts() {
    models.pinScripts(manager.getEngine());
  }

  public Version version() {
    return new Version(cursor.place(), user.changes, best.isInModel());
  }

  /** Returns whether the run lacks this state. Only the chief can tell. */
  public boolean isUnsaved() {
    return ranks.isChief() && !version().equals(committed);
  }

  /** Lays the state out for {@code writers} ranks, and returns this rank's part. */
  public Capture capture(int writers, long maxShardBytes, boolean frozenApart, NDManager scope)
      throws IOException {
    models.settle(cursor.justStepped);
    LiveLayout layout =
        new LiveLayout(writers == 1 ? Ranks.single() : ranks, maxShardBytes, frozenApart);
    Map<String, ModelRecord> records = models.capture(layout, scope);
    if (!tracked.isEmpty()) {
      layout.add(TrackedArrays.FAMILY, tracked.tensors());
    }
    BestWeights.Kept kept = best.addTo(layout, scope);
    LiveLayout pending =
        gradients.capture(withGradients(cursor.justStepped), writers, maxShardBytes, scope);
    if (cursor.inStep && pending.ownShards().isEmpty()) {
      log.warn(
          "Saving at {} with a batch that was taken, but not counted by afterStep(). A resume will skip it",
          cursor.place());
    }
    Map<String, byte[]> smallFiles = new TreeMap<>();
    Map<String, String> labels = Map.of();
    if (ranks.isChief()) {
      TrainingRecord record = describe(records, kept, writers);
      smallFiles.putAll(user.files);
      smallFiles.put(TrainingRecord.FILE, record.encode());
      labels = record.labels();
    }
    return new Capture(List.of(layout, pending), smallFiles, labels);
  }

  private Map<String, NDArray> withGradients(boolean stepped) {
    Map<String, NDArray> arrays = models.withGradients(stepped);
    tracked.learned().forEach((name, array) -> arrays.put("tracked:" + name, array));
    return arrays;
  }

  private TrainingRecord describe(
      Map<String, ModelRecord> records, BestWeights.@Nullable Kept kept, int writers) {
    Map<String, ModelRecord> further = new TreeMap<>(records);
    ModelRecord first = requireNonNull(further.remove(""));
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
        first.frozen(),
        requireNonNull(first.optimizer()),
        user.values,
        List.copyOf(user.files.keySet()),
        first.details(),
        further.isEmpty() ? null : further,
        writers == 1 ? null : writers,
        tracked.learned().isEmpty() ? null : List.copyOf(tracked.learned().keySet()),
        kept,
        cursor.history.epochs(),
        data.last());
  }

  /** Returns what, besides the state, decides the last bits of the next step. */
  private Map<String, String> environment() {
    Engine engine = manager.getEngine();
    Map<String, String> environment = new TreeMap<>();
    environment.put("engine", engine.getEngineName() + " " + engine.getVersion());
    environment.put("device", trainer.getDevices()[0].getDeviceType());
    if (trainer.getDevices().length > 1) {
      environment.put("devices", Integer.toString(trainer.getDevices().length));
    }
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
      pinScripts();
      models.noteFrozenAtStart();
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
          TensorMemory.fillWithNaN(models.tensors(scope), scope);
          models.broadcast();
        }
      }
      throw e;
    }
  }

  private StorageMetadata load(Checkpoint checkpoint) throws IOException {
    TrainingRecord saved = TrainingRecord.read(checkpoint);
    StoredTensors storedTracked = StoredTensors.open(checkpoint, TrackedArrays.FAMILY);
    Map<String, byte[]> userFiles = new HashMap<>();
    for (String name : saved.files()) {
      userFiles.put(name, checkpoint.readAllBytes(name));
    }
    try (NDManager scope = manager.newSubManager()) {
      List<String> differences = new ArrayList<>();
      Map<TrainedModel, TrainedModel.Stored> stored =
          models.open(saved.allModels(), checkpoint, differences, scope);
      differences.addAll(tracked.differences(storedTracked));
      if (!differences.isEmpty()) {
        throw new IncompatibleCheckpointException(checkpoint.toString(), differences);
      }
      halfLoaded = true;
      for (Map.Entry<TrainedModel, TrainedModel.Stored> model : stored.entrySet()) {
        model.getKey().loadTensors(model.getValue(), scope);
      }
      tracked.load(
          storedTracked,
          Objects.requireNonNullElse(saved.learned(), List.of()),
          trainer.getDevices()[0],
          manager);
      gradients.load(
          checkpoint, Objects.requireNonNullElse(saved.writers(), 1), withGradients(false), scope);
      best.load(saved.bestWeights(), checkpoint);
      if (!keepsBest) {
        // Training goes on from its last step, which the optimizer's state belongs to.
        best.putInModel(false);
        best.clear();
      }
      cursor.restore(saved);
      data.restore(saved.data(), checkpoint.toString());
      // A newer checkpoint may have got this far before it proved to be damaged.
      changes.clear();
      stored.forEach((model, part) -> model.restore(part.record(), cursor, changes));
      stored.forEach((model, part) -> model.compareOptimizer(part.record(), changes));
    }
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
    best.close();
    models.close();
  }
}
