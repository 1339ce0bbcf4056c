package dev.cairn;

import static java.util.Objects.requireNonNull;

import dev.cairn.internal.format.Names;
import dev.cairn.internal.ranks.DecisionPacer;
import dev.cairn.internal.ranks.Membership;
import dev.cairn.internal.ranks.RankGroup;
import dev.cairn.internal.ranks.Retrying;
import dev.cairn.internal.read.OpenCheckpoint;
import dev.cairn.internal.run.BackgroundSave;
import dev.cairn.internal.run.ResumeCandidates;
import dev.cairn.internal.run.Resumption;
import dev.cairn.internal.run.SeriesWriter;
import dev.cairn.internal.run.ShardedSave;
import dev.cairn.internal.store.Claim;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.task.Io;
import java.io.Closeable;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletionStage;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * One job's ordered series of checkpoints, which goes on across restarts.
 *
 * <pre>{@code
 * try (Run run = Run.builder(storage, "mnist").retain(RetentionPolicy.last(3)).build()) {
 *   State state = run.resume(State::read).orElseGet(State::initial);
 *   while (state.train()) {
 *     run.save(state.step(), draft -> draft.write("state.bin", state.toBytes()));
 *   }
 * }
 * }</pre>
 *
 * <p>Opening a run takes it over. An earlier process that is still alive gets a {@link
 * StaleWriterException} at its next save, and removes nothing of this one's. Runs with different
 * names share a root and ignore each other.
 *
 * <p>In a job with several {@link Ranks}, only the chief commits and deletes. A method with {@code
 * OnAllRanks} in its name must be called by every rank, in the same order. No other method waits
 * for another rank. Use a run from one thread at a time.
 */
public final class Run implements Closeable {
  private static final Logger log = LoggerFactory.getLogger(Run.class);

  /** Puts a checkpoint's files into a draft. If it throws, nothing is committed. */
  @FunctionalInterface
  public interface Writer {
    /** Writes the files. The draft is not valid after this returns. */
    void write(Draft draft) throws IOException;
  }

  /**
   * Reads a checkpoint. If that turns out to be damaged, the loader is called again with an older
   * one, even after it has returned, so each call must replace all that an earlier call set.
   */
  @FunctionalInterface
  public interface Loader<T> {
    /** Returns what was read, which is not null. */
    T load(Checkpoint checkpoint) throws IOException;
  }

  /** What to do at a step boundary, from the least to the most drastic. */
  public enum Decision {
    /** Train on. */
    CONTINUE,
    /** Save, and train on. */
    SAVE,
    /** Save, and stop. */
    STOP
  }

  private final OpenStore store;
  private final String name;
  private final RankGroup group;
  private final Membership membership;
  private final @Nullable SeriesWriter series;
  private final DecisionPacer pacer;
  private final BackgroundSave<SaveResult> background = new BackgroundSave<>();
  private boolean closed;

  private Run(Builder builder) throws IOException {
    store = builder.store;
    name = builder.name;

    Ranks ranks = builder.ranks != null ? builder.ranks : Ranks.detect();
    Claim claim = ranks.isChief() ? Claim.take(store, name) : null;
    series = claim == null ? null : new SeriesWriter(claim, builder.policy.policy);
    Collective own = builder.collective;
    OpenStore patient = store.through(new Retrying(waited -> false));
    membership = Membership.of(patient, name, ranks, claim, own, builder.rankTimeout);
    group = membership.group();
    pacer = new DecisionPacer(group.in("decideOnAllRanks"), own == null);
  }

  /**
   * Starts to open a run for writing.
   *
   * @param name 1 to 100 letters, digits, dots, underscores or hyphens
   * @throws IllegalArgumentException if the name is anything else
   */
  public static Builder builder(StorageManager storage, String name) {
    return new Builder(storage.openStore(), Names.checkRun(name));
  }

  /** Returns read-only access to a run, which does not disturb its writer. */
  public static RunReader reader(StorageManager storage, String name) {
    return new RunReader(storage.openStore(), Names.checkRun(name));
  }

  /** Returns the run's name. */
  public String name() {
    return name;
  }

  /** Returns this process's place in the job. */
  public Ranks ranks() {
    return group.ranks();
  }

  /**
   * Loads the newest checkpoint that is whole, with a warning for each damaged one that it passes.
   * What the loader leaves unread is verified after it returns.
   *
   * @return the loader's result, or empty only if the run really has no checkpoint
   * @throws CorruptCheckpointException if there are checkpoints, and all are damaged
   * @throws UnsupportedFormatException if a later version of Cairn wrote the newest
   * @throws IllegalStateException on a rank other than the chief, which could pick another
   *     checkpoint than the chief. Use {@link #resumeOnAllRanks}.
   * @throws IOException if the store or the loader fails. There is no fallback from that.
   */
  public <T> Optional<T> resume(Loader<T> loader) throws IOException {
    if (series == null) {
      throw new IllegalStateException(
          "Only the chief may resume by itself, and this is "
              + ranks()
              + ". Call resumeOnAllRanks on every rank");
    }
    return resume(RankGroup.alone(), loader);
  }

  /**
   * Resumes as {@link #resume} does, with every rank loading the same checkpoint. If it is damaged
   * for one rank, all fall back together.
   *
   * @throws IOException on every rank, if the loader fails on one or a rank does not answer
   */
  public <T> Optional<T> resumeOnAllRanks(Loader<T> loader) throws IOException {
    return resume(group.in("resumeOnAllRanks"), loader);
  }

  private <T> Optional<T> resume(RankGroup among, Loader<T> loader) throws IOException {
    awaitSave();

    Optional<Resumption.Loaded<T>> loaded =
        new Resumption<>(
                store,
                among,
                ResumeCandidates.newestFirst(store, name),
                Checkpoint.loading(loader),
                series)
            .run();
    loaded.ifPresent(found -> continueFrom(found.id()));
    return loaded.map(Resumption.Loaded::value);
  }

  /**
   * Loads one named checkpoint of this root, of any run, to roll back or to branch. It is verified
   * whole, and there is no fallback. The next save becomes the latest, whatever its step.
   *
   * @return the loader's result
   * @throws CheckpointNotFoundException if there is no such checkpoint
   * @throws CorruptCheckpointException if it is damaged
   * @throws UnsupportedFormatException if a later version of Cairn wrote it
   */
  public <T> T resumeFrom(String storageId, Loader<T> loader) throws IOException {
    T value = loadWhole(storageId, loader);
    continueFrom(storageId);
    return value;
  }

  private <T> T loadWhole(String storageId, Loader<T> loader) throws IOException {
    awaitSave();
    OpenCheckpoint checkpoint = new OpenCheckpoint(store, Names.checkId(storageId));
    T value = loader.load(new Checkpoint(checkpoint));
    checkpoint.verifyUnread(checkpoint.files(file -> true));
    return value;
  }

  /**
   * Loads one named checkpoint as {@link #resumeFrom} does, on every rank.
   *
   * @throws IOException on every rank, if they name different checkpoints or one fails to load
   */
  public <T> T resumeFromOnAllRanks(String storageId, Loader<T> loader) throws IOException {
    RankGroup all = group.in("resumeFromOnAllRanks");
    List<String> ids = all.gather(storageId);
    if (Set.copyOf(ids).size() > 1) {
      throw new IOException("The ranks want to resume from different checkpoints: " + ids);
    }
    T value = all.onEvery("load " + store.describe(storageId), () -> loadWhole(storageId, loader));
    continueFrom(storageId);
    return value;
  }

  private void continueFrom(String id) {
    log.debug("Run {} continues from {}", name, id);
    if (series != null) {
      series.continueFrom(id);
    }
  }

  /**
   * Writes and commits a checkpoint, and then applies the retention policy. A failure of retention
   * is logged, and never fails the save. On a rank other than the chief, this returns at once
   * without calling the writer.
   *
   * @return the committed checkpoint, or a skipped result on a rank other than the chief
   * @throws StaleWriterException if the run has been started again elsewhere. If that came to light
   *     only after the commit, the checkpoint stays, and the message says so.
   * @throws CommitUnknownException if the store's answer to the commit was lost
   * @throws IOException if the writer or the store fails, or an earlier background save did.
   *     Nothing of this save was committed, and the run can save again.
   * @throws IllegalArgumentException if the step is negative
   * @throws IllegalStateException if the run is closed
   */
  public SaveResult save(long step, Writer writer) throws IOException {
    return chiefOnly(step, writer).call();
  }

  /**
   * Saves as {@link #save} does, on another thread, after waiting for any earlier save. The writer
   * runs on that thread, so it must work from a snapshot. A failure is thrown by the next save, by
   * {@link #awaitSave} or by {@link #close}, whether or not anybody looks at the future.
   */
  public CompletionStage<SaveResult> saveInBackground(long step, Writer writer) throws IOException {
    return background.start(chiefOnly(step, writer));
  }

  /**
   * Saves one checkpoint to which every rank adds its own files. The chief commits when all have
   * delivered, and every rank returns after that. Two ranks may write one name only with equal
   * content. Where labels or metrics differ, the lowest rank's stand.
   *
   * @return the committed checkpoint, on every rank
   * @throws CommitUnknownException on a rank that has delivered and cannot learn the outcome, and
   *     on all if the chief cannot
   * @throws StaleWriterException as {@link #save} does
   * @throws IOException on every rank, if one fails or does not deliver within the time-out.
   *     Nothing was committed.
   */
  public SaveResult saveOnAllRanks(long step, Writer writer) throws IOException {
    return sharded(step, writer).call();
  }

  /**
   * Saves as {@link #saveOnAllRanks} does, in the way of {@link #saveInBackground}. The ranks agree
   * on the id before this returns; the background thread never uses the {@link Collective}.
   */
  public CompletionStage<SaveResult> saveInBackgroundOnAllRanks(long step, Writer writer)
      throws IOException {
    return background.start(sharded(step, writer));
  }

  private Io.Call<SaveResult> chiefOnly(long step, Writer writer) throws IOException {
    beforeSave(step);
    SeriesWriter chief = series;
    return chief == null
        ? () -> SaveResult.SKIPPED
        : timed(() -> chief.save(step, files -> writer.write(new OpenDraft(files))));
  }

  private Io.Call<SaveResult> sharded(long step, Writer writer) throws IOException {
    if (ranks().worldSize() == 1) {
      return chiefOnly(step, writer);
    }
    beforeSave(step);
    ShardedSave save = new ShardedSave(store, membership, series, step);
    return timed(() -> save.write(files -> writer.write(new OpenDraft(files))));
  }

  private void beforeSave(long step) throws IOException {
    if (step < 0) {
      throw new IllegalArgumentException("The step must not be negative, but is " + step);
    }
    awaitSave();
  }

  private static Io.Call<SaveResult> timed(Io.Call<StorageMetadata> save) {
    return () -> {
      long start = System.nanoTime();
      StorageMetadata saved = save.call();
      return new SaveResult(saved, Duration.ofNanos(System.nanoTime() - start));
    };
  }

  /** Returns whether a background save is still under way. */
  public boolean isSaving() {
    return background.isBusy();
  }

  /** Waits for the background save, if there is one, and throws its failure, once. */
  public void awaitSave() throws IOException {
    if (closed) {
      throw new IllegalStateException("Run " + name + " is closed");
    }
    background.await();
  }

  /**
   * Returns whether a checkpoint with these metrics would beat all committed ones, by a metric that
   * the retention policy keeps the best of. It is false on ranks other than the chief. A metric
   * that was added to a checkpoint counts from the next commit on.
   */
  public boolean isNewBest(Map<String, Double> metrics) throws IOException {
    return series != null && series.isNewBest(metrics);
  }

  /**
   * Returns every rank's value, in the order of the ranks, through the run's {@link Collective}.
   *
   * @throws IOException if a rank does not call it within the time-out
   * @throws StaleWriterException if the run, or a rank that is waited for, was started again
   */
  public List<byte[]> gatherOnAllRanks(byte[] value) throws IOException {
    return group.allGather(value);
  }

  /**
   * Returns the most drastic of what the ranks want. Call it at every step boundary, and go on
   * asking for a decision until it is returned.
   *
   * <p>With a {@link Collective} of the caller's, the ranks compare at every call. Through the
   * store, which is slower, they do so every one to five seconds, and all get {@code CONTINUE} at
   * the calls in between.
   *
   * @throws IOException as {@link #gatherOnAllRanks} does
   */
  public Decision decideOnAllRanks(Decision wanted) throws IOException {
    return pacer.decide(wanted, Decision.CONTINUE);
  }

  /** Waits for the background save and throws its failure. The storage stays open. */
  @Override
  public void close() throws IOException {
    closed = true;
    background.await();
  }

  /** Settings for a run. */
  public static final class Builder {
    private final OpenStore store;
    private final String name;
    private RetentionPolicy policy = RetentionPolicy.keepAll();
    private @Nullable Ranks ranks;
    private @Nullable Collective collective;
    private Duration rankTimeout = Duration.ofMinutes(10);

    private Builder(OpenStore store, String name) {
      this.store = store;
      this.name = name;
    }

    /** Sets what to keep of this run's checkpoints after each commit. The default is all. */
    public Builder retain(RetentionPolicy policy) {
      this.policy = requireNonNull(policy);
      return this;
    }

    /** Sets this process's place in the job. The default is {@link Ranks#detect()}. */
    public Builder ranks(Ranks ranks) {
      this.ranks = requireNonNull(ranks);
      return this;
    }

    /** Sets how ranks agree. The default needs nothing but the store, and is slower. */
    public Builder collective(Collective collective) {
      this.collective = requireNonNull(collective);
      return this;
    }

    /** Sets how long one rank waits for another through the store. The default is 10 minutes. */
    public Builder rankTimeout(Duration timeout) {
      if (timeout.isNegative() || timeout.isZero()) {
        throw new IllegalArgumentException("The time-out must be positive, but is " + timeout);
      }
      this.rankTimeout = timeout;
      return this;
    }

    /**
     * Opens the run. The chief claims it, which shuts out any earlier process.
     *
     * @throws IOException if the store cannot be listed or written, now rather than at the first
     *     save
     * @throws IllegalStateException if no ranks were given, and the launcher's variables are
     *     ambiguous
     */
    public Run build() throws IOException {
      return new Run(this);
    }
  }
}
