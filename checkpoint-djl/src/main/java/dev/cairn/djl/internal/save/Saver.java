package dev.cairn.djl.internal.save;

import ai.djl.ndarray.NDManager;
import dev.cairn.Run;
import dev.cairn.SaveResult;
import dev.cairn.djl.SaveMode;
import dev.cairn.djl.internal.engine.LiveTensor;
import dev.cairn.djl.internal.engine.TensorMemory;
import dev.cairn.djl.internal.state.Capture;
import dev.cairn.djl.internal.state.TrainingState;
import dev.cairn.djl.internal.tensors.Shard;
import java.io.Closeable;
import java.io.IOException;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Writes the training state to a run, from a snapshot or straight from the tensors. */
public final class Saver implements Closeable {
  private static final Logger log = LoggerFactory.getLogger(Saver.class);

  private final Run run;
  private final TrainingState state;
  private final boolean foreground;
  private final long maxShardBytes;
  private final Map<String, String> labels;
  private final Consumer<Timing> listener;
  private final SnapshotMemory memory;
  private @Nullable Runnable release;
  private @Nullable CompletableFuture<SaveResult> inFlight;
  private TrainingState.@Nullable Version versionInFlight;
  private long blockedNanos;
  private boolean warnedOfMemory;

  public Saver(Run run, TrainingState state, SaveSettings settings, Consumer<Timing> listener) {
    this.run = run;
    this.state = state;
    this.listener = listener;
    this.foreground = settings.mode == SaveMode.FOREGROUND;
    this.maxShardBytes = settings.maxShardBytes;
    this.labels = Map.copyOf(settings.labels);
    this.memory = new SnapshotMemory(state.manager.getEngine(), settings.snapshotLimit);
  }

  /** A sharded save needs this call on every rank. In any other, the chief writes everything. */
  public void save(boolean sharded, WaitFor waitFor) throws IOException {
    if (!sharded && !run.ranks().isChief()) {
      return;
    }
    await();
    if (state.cursor.inStep) {
      log.warn(
          "Saving at {} with a batch that was taken, but not counted by afterStep(). A resume will skip it",
          state.cursor.place());
    }
    versionInFlight = state.version();
    long start = System.nanoTime();
    NDManager scope = state.manager.newSubManager();
    release = scope::close;
    try {
      Capture capture = state.capture(sharded ? run.ranks().worldSize() : 1, maxShardBytes, scope);
      if (waitFor == WaitFor.COMMIT || foreground || !hasRoom(capture.tensorBytes())) {
        saveNow(capture, sharded, scope, start);
        return;
      }
      saveLater(capture, sharded, scope);
      blockedNanos = System.nanoTime() - start;
    } finally {
      if (inFlight == null || waitFor != WaitFor.NOTHING) {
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

  private void saveNow(Capture capture, boolean sharded, NDManager scope, long start)
      throws IOException {
    Shard.Content<LiveTensor> live =
        (shard, sink) -> {
          for (LiveTensor tensor : shard.tensors()) {
            TensorMemory.copyTo(tensor.array(), scope, sink);
          }
        };
    Run.Writer writer = writer(capture, live);
    long step = state.cursor.step;
    SaveResult result = sharded ? run.saveOnAllRanks(step, writer) : run.save(step, writer);
    blockedNanos = System.nanoTime() - start;
    report(result, false);
  }

  private void saveLater(Capture capture, boolean sharded, NDManager scope) throws IOException {
    Snapshot snapshot = new Snapshot(capture.shards(), memory, scope);
    release =
        () -> {
          snapshot.complete();
          scope.close();
        };
    snapshot.startCopying();
    Run.Writer writer = writer(capture, snapshot::copyTo);
    long step = state.cursor.step;
    inFlight =
        (sharded
                ? run.saveInBackgroundOnAllRanks(step, writer)
                : run.saveInBackground(step, writer))
            .toCompletableFuture();
  }

  private Run.Writer writer(Capture capture, Shard.Content<LiveTensor> content) {
    Map<String, Double> metrics = state.cursor.metrics;
    return draft -> {
      draft.framework("djl").format("safetensors");
      labels.forEach(draft::label);
      metrics.forEach(draft::metric);
      for (Shard<LiveTensor> shard : capture.shards()) {
        shard.write(draft, content);
      }
      for (Map.Entry<String, byte[]> file : capture.smallFiles().entrySet()) {
        draft.write(file.getKey(), file.getValue());
      }
    };
  }

  /** Returns when no save needs the live tensors any more. */
  public void releaseTensors() {
    if (release != null) {
      long start = System.nanoTime();
      release.run();
      release = null;
      blockedNanos += System.nanoTime() - start;
    }
  }

  public boolean isBusy() {
    return inFlight != null && !inFlight.isDone();
  }

  /** Reports a background save that has ended, or throws its failure. */
  public void poll() throws IOException {
    if (!isBusy()) {
      await();
    }
  }

  /** Waits for a background save, and reports it or throws its failure. */
  public void await() throws IOException {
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
    state.committed = versionInFlight;
    Duration blocked = Duration.ofNanos(blockedNanos);
    listener.accept(
        new Timing(result.metadata().orElseThrow(), result.duration(), blocked, background));
  }

  @Override
  public void close() throws IOException {
    try (memory) {
      await();
    }
  }
}
