package dev.cairn.djl;

import static java.util.Objects.requireNonNull;

import ai.djl.ndarray.NDArray;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.translate.TranslateException;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.Preemption;
import dev.cairn.Run;
import dev.cairn.StorageMetadata;
import java.io.Closeable;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.ThreadLocalRandom;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Saves and resumes a DJL trainer, so that a job that is killed and restarted ends with the same
 * bits as one that never stopped. It covers the parameters, the optimizer and its schedule,
 * randomness, the place in the epoch, and your own {@linkplain #userState() values}.
 *
 * <pre>{@code
 * try (Run run = Run.builder(storage, "mnist").retain(last(3)).build();
 *     DjlCheckpointer checkpoints =
 *         DjlCheckpointer.builder(run, trainer, optimizer).every(ofMinutes(5)).build()) {
 *   checkpoints.fit(epochs, trainSet, validationSet);
 * }
 * }</pre>
 *
 * <p>A loop of your own calls {@link #resume}, and then {@link #batches}, {@link #afterStep} and
 * {@link #afterEpoch}. Use it from the training thread only, and close it before the trainer and
 * the run. With several ranks, <em>every rank makes every call</em> that can resume or save, other
 * than {@link #save}.
 */
public final class DjlCheckpointer implements Closeable {
  private static final Logger log = LoggerFactory.getLogger(DjlCheckpointer.class);

  private final Run run;
  private final Trainer trainer;
  private final TrainingState state;
  private final SaveSchedule schedule;
  private final Saver saver;
  private final Boundaries boundaries;
  private final SaveMode mode;
  private final boolean prefetch;
  private final Consumer<Report> onSave;
  private @Nullable EpochBatches epoch;
  private @Nullable StorageMetadata latest;
  private @Nullable Report lastSave;
  private @Nullable String unsavedRollback;
  private boolean resumed;
  private boolean closed;

  private DjlCheckpointer(Builder builder) throws IOException {
    run = builder.run;
    trainer = builder.trainer;
    mode = builder.mode;
    prefetch = builder.prefetch;
    onSave = builder.onSave;
    state =
        new TrainingState(trainer, builder.optimizer, builder.tracked, run.ranks(), builder.seed());
    schedule = new SaveSchedule(builder.steps, builder.epochs, builder.interval, builder.budget);
    Saver.Settings settings =
        new Saver.Settings(
            mode != SaveMode.FOREGROUND,
            builder.sharded,
            builder.snapshotLimit,
            builder.maxShardBytes,
            Map.copyOf(builder.labels));
    saver = new Saver(run, state, trainer.getManager(), settings, this::saved);
    boundaries =
        new Boundaries(
            run, saver, schedule, builder.preemption, builder.sharded, builder.skipWhenBusy);
  }

  /**
   * Starts to set up checkpoints for a trainer that has been initialized.
   *
   * @param optimizer the object that the trainer's configuration was given
   */
  public static Builder builder(Run run, Trainer trainer, Optimizer optimizer) {
    return new Builder(run, trainer, optimizer);
  }

  /** Trains as {@link #fit(int, Dataset, Dataset, EpochListener)} does, with no listener. */
  public FitResult fit(int epochs, Dataset training, @Nullable Dataset validation)
      throws IOException, TranslateException {
    return fit(epochs, training, validation, (done, measured) -> true);
  }

  /**
   * Resumes, unless that has been done, and trains until {@code epochs} are complete in all. It
   * calls the trainer's listeners as {@code EasyTrain.fit} does. It saves on the schedule, after an
   * epoch that is the best so far by the run's retention policy, and at the end. A save at the end
   * of an epoch carries its metrics: {@code train_loss}, {@code val_loss}, {@code val_acc} for
   * DJL's {@code Accuracy}, and {@code val_<name>} for any other evaluator.
   *
   * <p>If it throws in a job of one rank, it can be called again. After a failure in the middle of
   * a step, that goes back to the checkpoint that was last saved or loaded. With several ranks,
   * restart the job instead.
   *
   * @return whether it finished or was preempted. Either way the state is committed.
   */
  public FitResult fit(
      int epochs, Dataset training, @Nullable Dataset validation, EpochListener listener)
      throws IOException, TranslateException {
    if (!resumed) {
      goBack();
    }
    checkReady();
    Saver.Urgency urgency =
        mode == SaveMode.OVERLAPPED ? Saver.Urgency.PLANNED : Saver.Urgency.COPIED;
    try {
      boolean finished =
          new Fit(trainer, state, saver, boundaries, urgency)
              .run(epochs, () -> open(training), validation, listener);
      // The caller may go on to change the model in ways that nothing here can see.
      state.cursor.metrics = Map.of();
      return new FitResult(!finished, position());
    } finally {
      saver.releaseTensors();
      resumed &= !state.cursor.inStep;
    }
  }

  private void goBack() throws IOException {
    checkOpen();
    saver.await();
    if (unsavedRollback != null) {
      resumeFrom(unsavedRollback);
    } else {
      resume();
    }
  }

  /**
   * Loads the run's newest whole checkpoint into the trainer, in place. If that fails after it has
   * begun to overwrite the model, the model is set to NaN, and nothing can be trained or saved
   * until a resume succeeds.
   *
   * @return empty only if the run has no checkpoint, in which case nothing was changed
   * @throws IncompatibleCheckpointException if the model or the optimizer differs from the stored
   *     one
   * @throws CorruptCheckpointException if there are checkpoints, and all are damaged
   */
  public Optional<Report> resume() throws IOException {
    Optional<Report> report = restore(run::resumeOnAllRanks);
    state.committed = report.isPresent() ? state.version() : null;
    unsavedRollback = null;
    return report;
  }

  /** Loads one named checkpoint, of any run in the root, to roll back or to branch. */
  public Report resumeFrom(String storageId) throws IOException {
    Report report =
        restore(loader -> Optional.of(run.resumeFromOnAllRanks(storageId, loader))).orElseThrow();
    state.committed = null;
    unsavedRollback = storageId;
    return report;
  }

  private Optional<Report> restore(TrainingState.Loading loading) throws IOException {
    checkOpen();
    saver.await();
    resumed = false;
    closeEpoch();
    long start = System.nanoTime();
    latest = state.restore(loading).orElse(null);
    Duration took = Duration.ofNanos(System.nanoTime() - start);
    byte[] chiefsSeed =
        run.gatherOnAllRanks(ByteBuffer.allocate(8).putLong(state.cursor.seed).array()).get(0);
    state.cursor.seed = ByteBuffer.wrap(chiefsSeed).getLong();
    state.cursor.seedStep();
    schedule.restart();
    resumed = true;
    Optional<Report> report = latest().map(checkpoint -> new Report(checkpoint, took, took, false));
    report.ifPresent(done -> log.info("Resumed {}", done));
    return report;
  }

  /**
   * Returns what is left of the current epoch, in the order that it has in every start of the job.
   * With several ranks, each gets its slice of every batch. Iterate over it once.
   */
  public Iterable<Batch> batches(Dataset dataset) throws IOException, TranslateException {
    checkReady();
    EpochBatches rest = open(dataset);
    return () -> rest;
  }

  private EpochBatches open(Dataset dataset) throws IOException, TranslateException {
    closeEpoch();
    ExecutorService executor = prefetch ? trainer.getExecutorService().orElse(null) : null;
    epoch = new EpochBatches(dataset, state.cursor, run.ranks(), trainer.getManager(), executor);
    return epoch;
  }

  private void closeEpoch() {
    if (epoch != null) {
      epoch.close();
      epoch = null;
    }
  }

  /**
   * Call this after each {@code trainer.step()}. It counts the step, seeds the next, and saves if
   * it is time. It throws the failure of a background save as soon as there is one, or after the
   * last save if there is notice.
   *
   * @return false if training was preempted. The state is then committed, and the loop must end.
   */
  public boolean afterStep() throws IOException {
    checkReady();
    state.cursor.nextStep();
    if (epoch == null) {
      state.cursor.batch++;
    }
    state.cursor.seedStep();
    return boundaries.afterStep(state.cursor.step, Saver.Urgency.COPIED);
  }

  /**
   * Call this after each epoch. It starts the next, and saves if it is time or if these metrics are
   * the best so far.
   *
   * @param epochMetrics what the next checkpoint carries, unless another step comes first
   * @return false if training was preempted. The state is then committed, and the loop must end.
   */
  public boolean afterEpoch(Map<String, Double> epochMetrics) throws IOException {
    checkReady();
    closeEpoch();
    state.cursor.nextEpoch(epochMetrics);
    state.cursor.seedStep();
    return boundaries.afterEpoch(state.cursor.epoch, epochMetrics, Saver.Urgency.COPIED);
  }

  /**
   * Saves now, between two steps, and waits for the commit. It needs no other rank: the chief
   * writes everything, even if the saves are otherwise {@linkplain Builder#sharded sharded}.
   *
   * @return empty, and at once, on a rank other than the chief
   */
  public Optional<Report> save() throws IOException {
    checkReady();
    saver.saveAlone();
    schedule.restart();
    return Optional.ofNullable(lastSave).filter(unused -> run.ranks().isChief());
  }

  /**
   * Saves now, and returns on no rank before the commit. End a loop of your own with this, because
   * a launcher may kill the chief as soon as another rank has exited.
   *
   * @return empty on a rank that wrote nothing
   */
  public Optional<Report> saveOnAllRanks() throws IOException {
    checkReady();
    boundaries.saveAndWait();
    return Optional.ofNullable(lastSave);
  }

  private void saved(Report report) {
    lastSave = report;
    unsavedRollback = null;
    latest = report.checkpoint();
    schedule.learnFrom(report);
    if (run.ranks().isChief()) {
      log.info("Saved {}", report);
    }
    onSave.accept(report);
  }

  /** Returns how far training has come. */
  public Position position() {
    return state.cursor.position();
  }

  /** Returns your own values and files. A resume replaces what they hold. */
  public UserState userState() {
    return state.user;
  }

  /** Returns the checkpoint that this rank last resumed or helped to commit. */
  public Optional<StorageMetadata> latest() {
    return Optional.ofNullable(latest);
  }

  private void checkOpen() {
    if (closed) {
      throw new IllegalStateException("This DjlCheckpointer is closed");
    }
  }

  private void checkReady() {
    checkOpen();
    if (!resumed) {
      throw new IllegalStateException(
          "Call resume() first, and let it succeed. Saving without it would replace the run's progress");
    }
  }

  /** Waits for a background save and throws its failure. It starts no save of its own. */
  @Override
  public void close() throws IOException {
    if (!closed) {
      closed = true;
      try (state;
          saver) {
        closeEpoch();
      }
    }
  }

  /**
   * Settings for a checkpointer. The rules for when to save add up; with none, every epoch is
   * saved.
   */
  public static final class Builder {
    private final Run run;
    private final Trainer trainer;
    private final Optimizer optimizer;
    private final Map<String, NDArray> tracked = new LinkedHashMap<>();
    private final Map<String, String> labels = new HashMap<>();
    private long steps;
    private int epochs;
    private @Nullable Duration interval;
    private double budget;
    private @Nullable Long seed;
    private SaveMode mode = SaveMode.OVERLAPPED;
    private boolean skipWhenBusy;
    private long snapshotLimit = -1;
    private long maxShardBytes = 5_000_000_000L;
    private boolean sharded;
    private boolean prefetch;
    private @Nullable Preemption preemption;
    private Consumer<Report> onSave = report -> {};

    private Builder(Run run, Trainer trainer, Optimizer optimizer) {
      this.run = requireNonNull(run);
      this.trainer = requireNonNull(trainer);
      this.optimizer = requireNonNull(optimizer);
    }

    /** Saves at the first step boundary after this much time has passed since the last save. */
    public Builder every(Duration interval) {
      check(
          !interval.isNegative() && !interval.isZero(), "The interval must be positive", interval);
      this.interval = interval;
      return this;
    }

    /** Saves whenever the step is a multiple of this. */
    public Builder everySteps(long steps) {
      check(steps > 0, "The number of steps must be positive", steps);
      this.steps = steps;
      return this;
    }

    /** Saves whenever the number of complete epochs is a multiple of this. */
    public Builder everyEpochs(int epochs) {
      check(epochs > 0, "The number of epochs must be positive", epochs);
      this.epochs = epochs;
      return this;
    }

    /** Saves as often as this fraction of the training time pays for, such as 0.01 for 1%. */
    public Builder withinBudget(double fraction) {
      check(
          fraction > 0 && fraction < 1, "The budget must be a fraction between 0 and 1", fraction);
      this.budget = fraction;
      return this;
    }

    /**
     * Saves and stops, at the same step boundary on every rank, after notice is given to any. That
     * is the next boundary, unless several ranks {@linkplain Run#decideOnAllRanks agree through the
     * store}. A validation is broken off, and repeated after the resume.
     */
    public Builder stopOn(Preemption preemption) {
      this.preemption = requireNonNull(preemption);
      return this;
    }

    /**
     * Sets the seed of a new run; a resumed one keeps its own. The default is the engine's seed if
     * one was set, and otherwise random. Initial weights and {@code randomSplit} are drawn before
     * this applies, so call {@code Engine.setRandomSeed} before those: an unseeded split differs in
     * each start of the job.
     */
    public Builder seed(long seed) {
      this.seed = seed;
      return this;
    }

    private long seed() {
      Integer engineSeed = trainer.getManager().getEngine().getSeed();
      return seed != null
          ? seed
          : engineSeed != null ? engineSeed : ThreadLocalRandom.current().nextInt();
    }

    /** Sets how saves share time with training. The default is {@link SaveMode#OVERLAPPED}. */
    public Builder mode(SaveMode mode) {
      this.mode = requireNonNull(mode);
      return this;
    }

    /**
     * Skips a scheduled save while the last one is still being written, instead of waiting. A
     * final, best or preemption save always waits.
     */
    public Builder skipWhenBusy(boolean skip) {
      this.skipWhenBusy = skip;
      return this;
    }

    /**
     * Sets the most memory that the snapshot may take. Beyond it, saves run in the foreground, with
     * a warning. The default is half of what is free, within the container's limit.
     */
    public Builder snapshotLimit(long bytes) {
      check(bytes >= 0, "The limit must not be negative", bytes);
      this.snapshotLimit = bytes;
      return this;
    }

    /** Sets the size beyond which tensors go into a further file. The default is 5 GB. */
    public Builder maxShardBytes(long bytes) {
      check(bytes > 0, "The shard size must be positive", bytes);
      this.maxShardBytes = bytes;
      return this;
    }

    /**
     * Splits the tensors among the ranks, so that each of N writes about 1/N. All ranks must hold
     * the same parameters and optimizer state. The result restores at any world size.
     */
    public Builder sharded(boolean sharded) {
      this.sharded = sharded;
      return this;
    }

    /**
     * Loads training batches ahead on the trainer's executor. The order of examples stays exact,
     * but random transforms on those threads race with the step for the engine's generator, and so
     * cannot be repeated. It is off by default.
     */
    public Builder prefetch(boolean prefetch) {
      this.prefetch = prefetch;
      return this;
    }

    /** Also saves an array of your own, such as averaged weights, and restores it in place. */
    public Builder track(String name, NDArray array) {
      check(
          !name.equals("__metadata__") && tracked.putIfAbsent(name, array) == null,
          "The name must be new",
          name);
      return this;
    }

    /** Puts a label on every checkpoint. */
    public Builder label(String key, String value) {
      StorageMetadata.builder("any").label(key, value); // Refuses now what a save would refuse.
      labels.put(key, value);
      return this;
    }

    /** Sets a listener, which hears of each commit on the training thread. */
    public Builder onSave(Consumer<Report> listener) {
      this.onSave = requireNonNull(listener);
      return this;
    }

    /**
     * Returns the checkpointer. Nothing is read or written yet.
     *
     * @throws IllegalArgumentException with the reason, if some state could not be captured
     */
    public DjlCheckpointer build() throws IOException {
      return new DjlCheckpointer(this);
    }

    private static void check(boolean holds, String rule, Object value) {
      if (!holds) {
        throw new IllegalArgumentException(rule + ", but is " + value);
      }
    }
  }
}
