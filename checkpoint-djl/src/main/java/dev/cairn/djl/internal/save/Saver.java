package dev.cairn.djl.internal.save;

import static java.util.Objects.requireNonNull;

import ai.djl.ndarray.NDManager;
import dev.cairn.Draft;
import dev.cairn.LiveState;
import dev.cairn.Run;
import dev.cairn.SaveResult;
import dev.cairn.StorageMetadata;
import dev.cairn.djl.SaveMode;
import dev.cairn.djl.internal.engine.LiveLayout;
import dev.cairn.djl.internal.state.Capture;
import dev.cairn.djl.internal.state.TrainingState;
import java.io.Closeable;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Offers the training state to a run, and tells the training thread what became of it. The run
 * decides what waits or is dropped.
 */
public final class Saver implements Closeable {
  private static final Logger log = LoggerFactory.getLogger(Saver.class);

  /** Hears of each commit, on the training thread. */
  public interface Listener {
    void saved(Timing timing) throws IOException;
  }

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
  private final List<Save> unreported = new ArrayList<>();
  private @Nullable Save newest;
  private boolean overdue;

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

  /** Saves. A sharded save needs every rank, and any other is the chief's alone. */
  public void save(boolean sharded, WaitFor waitFor) throws IOException {
    if (!sharded && !run.ranks().isChief()) {
      return;
    }
    catchUp();
    long start = System.nanoTime();
    Save save = new Save(sharded);
    newest = save;
    overdue = false;
    try {
      if (waitFor == WaitFor.COMMIT) {
        commit(save);
      } else {
        save.follow(
            sharded
                ? run.saveInBackgroundOnAllRanks(save.step, save)
                : run.saveInBackground(save.step, save));
      }
    } finally {
      save.blockedNanos += System.nanoTime() - start;
      if (save.snapshot == null || waitFor != WaitFor.NOTHING) {
        releaseTensors();
      }
    }
    if (save.snapshot == null) {
      poll();
    }
  }

  /**
   * The run throws the failure of a save that this one has waited for, and that is no reason to
   * lose this one.
   */
  private void commit(Save save) throws IOException {
    try {
      save.commit();
    } catch (IOException | RuntimeException e) {
      if (!unreported.removeIf(earlier -> earlier.hasFailedWith(e))) {
        throw e;
      }
      save.commit();
      log.warn("The last save was committed, although the one before it failed");
      if (e instanceof RuntimeException bug) {
        throw bug;
      }
    }
  }

  /** Returns when no save needs the live tensors any more. */
  public void releaseTensors() {
    if (newest != null) {
      newest.release();
    }
  }

  public boolean isBusy() {
    return unreported.stream().anyMatch(save -> !save.result.isDone());
  }

  /**
   * Returns whether the last save was left out, or held up by an outage, and can be made up for
   * now.
   */
  public boolean isOverdue() {
    return overdue && !isBusy();
  }

  /** Reports the saves that have ended. It waits for the others only if the next save would. */
  public void catchUp() throws IOException {
    if (tolerant) {
      releaseTensors();
      poll();
    } else {
      drain();
    }
  }

  /** Reports the saves that have ended, or throws a failure. */
  public void poll() throws IOException {
    for (Save save : List.copyOf(unreported)) {
      if (save.result.isDone()) {
        unreported.remove(save);
        report(save);
      }
    }
  }

  /** Waits for all saves, and reports them. */
  public void drain() throws IOException {
    releaseTensors();
    if (isBusy()) {
      Save last = unreported.get(unreported.size() - 1);
      long start = System.nanoTime();
      try {
        run.awaitSave();
      } finally {
        last.blockedNanos += System.nanoTime() - start;
      }
    }
    poll();
  }

  private void report(Save save) throws IOException {
    save.release();
    if (save.result.isCompletedExceptionally()) {
      // The run throws the failure, unless somebody has asked it first.
      run.awaitSave();
      return;
    }
    SaveResult result = save.result.join();
    boolean background = save.snapshot != null;
    overdue |= save.equals(newest) && (result.skipped() || (background && result.delayed()));
    StorageMetadata checkpoint = result.metadata().orElse(null);
    if (checkpoint != null && !save.disowned) {
      state.committed = save.version;
      try {
        listener.saved(
            new Timing(
                checkpoint, result.duration(), Duration.ofNanos(save.blockedNanos), background));
      } catch (IOException e) {
        // Training stops here, and must not be stopped again by what is still on its way.
        unreported.forEach(later -> later.disowned = true);
        throw e;
      }
    }
  }

  @Override
  public void close() throws IOException {
    try (slots;
        frozen) {
      drain();
    }
  }

  /** The state at one step. It is looked at only when the run asks for it. */
  private final class Save implements LiveState {
    final long step = state.cursor.step;
    final TrainingState.Version version = state.version();
    final Map<String, Double> metrics = state.cursor.metrics;
    final NDManager scope = state.manager.newSubManager();
    final boolean sharded;
    CompletableFuture<SaveResult> result = new CompletableFuture<>();
    @Nullable Capture capture;
    FrozenFiles.@Nullable Plan plan;
    @Nullable SnapshotMemory memory;
    @Nullable Snapshot snapshot;
    long blockedNanos;
    boolean released;
    boolean disowned;

    Save(boolean sharded) {
      this.sharded = sharded && run.ranks().worldSize() > 1;
    }

    private FrozenFiles.Plan plan() throws IOException {
      if (plan == null) {
        capture =
            state.capture(
                sharded ? run.ranks().worldSize() : 1, maxShardBytes, reusesFrozen, scope);
        frozen.keepOnly(
            unreported.stream()
                .filter(save -> !save.result.isDone())
                .map(save -> save.plan)
                .filter(Objects::nonNull)
                .toList());
        plan = frozen.plan(capture);
      }
      return plan;
    }

    private StateWriter writer(LiveLayout.Content content) throws IOException {
      FrozenFiles.Plan files = plan();
      return new StateWriter(requireNonNull(capture), content, files, labels, metrics);
    }

    @Override
    public Map<String, Double> metrics() {
      return metrics;
    }

    @Override
    public void write(Draft draft) throws IOException {
      writer(LiveLayout.Content.live(scope)).write(draft);
    }

    @Override
    public boolean reserve(int slot) throws IOException {
      memory = foreground ? null : slots.reserve(slot, Snapshot.bytesFor(plan().changed), isBusy());
      return memory != null;
    }

    @Override
    public Run.Writer snapshot(int slot) throws IOException {
      Snapshot copy = new Snapshot(plan().changed, requireNonNull(memory), scope);
      snapshot = copy;
      copy.startCopying();
      return writer(copy::copyTo);
    }

    void commit() throws IOException {
      follow(
          CompletableFuture.completedStage(
              sharded ? run.saveOnAllRanks(step, this) : run.save(step, this)));
    }

    /** The save behind this one may begin at once, and takes its frozen files from here. */
    void follow(CompletionStage<SaveResult> outcome) {
      result =
          outcome
              .toCompletableFuture()
              .thenApply(
                  saved -> {
                    saved
                        .metadata()
                        .ifPresent(
                            checkpoint -> requireNonNull(plan).committedAs(checkpoint.storageId()));
                    return saved;
                  });
      unreported.add(this);
    }

    boolean hasFailedWith(Exception thrown) {
      return result
          .handle((saved, failure) -> failure != null && thrown.equals(failure.getCause()))
          .getNow(false);
    }

    void release() {
      if (!released) {
        released = true;
        long start = System.nanoTime();
        if (snapshot != null) {
          snapshot.complete();
        }
        scope.close();
        blockedNanos += System.nanoTime() - start;
      }
    }
  }
}
