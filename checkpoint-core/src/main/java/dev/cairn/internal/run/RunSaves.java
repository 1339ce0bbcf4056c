package dev.cairn.internal.run;

import dev.cairn.StaleWriterException;
import dev.cairn.StorageMetadata;
import dev.cairn.internal.commit.DraftFiles;
import dev.cairn.internal.commit.Twins;
import dev.cairn.internal.io.SlowWait;
import dev.cairn.internal.outage.SaveTries;
import dev.cairn.internal.outage.Saved;
import dev.cairn.internal.ranks.RankGroup;
import dev.cairn.internal.store.Catalog;
import dev.cairn.internal.task.Io;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.BooleanSupplier;

/** A run's saves: in the foreground or the background, by the chief alone or by all ranks. */
public final class RunSaves {
  private static final String SAVED = "saved";
  private static final String AGAIN = "again";

  private final OpenRun run;
  private final SaveTries tries;
  private final Bystander bystander;
  private final Twins twins = new Twins();
  private final BackgroundSave background = new BackgroundSave();

  /** The metrics that were called the best since the last resume, which an outage may hold up. */
  private final List<Map<String, Double>> promised = new ArrayList<>();

  RunSaves(OpenRun run, SaveTries tries) {
    this.run = run;
    this.tries = tries;
    this.bystander = new Bystander(run.stores.first(), run.stores.run(), run.membership);
  }

  public Saved save(long step, Io.Task<DraftFiles> writer, boolean onAllRanks) throws IOException {
    checkStep(step);
    await();
    Io.Call<Saved> save =
        isSharded(onAllRanks)
            ? () -> together(step, writer)
            : alone(SaveTries.Kind.AWAITED, step, writer, () -> true);
    return SlowWait.of(describe(step), () -> run.deadlines.awaiting(save));
  }

  public Saved trySave(long step, Io.Task<DraftFiles> writer) throws IOException {
    return beforePeriodic(step)
        ? Saved.SKIPPED
        : SlowWait.of(describe(step), alone(SaveTries.Kind.OPTIONAL, step, writer, () -> false));
  }

  public CompletionStage<Saved> saveInBackground(
      long step, Io.Task<DraftFiles> writer, boolean onAllRanks) throws IOException {
    boolean busy = beforePeriodic(step);
    if (!isSharded(onAllRanks)) {
      return background.start(
          alone(SaveTries.Kind.BACKGROUND, step, writer, () -> !background.hasWaiting()));
    }
    ShardedSave save = newShardedSave(step);
    if (!save.agree(busy, !tries.tolerant())) {
      return CompletableFuture.completedStage(Saved.SKIPPED);
    }
    // Another try would need a new agreement, and this thread must not use the collective.
    return background.start(
        tries.of(SaveTries.Kind.BACKGROUND, step, () -> write(save, writer), () -> false));
  }

  /**
   * Throws an earlier save's failure, and returns whether one is running that is not waited for.
   */
  private boolean beforePeriodic(long step) throws IOException {
    checkStep(step);
    run.checkOpen();
    background.checkOtherThread();
    if (tries.tolerant() && background.isWriting()) {
      return true;
    }
    await();
    return false;
  }

  private static void checkStep(long step) {
    if (step < 0) {
      throw new IllegalArgumentException("The step must not be negative, but is " + step);
    }
  }

  private String describe(long step) {
    return "the save of step " + step + " to " + run.stores.first().location();
  }

  private boolean isSharded(boolean onAllRanks) {
    return onAllRanks && run.membership.ranks().worldSize() > 1;
  }

  private Io.Call<Saved> alone(
      SaveTries.Kind kind, long step, Io.Task<DraftFiles> writer, BooleanSupplier repeat)
      throws IOException {
    SeriesWriter chief = run.series;
    if (chief == null) {
      bystander.skipsSave(step);
    }
    return chief == null
        ? () -> Saved.SKIPPED
        : tries.of(
            kind,
            step,
            () -> {
              run.checkMirror();
              return chief.save(
                  step,
                  run.membership.ranks().worldSize(),
                  files -> {
                    files.reuse().keepApartFrom(() -> chief.fallbackOf(files.description()), twins);
                    writer.run(files);
                  });
            },
            repeat);
  }

  private ShardedSave newShardedSave(long step) {
    return new ShardedSave(tries.forSaves(run.stores.first()), run.membership, run.series, step);
  }

  private StorageMetadata write(ShardedSave save, Io.Task<DraftFiles> writer) throws IOException {
    StorageMetadata saved =
        save.write(
            files -> {
              run.checkMirror();
              files.reuse().keepApartFrom(save::fallback, twins);
              writer.run(files);
            });
    tries.committed();
    return saved;
  }

  private Saved together(long step, Io.Task<DraftFiles> writer) throws IOException {
    AtomicBoolean again = new AtomicBoolean();
    Saved saved =
        tries
            .of(SaveTries.Kind.AWAITED, step, () -> tryTogether(step, writer, again), again::get)
            .call();
    tries.checkSaved();
    return saved;
  }

  /** Where a failure is tolerated, the ranks also agree on whether to try again. */
  private StorageMetadata tryTogether(long step, Io.Task<DraftFiles> writer, AtomicBoolean again)
      throws IOException {
    again.set(false);
    ShardedSave save = newShardedSave(step);
    if (!save.agree(false, !tries.tolerant())) {
      throw new IOException(
          "Another rank saves step " + step + " in the background, and this one does not");
    } else if (!tries.tolerant()) {
      return write(save, writer);
    }
    RankGroup group = run.membership.group().in("saveOnAllRanks");
    StorageMetadata saved;
    try {
      saved = write(save, writer);
    } catch (IOException | RuntimeException e) {
      List<String> all = group.gather(tries.tolerates(e) ? AGAIN : "");
      if (all.contains(SAVED) && !(e instanceof StaleWriterException)) {
        tries.committed();
        return new Catalog(run.membership.patient()).manifest(save.id()).metadata();
      }
      again.set(all.stream().allMatch(AGAIN::equals));
      throw e;
    }
    group.gather(SAVED);
    return saved;
  }

  public boolean isSaving() {
    return background.isBusy();
  }

  public void await() throws IOException {
    run.checkOpen();
    awaitBackground();
  }

  private void awaitBackground() throws IOException {
    if (!background.isWriting()) {
      background.await();
      return;
    }
    background.checkOtherThread();
    SlowWait.of(
        "a background save to " + run.stores.first().location(),
        () ->
            run.deadlines.awaiting(
                () -> {
                  background.await();
                  return true;
                }));
  }

  public boolean isNewBest(Map<String, Double> metrics) throws IOException {
    promised.remove(metrics);
    boolean best = run.series != null && run.series.retention().isNewBest(metrics, promised);
    if (best && tries.tolerant()) {
      promised.add(Map.copyOf(metrics));
    }
    return best;
  }

  void forgetPromises() {
    promised.clear();
  }

  void close() throws IOException {
    awaitBackground();
    tries.checkSaved();
    bystander.close();
  }
}
