package dev.cairn.internal.save;

import static java.util.Objects.requireNonNull;

import dev.cairn.StaleWriterException;
import dev.cairn.StorageMetadata;
import dev.cairn.internal.commit.DraftFiles;
import dev.cairn.internal.commit.Twins;
import dev.cairn.internal.format.RunId;
import dev.cairn.internal.io.Events;
import dev.cairn.internal.io.SlowWait;
import dev.cairn.internal.ranks.Membership;
import dev.cairn.internal.ranks.RankGroup;
import dev.cairn.internal.request.Backoff;
import dev.cairn.internal.request.Deadlines;
import dev.cairn.internal.save.SaveAttempts.Kind;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.task.Io;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import org.jspecify.annotations.Nullable;

/**
 * Admits a run's saves, on the caller's thread: to the foreground or the queue, for the chief alone
 * or for all ranks.
 */
public final class RunSaves {
  private static final String SAVED = "saved";
  private static final String AGAIN = "again";
  private static final String BEST = "best";
  private static final String BUSY = "busy";
  private static final long LEAST_NANOS_BETWEEN_TRIES = TimeUnit.SECONDS.toNanos(2);

  private final OpenStore store;
  private final Membership membership;
  private final @Nullable SeriesWriter chief;
  private final SaveAttempts attempts;
  private final Deadlines deadlines;
  private final Io.Action checkMirror;
  private final Bystander bystander;
  private final Contenders contenders;
  private final SaveQueue queue;
  private final ShardedBacklog backlog;
  private final Twins twins = new Twins();
  private long nextTry = System.nanoTime();

  public RunSaves(
      OpenStore store,
      String run,
      Membership membership,
      @Nullable SeriesWriter chief,
      SaveAttempts attempts,
      Deadlines deadlines,
      Events events,
      Io.Action checkMirror) {
    this.store = store;
    this.membership = membership;
    this.chief = chief;
    this.attempts = attempts;
    this.deadlines = deadlines;
    this.checkMirror = checkMirror;
    this.bystander = new Bystander(store, run, membership);
    this.contenders = new Contenders(chief == null ? null : chief.retention());
    this.queue = new SaveQueue(this::inBackground, attempts, contenders, deadlines, events);
    this.backlog = new ShardedBacklog(queue, group(), deadlines);
  }

  private RankGroup group() {
    return membership.group().in("saveOnAllRanks");
  }

  private boolean isSharded(boolean onAllRanks) {
    return onAllRanks && membership.ranks().worldSize() > 1;
  }

  /** Returns false on a rank that leaves this save to the chief. */
  private boolean takesPart(long step, boolean sharded) throws IOException {
    if (step < 0) {
      throw new IllegalArgumentException("The step must not be negative, but is " + step);
    }
    queue.checkOtherThread();
    if (chief == null && !sharded) {
      bystander.skipsSave(step);
    }
    return chief != null || sharded;
  }

  public Saved save(long step, Io.Task<DraftFiles> writer, boolean onAllRanks) throws IOException {
    boolean sharded = isSharded(onAllRanks);
    boolean takesPart = takesPart(step, sharded);
    if (deadlines.hasNotice() && queue.saves().size() > 1) {
      queue.learnMetrics(queue.saves());
      queue.makeWayFor(Map.of());
    }
    queue.expect(sharded ? SaveQueue.Next.SHARDED : SaveQueue.Next.CHIEFS);
    try {
      if (sharded) {
        drainTogether(Map.of());
      }
      await();
    } finally {
      queue.expect(SaveQueue.Next.NONE);
    }
    if (!takesPart) {
      return Saved.SKIPPED;
    }
    return SlowWait.of(
        describe(step),
        () ->
            deadlines.awaiting(
                () ->
                    sharded
                        ? together(step, writer)
                        : attempts.run(
                            Kind.AWAITED,
                            step,
                            () -> false,
                            () -> alone(step, writer),
                            RunSaves::pause)));
  }

  private static boolean pause(int failures) throws IOException {
    Backoff.pause(failures);
    return true;
  }

  public Saved trySave(long step, Io.Task<DraftFiles> writer) throws IOException {
    boolean takesPart = takesPart(step, false);
    if (isBusyAndTolerant() || !takesPart) {
      return Saved.SKIPPED;
    }
    return SlowWait.of(
        describe(step),
        () ->
            attempts.run(
                Kind.OPTIONAL, step, () -> false, () -> alone(step, writer), failures -> false));
  }

  /**
   * Throws an earlier save's failure, and waits for the earlier saves unless the run tolerates
   * outages.
   */
  private boolean isBusyAndTolerant() throws IOException {
    if (attempts.tolerant() && !queue.saves().isEmpty()) {
      queue.throwFailure();
      return true;
    }
    await();
    return false;
  }

  public CompletionStage<Saved> saveInBackground(long step, SaveSource source, boolean onAllRanks)
      throws IOException {
    boolean sharded = isSharded(onAllRanks);
    boolean takesPart = takesPart(step, sharded);
    isBusyAndTolerant();
    if (!takesPart) {
      return CompletableFuture.completedStage(Saved.SKIPPED);
    }
    ShardedSave shards = sharded ? newShardedSave(step) : null;
    return source instanceof SaveSource.Live live
        ? admit(step, live, shards)
        : admit(step, (SaveSource.Copy) source, shards);
  }

  private CompletionStage<Saved> admit(
      long step, SaveSource.Copy copy, @Nullable ShardedSave shards) throws IOException {
    QueuedSave save =
        new QueuedSave(step, copy, QueuedSave.NO_SLOT, shards, !deadlines.hasNotice());
    queue.makeWayFor(save);
    if (shards != null) {
      backlog.awaitChief();
      backlog.meet(SaveQueue.metricsOf(List.of(save)).get(0));
      shards.agreeOrFail(!attempts.tolerant());
    }
    return enqueue(save);
  }

  private CompletionStage<Saved> admit(
      long step, SaveSource.Live live, @Nullable ShardedSave shards) throws IOException {
    boolean best = attempts.tolerant() && isNewBest(live.metrics());
    if (shards == null && !best && System.nanoTime() - nextTry < 0) {
      return CompletableFuture.completedStage(Saved.SKIPPED);
    }
    queue.learnMetrics(queue.saves());
    queue.makeWayFor(live.metrics());
    if (shards != null) {
      backlog.meet(live.metrics());
    }
    int slot = queue.freeSlot();
    boolean room = slot != QueuedSave.NO_SLOT && live.reserve().apply(slot);
    if (!attempts.tolerant() && !room) {
      return CompletableFuture.completedStage(save(step, live.writer(), shards != null));
    } else if (shards != null ? !shards.agree(room, !attempts.tolerant()) : !room) {
      return withoutRoom(step, live, shards != null, best);
    }
    try {
      SaveSource.Copy copy =
          new SaveSource.Copy(live.snapshot().apply(slot), live.metrics(), live::metrics);
      return enqueue(new QueuedSave(step, copy, slot, shards, !deadlines.hasNotice()));
    } catch (IOException | RuntimeException e) {
      if (shards != null) {
        // The other ranks have the id, and would wait for this one's part.
        SaveSource.Copy failing =
            new SaveSource.Copy(
                files -> {
                  throw new IllegalStateException("The snapshot failed", e);
                },
                Map.of(),
                Map::of);
        CompletionStage<Saved> unused = enqueue(new QueuedSave(step, failing, slot, shards, false));
      }
      throw e;
    }
  }

  /**
   * The caller offers its state again later. Only a best state cannot be made up for, so training
   * waits for that.
   */
  private CompletionStage<Saved> withoutRoom(
      long step, SaveSource.Live live, boolean sharded, boolean best) throws IOException {
    String own = (best ? BEST : "") + (queue.saves().isEmpty() ? "" : BUSY);
    String any = sharded ? String.join("", group().gather(own)) : own;
    if (any.contains(BUSY) && !any.contains(BEST)) {
      queue.report(step);
      return CompletableFuture.completedStage(Saved.SKIPPED);
    } else if (sharded || best) {
      return CompletableFuture.completedStage(save(step, live.writer(), sharded));
    }
    Saved tried = trySave(step, live.writer());
    if (tried.metadata() == null) {
      // A try that blocks training for long must leave it at least as much time.
      nextTry = System.nanoTime() + Math.max(LEAST_NANOS_BETWEEN_TRIES, tried.duration().toNanos());
    }
    return CompletableFuture.completedStage(tried);
  }

  private CompletionStage<Saved> enqueue(QueuedSave save) {
    if (save.shards == null) {
      // A sharded save behind this one takes its place in the series at once.
      save.id = requireNonNull(chief).nextId(save.step);
    } else if (attempts.tolerant()) {
      backlog.admitted();
    }
    queue.add(save);
    return save.result.minimalCompletionStage();
  }

  /** Carries a save out, on the queue's thread. */
  private Saved inBackground(QueuedSave save) throws IOException {
    Io.Task<DraftFiles> writer =
        files -> {
          queue.write(() -> save.source.writer().run(files));
          StorageMetadata described = files.description();
          save.metrics = described.diverged() ? Map.of() : described.metrics();
        };
    ShardedSave shards = save.shards;
    return shards == null
        ? attempts.run(
            Kind.BACKGROUND,
            save.step,
            () -> queue.isOvertaken(save),
            () -> alone(RunId.withNewSuffix(save.id), save.step, writer),
            failures -> queue.awaitNextTry(save, failures))
        : attempts.run(
            Kind.BACKGROUND,
            save.step,
            () -> queue.isOvertaken(save),
            () -> write(shards, writer),
            failures -> queue.stall(save, failures));
  }

  private String describe(long step) {
    return "the save of step " + step + " to " + store.location();
  }

  private StorageMetadata alone(long step, Io.Task<DraftFiles> writer) throws IOException {
    return alone(requireNonNull(chief).nextId(step), step, writer);
  }

  private StorageMetadata alone(String id, long step, Io.Task<DraftFiles> writer)
      throws IOException {
    checkMirror.run();
    SeriesWriter series = requireNonNull(chief);
    return series.save(
        id,
        step,
        membership.ranks().worldSize(),
        files -> {
          files.reuse().keepApartFrom(() -> series.fallbackOf(files.description()), twins);
          writer.run(files);
        });
  }

  private ShardedSave newShardedSave(long step) {
    return new ShardedSave(attempts.forSaves(store), membership, chief, step);
  }

  private StorageMetadata write(ShardedSave save, Io.Task<DraftFiles> writer) throws IOException {
    StorageMetadata saved =
        save.write(
            files -> {
              checkMirror.run();
              files.reuse().keepApartFrom(save::fallback, twins);
              writer.run(files);
            });
    attempts.committed();
    backlog.saved(saved.storageId());
    return saved;
  }

  private Saved together(long step, Io.Task<DraftFiles> writer) throws IOException {
    AtomicBoolean again = new AtomicBoolean();
    Saved saved =
        attempts.run(
            Kind.AWAITED,
            step,
            () -> false,
            () -> tryTogether(step, writer, again),
            failures -> again.get() && pause(failures));
    attempts.checkSaved();
    return saved;
  }

  /** Where a failure is tolerated, the ranks also agree on whether to try again. */
  private StorageMetadata tryTogether(long step, Io.Task<DraftFiles> writer, AtomicBoolean again)
      throws IOException {
    again.set(false);
    ShardedSave save = newShardedSave(step);
    save.agreeOrFail(!attempts.tolerant());
    if (!attempts.tolerant()) {
      return write(save, writer);
    }
    StorageMetadata saved;
    try {
      saved = write(save, writer);
    } catch (IOException | RuntimeException e) {
      List<String> all = group().gather(attempts.tolerates(e) ? AGAIN : "");
      if (all.contains(SAVED) && !(e instanceof StaleWriterException)) {
        save.wasSaved();
        return write(save, writer);
      }
      again.set(all.stream().allMatch(AGAIN::equals));
      throw e;
    }
    group().gather(SAVED);
    return saved;
  }

  /** Returns whether this rank needs {@link #meet} to go on with a sharded save. */
  public boolean needsMeeting() {
    return queue.hasStalled();
  }

  public void meet() throws IOException {
    backlog.meet(null);
  }

  /** Waits for the sharded saves, and repeats those that fail. Every rank must call it. */
  public void drainTogether(@Nullable Map<String, Double> coming) throws IOException {
    queue.checkOtherThread();
    waitFor(() -> backlog.drain(coming));
  }

  public void await() throws IOException {
    if (queue.saves().isEmpty()) {
      queue.await();
    } else {
      queue.checkOtherThread();
      waitFor(queue::await);
    }
  }

  private void waitFor(Io.Action wait) throws IOException {
    SlowWait.of(
        "a background save to " + store.location(),
        () ->
            deadlines.awaiting(
                () -> {
                  wait.run();
                  return true;
                }));
  }

  /**
   * Returns whether these metrics beat those of all checkpoints, and of the saves on their way as
   * far as they are known.
   */
  public boolean isNewBest(Map<String, Double> metrics) throws IOException {
    List<Map<String, Double>> all = new ArrayList<>(SaveQueue.metricsOf(queue.saves()));
    all.add(metrics);
    return contenders.isAmongBest(all, all.size() - 1, 1);
  }

  public void close() throws IOException {
    await();
    queue.reportTotal();
    attempts.checkSaved();
    bystander.close();
  }
}
