package dev.cairn.djl;

import static java.util.Objects.requireNonNull;

import ai.djl.ndarray.NDManager;
import dev.cairn.Run;
import dev.cairn.SaveResult;
import dev.cairn.spi.SafetensorsHeader;
import java.io.Closeable;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.WritableByteChannel;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Writes the training state to a run, from a snapshot or straight from the tensors. */
final class Saver implements Closeable {
  private static final Logger log = LoggerFactory.getLogger(Saver.class);

  /** How soon a save lets training go on. */
  enum Urgency {
    /** After the commit. */
    COMMITTED,
    /** After the snapshot. */
    COPIED,
    /** At once. The caller promises to call {@link #releaseTensors} before the next step. */
    PLANNED
  }

  /** The choices that hold for every save. */
  record Settings(
      boolean background,
      boolean sharded,
      long snapshotLimit,
      long maxShardBytes,
      Map<String, String> labels) {}

  private interface Content {
    void drain(Shards.Shard shard, TensorMemory.Sink sink) throws IOException;
  }

  private final Run run;
  private final TrainingState state;
  private final NDManager manager;
  private final Settings settings;
  private final Consumer<Report> listener;
  private final SnapshotMemory memory;
  private @Nullable Runnable release;
  private @Nullable CompletableFuture<SaveResult> inFlight;
  private TrainingState.@Nullable Version writing;
  private long blockedNanos;
  private boolean warnedOfMemory;

  Saver(
      Run run,
      TrainingState state,
      NDManager manager,
      Settings settings,
      Consumer<Report> listener) {
    this.run = run;
    this.state = state;
    this.manager = manager;
    this.settings = settings;
    this.listener = listener;
    this.memory = new SnapshotMemory(manager.getEngine(), settings.snapshotLimit());
  }

  /** Saves in the way that was set up, which needs every rank if that is sharded. */
  void save(Urgency urgency) throws IOException {
    save(settings.sharded(), urgency);
  }

  /** Has the chief save everything by itself, and waits for the commit. */
  void saveAlone() throws IOException {
    save(false, Urgency.COMMITTED);
  }

  private void save(boolean sharded, Urgency urgency) throws IOException {
    if (!sharded && !run.ranks().isChief()) {
      return;
    }
    await();
    if (state.cursor.inStep) {
      log.warn(
          "Saving at {} with a batch that was taken, but not counted by afterStep(). A resume will skip it",
          state.cursor.position());
    }
    writing = state.version();
    long start = System.nanoTime();
    NDManager scope = manager.newSubManager();
    release = scope::close;
    try {
      TrainingState.Capture capture =
          state.capture(sharded ? run.ranks().worldSize() : 1, settings.maxShardBytes(), scope);
      if (urgency == Urgency.COMMITTED
          || !settings.background()
          || !hasRoom(capture.tensorBytes())) {
        saveNow(capture, sharded, scope, start);
        return;
      }
      saveLater(capture, sharded, scope);
      blockedNanos = System.nanoTime() - start;
    } finally {
      if (inFlight == null || urgency != Urgency.PLANNED) {
        releaseTensors();
      }
    }
  }

  private boolean hasRoom(long bytes) {
    boolean room = memory.reset(bytes);
    if (!room && !warnedOfMemory) {
      warnedOfMemory = true;
      log.warn(
          "There is no room for a snapshot of {} MiB, so saves run in the foreground", bytes >> 20);
    }
    return room;
  }

  private void saveNow(TrainingState.Capture capture, boolean sharded, NDManager scope, long start)
      throws IOException {
    Run.Writer writer =
        writer(
            capture,
            (shard, sink) -> {
              for (Tensor tensor : shard.tensors()) {
                TensorMemory.drain(tensor.array(), scope, sink);
              }
            });
    long step = state.cursor.step;
    SaveResult result = sharded ? run.saveOnAllRanks(step, writer) : run.save(step, writer);
    blockedNanos = System.nanoTime() - start;
    report(result, false);
  }

  private void saveLater(TrainingState.Capture capture, boolean sharded, NDManager scope)
      throws IOException {
    Snapshot snapshot = new Snapshot(capture.shards(), memory, scope);
    release =
        () -> {
          snapshot.complete();
          scope.close();
        };
    snapshot.startCopying();
    Run.Writer writer = writer(capture, snapshot::drain);
    long step = state.cursor.step;
    inFlight =
        (sharded
                ? run.saveInBackgroundOnAllRanks(step, writer)
                : run.saveInBackground(step, writer))
            .toCompletableFuture();
  }

  private Run.Writer writer(TrainingState.Capture capture, Content content) {
    Map<String, Double> metrics = state.cursor.metrics;
    // Shapes are read here, so that the background thread never calls into the engine.
    Map<String, List<SafetensorsHeader.Tensor>> entries = new HashMap<>();
    capture.shards().forEach(shard -> entries.put(shard.name(), shard.entries()));
    return draft -> {
      draft.framework("djl").format("safetensors");
      settings.labels().forEach(draft::label);
      metrics.forEach(draft::metric);
      for (Shards.Shard shard : capture.shards()) {
        List<SafetensorsHeader.Tensor> tensors = requireNonNull(entries.get(shard.name()));
        byte[] header = SafetensorsHeader.encode(tensors);
        long size =
            header.length + tensors.stream().mapToLong(SafetensorsHeader.Tensor::size).sum();
        try (WritableByteChannel out = draft.newChannel(shard.name(), size)) {
          out.write(ByteBuffer.wrap(header));
          content.drain(shard, out::write);
        }
      }
      for (Map.Entry<String, byte[]> file : capture.smallFiles().entrySet()) {
        draft.write(file.getKey(), file.getValue());
      }
    };
  }

  /** Returns when no save needs the live tensors any more. */
  void releaseTensors() {
    if (release != null) {
      long start = System.nanoTime();
      release.run();
      release = null;
      blockedNanos += System.nanoTime() - start;
    }
  }

  boolean isBusy() {
    return inFlight != null && !inFlight.isDone();
  }

  /** Reports a background save that has ended, or throws its failure. */
  void poll() throws IOException {
    if (!isBusy()) {
      await();
    }
  }

  void await() throws IOException {
    releaseTensors();
    CompletableFuture<SaveResult> ending = inFlight;
    if (ending != null) {
      inFlight = null;
      long start = System.nanoTime();
      // The run throws the failure, unless somebody has asked it first or has closed it.
      SaveResult result = ending.exceptionally(failure -> null).join();
      blockedNanos += System.nanoTime() - start;
      if (result == null) {
        run.awaitSave();
      } else {
        report(result, true);
      }
    }
  }

  private void report(SaveResult result, boolean background) {
    state.committed = writing;
    listener.accept(
        new Report(
            result.metadata().orElseThrow(),
            result.duration(),
            Duration.ofNanos(blockedNanos),
            background));
  }

  @Override
  public void close() throws IOException {
    try (memory) {
      await();
    }
  }
}
