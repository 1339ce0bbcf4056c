package dev.cairn.djl.internal.save;

import static java.util.Objects.requireNonNull;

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
import java.util.BitSet;
import java.util.Map;
import java.util.OptionalLong;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.TimeUnit;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Writes the training state to a run, from a snapshot or straight from the tensors.
 *
 * <p>Where the run tolerates outages, a save that falls due during another does not wait for it. It
 * becomes a second snapshot, which a later one replaces unless it is the best so far. With no room
 * for that, the save is left {@linkplain #isOverdue overdue}.
 */
public final class Saver implements Closeable {
  private static final Logger log = LoggerFactory.getLogger(Saver.class);
  private static final long NANOS_BETWEEN_TRIES = TimeUnit.SECONDS.toNanos(2);

  /** One save, from its capture to its report. */
  private static final class Save {
    final long step;
    final TrainingState.Version version;
    final boolean sharded;
    final boolean best;
    final Run.Writer writer;
    long blockedNanos;
    boolean obsolete;

    Save(TrainingState state, boolean sharded, boolean best, Run.Writer writer) {
      this.step = state.cursor.step;
      this.version = state.version();
      this.sharded = sharded;
      this.best = best;
      this.writer = writer;
    }
  }

  private record InFlight(Save save, CompletableFuture<SaveResult> result) {}

  private final Run run;
  private final TrainingState state;
  private final boolean foreground;
  private final boolean tolerant;
  private final long maxShardBytes;
  private final Map<String, String> labels;
  private final Listener listener;
  private final SnapshotSlots slots;
  private @Nullable Runnable release;
  private @Nullable InFlight inFlight;
  private @Nullable Save waiting;
  private OptionalLong overdueFrom = OptionalLong.empty();

  /** Hears of each commit, on the training thread. */
  public interface Listener {
    void saved(Timing timing) throws IOException;
  }

  public Saver(Run run, TrainingState state, SaveSettings settings, Listener listener) {
    this.run = run;
    this.state = state;
    this.listener = listener;
    this.foreground = settings.mode == SaveMode.FOREGROUND;
    this.tolerant = run.outageTolerance().isPresent();
    this.maxShardBytes = settings.maxShardBytes;
    this.labels = Map.copyOf(settings.labels);
    this.slots = new SnapshotSlots(state.manager.getEngine(), settings.snapshotLimit);
  }

  /**
   * Saves. A sharded save needs every rank, and any other is the chief's alone.
   *
   * @param best whether the chief has found this state to be the best so far
   */
  public void save(boolean sharded, WaitFor waitFor, boolean best) throws IOException {
    if (!sharded && !run.ranks().isChief()) {
      return;
    }
    boolean mustNotWait = tolerant && waitFor != WaitFor.COMMIT;
    releaseTensors();
    if (!mustNotWait && waiting != null && waiting.sharded && !sharded) {
      // The chief saves alone, and cannot start what needs every rank.
      await();
    } else if (!mustNotWait) {
      drain();
    }
    if (state.cursor.inStep) {
      log.warn(
          "Saving at {} with a batch that was taken, but not counted by afterStep(). A resume will skip it",
          state.cursor.place());
    }
    long start = System.nanoTime();
    NDManager scope = state.manager.newSubManager();
    release = scope::close;
    boolean copying = false;
    try {
      Capture capture = state.capture(sharded ? run.ranks().worldSize() : 1, maxShardBytes, scope);
      boolean busy = inFlight != null || waiting != null;
      boolean noRoom =
          waitFor == WaitFor.COMMIT || foreground || !slots.prepare(capture.tensorBytes(), busy);
      BitSet any = onAnyRank(sharded && mustNotWait, busy, noRoom, best);
      busy = mustNotWait && any.get(0);
      noRoom = any.get(1);
      boolean isBest = any.get(2);
      overdueFrom = OptionalLong.empty();
      if (busy && (noRoom || (waiting != null && waiting.best && !isBest))) {
        overdueFrom = OptionalLong.of(start);
      } else if (noRoom) {
        saveNow(capture, sharded, scope, start, mustNotWait);
      } else {
        Save save = snapshot(capture, sharded, isBest, scope);
        waiting = save;
        if (!busy) {
          startWaiting();
        }
        copying = true;
        save.blockedNanos += System.nanoTime() - start;
      }
    } finally {
      if (!copying || waitFor != WaitFor.NOTHING) {
        releaseTensors();
      }
    }
  }

  /** Returns the facts that hold on some rank, or on this one if the ranks need not agree. */
  private BitSet onAnyRank(boolean together, boolean... facts) throws IOException {
    BitSet any = new BitSet();
    for (int i = 0; i < facts.length; i++) {
      any.set(i, facts[i]);
    }
    if (together) {
      run.gatherOnAllRanks(any.toByteArray()).forEach(theirs -> any.or(BitSet.valueOf(theirs)));
    }
    return any;
  }

  private void saveNow(
      Capture capture, boolean sharded, NDManager scope, long start, boolean optional)
      throws IOException {
    Shard.Content<LiveTensor> live =
        (shard, sink) -> {
          for (LiveTensor tensor : shard.tensors()) {
            TensorMemory.copyTo(tensor.array(), scope, sink);
          }
        };
    Save save =
        new Save(
            state, sharded, false, new StateWriter(capture, live, labels, state.cursor.metrics));
    if (waiting != null) {
      waiting.obsolete = true;
    }
    SaveResult result;
    if (sharded && run.ranks().worldSize() > 1) {
      result = run.saveOnAllRanks(save.step, save.writer);
    } else {
      result = optional ? run.trySave(save.step, save.writer) : run.save(save.step, save.writer);
    }
    save.blockedNanos = System.nanoTime() - start;
    report(save, result, false);
  }

  private Save snapshot(Capture capture, boolean sharded, boolean best, NDManager scope)
      throws IOException {
    waiting = null;
    Snapshot snapshot = new Snapshot(capture.shards(), slots.prepared(), scope);
    Save save =
        new Save(
            state,
            sharded,
            best,
            new StateWriter(capture, snapshot::copyTo, labels, state.cursor.metrics));
    release =
        () -> {
          long start = System.nanoTime();
          snapshot.complete();
          scope.close();
          save.blockedNanos += System.nanoTime() - start;
        };
    snapshot.startCopying();
    return save;
  }

  private void startWaiting() throws IOException {
    Save save = requireNonNull(waiting);
    waiting = null;
    slots.handOver();
    CompletionStage<SaveResult> result =
        save.sharded
            ? run.saveInBackgroundOnAllRanks(save.step, save.writer)
            : run.saveInBackground(save.step, save.writer);
    inFlight = new InFlight(save, result.toCompletableFuture());
  }

  /** Returns when no save needs the live tensors any more. */
  public void releaseTensors() {
    if (release != null) {
      release.run();
      release = null;
    }
  }

  public boolean isBusy() {
    return waiting != null || (inFlight != null && !inFlight.result().isDone());
  }

  /** Returns whether a save was left out, or held up by an outage, and can be made up for now. */
  public boolean isOverdue() {
    return overdueFrom.isPresent() && System.nanoTime() - overdueFrom.getAsLong() >= 0 && !isBusy();
  }

  /** Reports a background save that has ended, or throws its failure. */
  public void poll() throws IOException {
    if (inFlight == null || inFlight.result().isDone()) {
      await();
    }
  }

  /**
   * Starts the snapshot that waits, if its turn has come. If that is sharded, every rank calls
   * this.
   */
  public void advance() throws IOException {
    if (waiting != null) {
      BitSet any = onAnyRank(waiting.sharded, inFlight != null, waiting.obsolete);
      if (any.get(1)) {
        waiting = null;
      } else if (!any.get(0)) {
        startWaiting();
      }
    }
  }

  /** Gives up the snapshot that waits. If that is sharded, every rank calls this. */
  public void dropWaiting() {
    waiting = null;
  }

  /** Waits for the background save, and for the snapshot that waits for that. */
  public void drain() throws IOException {
    try {
      await();
      advance();
      await();
    } finally {
      waiting = null;
    }
  }

  private void await() throws IOException {
    releaseTensors();
    InFlight ending = inFlight;
    if (ending != null) {
      inFlight = null;
      long start = System.nanoTime();
      if (!ending.result().isDone()) {
        run.awaitSave();
      }
      // The run throws the failure, unless somebody has asked it first or has closed it.
      SaveResult result = ending.result().exceptionally(failure -> null).join();
      ending.save().blockedNanos += System.nanoTime() - start;
      if (result == null) {
        run.awaitSave();
      } else {
        report(ending.save(), result, true);
      }
    }
  }

  private void report(Save save, SaveResult result, boolean background) throws IOException {
    if (result.skipped()) {
      overdueFrom = OptionalLong.of(System.nanoTime() + NANOS_BETWEEN_TRIES);
      return;
    } else if (result.delayed() && background) {
      overdueFrom = OptionalLong.of(System.nanoTime());
    }
    state.committed = save.version;
    Duration blocked = Duration.ofNanos(save.blockedNanos);
    listener.saved(
        new Timing(result.metadata().orElseThrow(), result.duration(), blocked, background));
  }

  @Override
  public void close() throws IOException {
    // One rank may be closing alone, after a failure, so it must not wait for the others.
    if (waiting != null && waiting.sharded && run.ranks().worldSize() > 1) {
      waiting = null;
    }
    try (slots) {
      drain();
    }
  }
}
