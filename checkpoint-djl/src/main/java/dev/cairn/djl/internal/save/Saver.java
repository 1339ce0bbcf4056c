package dev.cairn.djl.internal.save;

import static java.util.Objects.requireNonNull;

import ai.djl.ndarray.NDManager;
import dev.cairn.Run;
import dev.cairn.SaveResult;
import dev.cairn.djl.SaveMode;
import dev.cairn.djl.internal.engine.LiveLayout;
import dev.cairn.djl.internal.state.Capture;
import dev.cairn.djl.internal.state.TrainingState;
import java.io.Closeable;
import java.io.IOException;
import java.time.Duration;
import java.util.BitSet;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Writes the training state to a run, from a snapshot or straight from the tensors.
 *
 * <p>Where the run tolerates outages, a save that falls due during another does not wait for it. It
 * becomes a second snapshot, which a later one replaces unless it is the best so far. With no room
 * for that, the save is left {@linkplain #isOverdue overdue}. Only a best state cannot be made up
 * for later, so training waits for one that no snapshot can hold.
 *
 * <p>For sharded saves, {@code waiting} and {@code unconfirmed} change at the same call on every
 * rank, because they decide whether the ranks meet.
 */
public final class Saver implements Closeable {
  private static final long NANOS_BETWEEN_TRIES = TimeUnit.SECONDS.toNanos(2);

  /** One save, from its capture to its report. */
  private final class Save {
    final long step = state.cursor.step;
    final TrainingState.Version version = state.version();
    final boolean sharded;
    final StateWriter writer;
    @Nullable SnapshotMemory memory;
    long blockedNanos;
    boolean best;
    boolean committed;
    boolean abandoned;

    Save(boolean sharded, Capture capture, FrozenFiles.Plan plan, LiveLayout.Content content) {
      this.sharded = sharded;
      this.writer = new StateWriter(capture, content, plan, labels, state.cursor.metrics);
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
  private final boolean reusesFrozen;
  private final FrozenFiles frozen;
  private @Nullable Runnable release;
  private @Nullable InFlight inFlight;
  private @Nullable Save waiting;

  /** A best state that was started, and is started again until it is known to be committed. */
  private @Nullable Save unconfirmed;

  private boolean overdue;
  private long nextTry = System.nanoTime();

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
    this.reusesFrozen = settings.reuseFrozen;
    this.frozen = new FrozenFiles(state.manager.getEngine(), reusesFrozen);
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
    boolean together = sharded && run.ranks().worldSize() > 1;
    boolean mustNotWait = tolerant && waitFor != WaitFor.COMMIT;
    releaseTensors();
    Save next = next();
    if (next != null && next.sharded && !together) {
      // The chief cannot start what needs every rank, and it must not be committed after this.
      await();
      abandon();
    } else if (!mustNotWait) {
      drain();
    } else if (!together) {
      poll();
      advance();
    }

    while (!take(together, waitFor, mustNotWait, mustNotWait && best)) {
      drain();
    }
  }

  /** Returns false if the state is the best, and earlier saves hold the memory that it needs. */
  private boolean take(boolean sharded, WaitFor waitFor, boolean mustNotWait, boolean bestHere)
      throws IOException {
    long start = System.nanoTime();
    NDManager scope = state.manager.newSubManager();
    release = scope::close;
    boolean copying = false;
    try {
      Capture capture =
          state.capture(sharded ? run.ranks().worldSize() : 1, maxShardBytes, reusesFrozen, scope);
      frozen.keepOnly(
          Stream.of(inFlight == null ? null : inFlight.save(), waiting, unconfirmed)
              .filter(Objects::nonNull)
              .map(save -> save.writer.frozen())
              .toList());
      FrozenFiles.Plan plan = frozen.plan(capture);
      Save reading = inFlight != null ? inFlight.save() : unconfirmed;
      SnapshotMemory memory =
          waitFor == WaitFor.COMMIT || foreground
              ? null
              : slots.reserve(plan.changedBytes(), reading == null ? null : reading.memory);
      BitSet any =
          onAnyRank(
              sharded && mustNotWait, reading != null || waiting != null, memory == null, bestHere);
      boolean busy = mustNotWait && any.get(0);
      boolean noRoom = any.get(1);
      boolean best = any.get(2);
      if (best && busy && noRoom) {
        return false;
      }
      boolean optional = mustNotWait && !best;
      overdue =
          optional
              && (noRoom ? busy || (!sharded && isTooSoon()) : waiting != null && waiting.best);
      if (overdue) {
        return true;
      } else if (noRoom) {
        saveNow(new Save(sharded, capture, plan, LiveLayout.Content.live(scope)), start, optional);
      } else {
        Save save = snapshot(capture, plan, sharded, requireNonNull(memory), scope);
        save.best = best;
        if (busy) {
          waiting = save;
        } else {
          start(save);
        }
        copying = true;
        save.blockedNanos += System.nanoTime() - start;
      }
      return true;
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

  private void saveNow(Save save, long start, boolean optional) throws IOException {
    SaveResult result;
    if (save.sharded) {
      result = run.saveOnAllRanks(save.step, save.writer);
    } else {
      result = optional ? run.trySave(save.step, save.writer) : run.save(save.step, save.writer);
    }
    save.blockedNanos = System.nanoTime() - start;
    report(save, result, false);
  }

  private Save snapshot(
      Capture capture,
      FrozenFiles.Plan plan,
      boolean sharded,
      SnapshotMemory memory,
      NDManager scope)
      throws IOException {
    // This may overwrite the memory of the one that waits.
    waiting = null;
    Snapshot snapshot = new Snapshot(plan.changed, memory, scope);
    Save save = new Save(sharded, capture, plan, snapshot::copyTo);
    save.memory = memory;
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

  private void start(Save save) throws IOException {
    CompletionStage<SaveResult> result =
        save.sharded
            ? run.saveInBackgroundOnAllRanks(save.step, save.writer)
            : run.saveInBackground(save.step, save.writer);
    inFlight = new InFlight(save, result.toCompletableFuture());
    unconfirmed = save.best ? save : null;
  }

  /** Returns when no save needs the live tensors any more. */
  public void releaseTensors() {
    if (release != null) {
      release.run();
      release = null;
    }
  }

  public boolean isBusy() {
    return next() != null || (inFlight != null && !inFlight.result().isDone());
  }

  /** Returns whether a save was left out, or held up by an outage, and can be made up for now. */
  public boolean isOverdue() {
    return overdue && !isTooSoon() && !isBusy();
  }

  private boolean isTooSoon() {
    return System.nanoTime() - nextTry < 0;
  }

  /** Returns the snapshot that is to be started next, unless it turns out to be committed. */
  private @Nullable Save next() {
    return unconfirmed != null ? unconfirmed : waiting;
  }

  /** Reports a background save that has ended, or throws its failure. */
  public void poll() throws IOException {
    try {
      if (inFlight == null || inFlight.result().isDone()) {
        await();
      }
    } catch (IOException | RuntimeException e) {
      // Otherwise close() would start them, and wait for the store all over again.
      dropSnapshots();
      throw e;
    }
  }

  /** Starts the next snapshot, if its turn has come. If that is sharded, every rank calls this. */
  public void advance() throws IOException {
    Save next = next();
    if (next == null) {
      return;
    }
    // The run itself tries any other save again, with pauses of its own.
    boolean blocked = inFlight != null || (next.sharded && isTooSoon());
    BitSet any = onAnyRank(next.sharded, next.abandoned, blocked, next.committed);
    if (any.get(0)) {
      dropSnapshots();
    } else if (any.get(1)) {
      return;
    } else if (any.get(2)) {
      unconfirmed = null;
      advance();
    } else {
      waiting = unconfirmed == null ? null : waiting;
      start(next);
    }
  }

  /**
   * Gives up the snapshot that waits, unless it is the best. If it is sharded, every rank calls
   * this.
   */
  public void dropWaiting() {
    if (waiting != null && !waiting.best) {
      waiting = null;
    }
  }

  private void dropSnapshots() {
    unconfirmed = null;
    waiting = null;
  }

  /** Has every rank drop the snapshots that are not being written, at its next advance. */
  private void abandon() {
    Save next = next();
    if (next != null) {
      next.abandoned = true;
    }
  }

  /** Waits for the background save, and for the snapshots that come after it. */
  public void drain() throws IOException {
    try {
      for (awaitOrAbandon(); next() != null; awaitOrAbandon()) {
        advance();
        if (inFlight == null && next() != null) {
          LockSupport.parkNanos(NANOS_BETWEEN_TRIES / 4);
        }
      }
    } finally {
      dropSnapshots();
    }
  }

  /** A failure may be this rank's alone, and the others are on their way to an advance. */
  private void awaitOrAbandon() throws IOException {
    try {
      await();
    } catch (IOException | RuntimeException e) {
      abandon();
      try {
        advance();
      } catch (IOException | RuntimeException untold) {
        e.addSuppressed(untold);
      }
      throw e;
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
      // A try that blocks training for long must leave it at least as much time.
      overdue = true;
      nextTry =
          System.nanoTime() + Math.max(NANOS_BETWEEN_TRIES, background ? 0 : save.blockedNanos);
      return;
    }
    overdue |= background && result.delayed();
    nextTry = System.nanoTime();
    save.committed = true;
    save.writer.frozen().committedAs(result.metadata().orElseThrow().storageId());
    state.committed = save.version;
    Duration blocked = Duration.ofNanos(save.blockedNanos);
    listener.saved(
        new Timing(result.metadata().orElseThrow(), result.duration(), blocked, background));
  }

  @Override
  public void close() throws IOException {
    // One rank may be closing alone, after a failure, so it must not wait for the others.
    Save next = next();
    if (next != null && next.sharded) {
      dropSnapshots();
    }
    try (slots;
        frozen) {
      drain();
    }
  }
}
