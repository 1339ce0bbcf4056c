package dev.cairn;

import static java.util.Objects.requireNonNull;

import dev.cairn.internal.commit.DraftFiles;
import dev.cairn.internal.format.Names;
import dev.cairn.internal.io.Interrupts;
import dev.cairn.internal.io.SlowWait;
import dev.cairn.internal.ranks.DecisionPacer;
import dev.cairn.internal.run.OpenRun;
import dev.cairn.internal.run.RunSettings;
import dev.cairn.internal.save.RunSaves;
import dev.cairn.internal.save.SaveSource;
import dev.cairn.internal.shared.ChecksItsWeights;
import dev.cairn.internal.shared.LentCollective;
import dev.cairn.internal.store.Attempt;
import dev.cairn.internal.store.KmsKeys;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.task.Io;
import java.io.Closeable;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletionStage;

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
 * <p>Choose a save by what you can spare:
 *
 * <ul>
 *   <li>{@link #save} returns after the commit. Its writer may read live state. Use it for the last
 *       save.
 *   <li>{@link #saveInBackground} returns at once, so its writer needs a copy of the state. Use it
 *       for periodic saves.
 *   <li>{@link #trySave} is a periodic save for state that cannot be copied. It does not wait for
 *       an outage to end.
 * </ul>
 *
 * <pre>{@code
 * byte[] copy = weights.clone();  // training changes the weights while the writer runs
 * run.saveInBackground(step, draft -> draft.write("weights", copy));
 * }</pre>
 *
 * <p>In a job with several {@link Ranks}, only the chief commits and deletes. A method with {@code
 * OnAllRanks} in its name must be called by every rank, in the same order. No other method waits
 * for another rank. Use a run from one thread at a time.
 */
public final class Run implements Closeable {

  /** Puts a checkpoint's files into a draft. If it throws, nothing is committed. */
  @FunctionalInterface
  public interface Writer {
    /** Writes the files. The draft is not valid after this returns. */
    void write(Draft draft) throws IOException;

    /**
     * Returns a writer that also sets these metrics. When saves pile up, the run then knows the
     * best of them without calling the writer an extra time.
     */
    default Writer withMetrics(Map<String, Double> metrics) {
      return new MeasuredWriter(this, Map.copyOf(metrics));
    }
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

  private final String name;
  private final Optional<Duration> outageTolerance;
  private final OpenStore store;
  private final boolean skipDiverged;
  private final OpenRun run;
  private final DecisionPacer pacer;

  private Run(RunSettings settings) throws IOException {
    name = settings.name;
    store = settings.store;
    skipDiverged = settings.skipDiverged;
    outageTolerance = Optional.ofNullable(settings.outageTolerance);
    run =
        SlowWait.of(
            "run " + name + " to open in " + settings.store.location(),
            () -> new OpenRun(settings));
    RunSaves saves = run.saves();
    pacer =
        new DecisionPacer(
            run.membership.group().in("decideOnAllRanks"),
            settings.collective == null || settings.collective instanceof LentCollective,
            saves::needsMeeting,
            saves::meet);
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
    return run.membership.ranks();
  }

  /** Returns what {@link Builder#tolerateOutages} was given, if it was called. */
  public Optional<Duration> outageTolerance() {
    return outageTolerance;
  }

  /**
   * Lets a preemption notice shorten this run's waits for a failing store and for its mirror, to
   * the {@linkplain Preemption#grace grace}. A periodic save that then fails, or hangs for two
   * seconds, makes way for a newer one. If it is the best so far, it is first tried for half the
   * grace. The DJL adapter calls this for you.
   */
  public void heed(Preemption preemption) {
    run.deadlines.heed(preemption::notice);
  }

  /**
   * Loads the newest checkpoint that is whole and finite, with a warning for each that it passes.
   * What the loader leaves unread is verified after it returns.
   *
   * @return the loader's result, or empty only if the run really has no checkpoint
   * @throws CorruptCheckpointException if all are damaged or diverged, or if something other than
   *     Cairn has removed them
   * @throws UnsupportedFormatException if a later version of Cairn wrote the newest
   * @throws IllegalStateException on a rank other than the chief, which could pick another
   *     checkpoint than the chief. Use {@link #resumeOnAllRanks}.
   * @throws IOException if the store or the loader fails. There is no fallback from that.
   */
  public <T> Optional<T> resume(Loader<T> loader) throws IOException {
    if (!ranks().isChief()) {
      throw new IllegalStateException(
          "Only the chief may resume by itself, and this is "
              + ranks()
              + ". Call resumeOnAllRanks on every rank");
    }
    return run.resumes.latest(Checkpoint.resuming(loader), false);
  }

  /**
   * Resumes as {@link #resume} does, with every rank loading the same checkpoint. If it is damaged
   * for one rank, all fall back together.
   *
   * @throws IOException on every rank, if the loader fails on one or a rank does not answer
   */
  public <T> Optional<T> resumeOnAllRanks(Loader<T> loader) throws IOException {
    return Interrupts.during(() -> run.resumes.latest(Checkpoint.resuming(loader), true));
  }

  /**
   * Loads one named checkpoint of this root, of any run, to roll back or to branch. It is verified
   * whole, and there is no fallback. If a restart would resume another checkpoint, the chief
   * commits a copy of this one before it returns, so that the rollback outlives a kill.
   *
   * @return the loader's result
   * @throws CheckpointNotFoundException if there is no such checkpoint
   * @throws CorruptCheckpointException if it is damaged
   * @throws UnsupportedFormatException if a later version of Cairn wrote it
   * @throws IllegalArgumentException if it is {@linkplain StorageMetadata#partial partial}
   */
  public <T> T resumeFrom(String storageId, Loader<T> loader) throws IOException {
    return Interrupts.during(() -> run.resumes.from(storageId, Checkpoint.resuming(loader), false));
  }

  /**
   * Loads one named checkpoint as {@link #resumeFrom} does, on every rank.
   *
   * @throws IOException on every rank, if they name different checkpoints or one fails to load
   */
  public <T> T resumeFromOnAllRanks(String storageId, Loader<T> loader) throws IOException {
    return Interrupts.during(() -> run.resumes.from(storageId, Checkpoint.resuming(loader), true));
  }

  /**
   * Writes and commits a checkpoint, and then applies the retention policy. A failure of retention
   * is logged, and never fails the save. On a rank other than the chief, this only waits for that
   * rank's background saves, and does not call the writer.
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
    return new SaveResult(run.saves().save(step, writing(writer), false));
  }

  /**
   * Saves as {@link #save} does, for a periodic save that cannot work from a snapshot. In a run
   * that tolerates outages it tries only once, and gives up on a store that is silent for a minute.
   *
   * @return a skipped result if that failed and is tolerated, or if a background save is in the way
   * @throws IOException as {@link #save} does, if the failure is not tolerated
   */
  public SaveResult trySave(long step, Writer writer) throws IOException {
    return new SaveResult(run.saves().trySave(step, writing(writer)));
  }

  private Io.Task<DraftFiles> writing(Writer writer) {
    return files -> {
      if (!skipDiverged || bare(writer) instanceof ChecksItsWeights) {
        files.allowNan();
      }
      Draft draft = new OpenDraft(files);
      liveStateOf(writer).ifPresent(live -> live.metrics().forEach(draft::metric));
      writer.write(draft);
    };
  }

  private static Writer bare(Writer writer) {
    return writer instanceof MeasuredWriter measured ? measured.writer() : writer;
  }

  private static Optional<LiveState> liveStateOf(Writer writer) {
    return bare(writer) instanceof LiveState live ? Optional.of(live) : Optional.empty();
  }

  private SaveSource source(Writer writer) {
    Map<String, Double> given =
        writer instanceof MeasuredWriter measured ? measured.metrics() : null;
    LiveState live = liveStateOf(writer).orElse(null);
    if (live == null) {
      return new SaveSource.Copy(writing(writer), given, () -> Rehearsal.metricsOf(writer, store));
    }
    Map<String, Double> metrics =
        new MeasuredWriter(live, live.metrics())
            .withMetrics(given == null ? Map.of() : given)
            .metrics();
    return new SaveSource.Live(
        writing(writer),
        metrics,
        live::reserve,
        slot -> writing(live.snapshot(slot).withMetrics(metrics)));
  }

  /**
   * Saves as {@link #save} does, on another thread. The writer runs there, so it must work from a
   * copy of the state, or be a {@link LiveState}. This first waits for any earlier save, unless the
   * run {@linkplain Builder#tolerateOutages tolerates outages}. A failure is thrown by the next
   * save, by {@link #awaitSave} or by {@link #close}, whether or not anybody looks at the future.
   */
  public CompletionStage<SaveResult> saveInBackground(long step, Writer writer) throws IOException {
    return Interrupts.during(
        () -> run.saves().saveInBackground(step, source(writer), false).thenApply(SaveResult::new));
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
    return new SaveResult(run.saves().save(step, writing(writer), true));
  }

  /**
   * Saves as {@link #saveOnAllRanks} does, in the way of {@link #saveInBackground}. The ranks agree
   * on the id before this returns; the background thread never uses the {@link Collective}. So one
   * that fails in a tolerated outage is tried again only from the ranks' next save, resume or
   * {@link #decideOnAllRanks}. {@link #awaitSave} and {@link #close} give it up.
   */
  public CompletionStage<SaveResult> saveInBackgroundOnAllRanks(long step, Writer writer)
      throws IOException {
    return Interrupts.during(
        () -> run.saves().saveInBackground(step, source(writer), true).thenApply(SaveResult::new));
  }

  /**
   * Adds metrics to the run's {@linkplain RunReader#measurements history} without saving, as after
   * an epoch that has no checkpoint. It makes no request: they are stored with the first commit at
   * this step or a later one. On a rank other than the chief it does nothing.
   *
   * @throws IllegalArgumentException if the step is negative, or a checkpoint could not have these
   *     metrics
   */
  public void record(long step, Map<String, Double> metrics) {
    run.record(step, metrics);
  }

  /** Waits for the background saves, and throws a failure of theirs, once. */
  public void awaitSave() throws IOException {
    run.saves().await();
  }

  /**
   * Waits until the mirror, if there is one, has what is committed. {@link #close} does so too.
   *
   * @throws IOException if it is still behind at the deadline. After a preemption notice that is
   *     only a warning.
   * @throws StaleWriterException if a newer writer has claimed the mirror
   */
  public void awaitMirror() throws IOException {
    run.awaitMirror();
  }

  /**
   * Returns whether a checkpoint with these metrics would beat all committed ones, by a metric that
   * the retention policy keeps the best of. They must also beat the background saves whose metrics
   * are known. It is false on ranks other than the chief. A metric that was added to a checkpoint
   * counts from the next commit on.
   */
  public boolean isNewBest(Map<String, Double> metrics) throws IOException {
    return Interrupts.during(() -> run.saves().isNewBest(metrics));
  }

  /**
   * Returns every rank's value, in the order of the ranks, through the run's {@link Collective}.
   *
   * @throws IOException if a rank does not call it within the time-out
   * @throws StaleWriterException if the run, or a rank that is waited for, was started again
   */
  public List<byte[]> gatherOnAllRanks(byte[] value) throws IOException {
    return Interrupts.during(() -> run.membership.group().allGather(value));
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
    return Interrupts.during(() -> pacer.decide(wanted, Decision.CONTINUE));
  }

  /**
   * Waits for the background save and for the mirror. The stores stay open.
   *
   * @throws IOException if the last save that was tried failed, even in an outage that was
   *     tolerated, or as {@link #awaitMirror} does
   */
  @Override
  public void close() throws IOException {
    run.close();
  }

  /** Settings for a run. */
  public static final class Builder {
    private final RunSettings settings;

    private Builder(OpenStore store, String name) {
      settings = new RunSettings(store, name);
    }

    /** Sets what to keep of this run's checkpoints after each commit. The default is all. */
    public Builder retain(RetentionPolicy policy) {
      settings.policy = policy.policy;
      return this;
    }

    /** Sets this process's place in the job. The default is {@link Ranks#detect()}. */
    public Builder ranks(Ranks ranks) {
      settings.ranks = requireNonNull(ranks);
      return this;
    }

    /**
     * Makes this start one of a launcher's tries at a job. {@link #build} then throws {@link
     * StaleWriterException}, and takes nothing over, if a later try or another job has opened the
     * run since this job did.
     *
     * @param job a name that no other launch has, such as a UUID
     * @param number counts the tries from 1
     */
    public Builder attempt(String job, int number) {
      if (number < 1) {
        throw new IllegalArgumentException("Attempts count from 1, but this is " + number);
      }
      settings.attempt = new Attempt(requireNonNull(job), number);
      return this;
    }

    /** Sets how ranks agree. The default needs nothing but the store, and is slower. */
    public Builder collective(Collective collective) {
      settings.collective = requireNonNull(collective);
      return this;
    }

    /** Sets how long one rank waits for another through the store. The default is 10 minutes. */
    public Builder rankTimeout(Duration timeout) {
      settings.rankTimeout = positive("time-out", timeout);
      return this;
    }

    /**
     * Lets training go on while the store fails or hangs, until the last commit is this old.
     * Without it, the next call throws a save's failure.
     *
     * <p>A background save is then tried again until it succeeds or a newer one takes its place, so
     * its writer may be called several times or never. One that retention would keep as the best
     * gives way only to a better one, or when time runs short for the newest. {@link #save}, {@link
     * #saveOnAllRanks} and {@link #close} keep trying for this long. A save whose requests have all
     * been silent for a minute, or for a quarter of this time, is tried again. That patience
     * doubles with each try, so a request that is only slow gets through in the end. Files under
     * {@link Draft#path} are outside this watch. The waits for a last save, for the background save
     * before it and for the mirror each get the whole time. A preemption notice shortens them, but
     * an interrupt does not.
     *
     * <p>One background save runs, and one more can wait. If that one is among the best, a third
     * waits for the running one to end, for as long as the store is well and makes progress. The
     * run may call a plain writer with a draft that stores nothing, to learn its metrics. It cannot
     * while another writer hangs in the store, so use {@link Writer#withMetrics} or a {@link
     * LiveState} if the policy keeps a best.
     *
     * <p>Only I/O errors are tolerated, and not a file or a checkpoint that the writer cannot find.
     * A stale writer is never tolerated. Nor is a failure while the run opens or resumes, so that a
     * wrong endpoint fails fast. Give all ranks the same setting.
     *
     * @throws IllegalArgumentException unless the age is positive
     */
    public Builder tolerateOutages(Duration maxAge) {
      settings.outageTolerance = positive("age", maxAge);
      return this;
    }

    private static Duration positive(String what, Duration value) {
      if (value.isNegative() || value.isZero()) {
        throw new IllegalArgumentException("The " + what + " must be positive, but is " + value);
      }
      return value;
    }

    /**
     * Copies each commit to a second store in the background, and resumes from the newest
     * checkpoint of either. Give it to every rank and every start, and close it after the run.
     *
     * @param policy what to keep of this run in the mirror
     * @throws IllegalArgumentException if it is the run's first store
     */
    public Builder mirror(StorageManager mirror, RetentionPolicy policy) {
      if (mirror.location().equals(settings.store.location())) {
        throw new IllegalArgumentException(mirror + " cannot be its own mirror");
      }
      KmsKeys.refuseAsMirror(settings.store, mirror.openStore());
      settings.mirror = mirror.openStore();
      settings.mirrorPolicy = policy.policy;
      return this;
    }

    /**
     * Makes it an error to find no checkpoint, as when a volume is not mounted or the name has a
     * typo. {@link #build} then throws {@link CheckpointNotFoundException}, and creates nothing.
     */
    public Builder mustResume(boolean must) {
      settings.mustResume = must;
      return this;
    }

    /**
     * Sets whether a resume passes over checkpoints that are {@linkplain Draft#markDiverged marked
     * as diverged}, as it does over damaged ones. It does by default, and throws if no other is
     * left.
     */
    public Builder skipDiverged(boolean skip) {
      settings.skipDiverged = skip;
      return this;
    }

    /** Sets who hears of saves, failures, resumes, deletions and the mirror's lag. */
    public Builder listener(RunListener listener) {
      settings.listener = requireNonNull(listener);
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
      return new Run(settings);
    }
  }
}
