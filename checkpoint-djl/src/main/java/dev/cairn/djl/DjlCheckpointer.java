package dev.cairn.djl;

import static java.util.Objects.requireNonNull;

import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.translate.TranslateException;
import dev.cairn.CheckpointNotFoundException;
import dev.cairn.CommitUnknownException;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.Preemption;
import dev.cairn.Run;
import dev.cairn.StaleWriterException;
import dev.cairn.StorageMetadata;
import dev.cairn.UnsupportedFormatException;
import dev.cairn.djl.internal.loop.ResumableTraining;
import dev.cairn.djl.internal.loop.StepMeasure;
import dev.cairn.djl.internal.loop.TrainingSettings;
import dev.cairn.djl.internal.save.Timing;
import dev.cairn.djl.internal.state.ModelSetup;
import dev.cairn.djl.internal.state.TrackedArrays;
import java.io.Closeable;
import java.io.IOException;
import java.time.Duration;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.Callable;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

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
 * <p>For a loop of your own, see {@link #batches}. Use a checkpointer from the training thread
 * only, and close it before the trainer and the run. With several ranks, <em>every rank makes every
 * call</em> that can resume or save, other than {@link #save}.
 *
 * <p>The failure of a background save is thrown once, by a later call that trains, saves, resumes
 * or closes. Two failures of a save have types of their own. {@link StaleWriterException} means
 * that the run has been started again elsewhere. {@link CommitUnknownException} means that the
 * store's answer to the commit was lost.
 *
 * <p>If the run {@linkplain Run.Builder#tolerateOutages tolerates outages}, a scheduled save
 * neither waits for an earlier one nor throws, until the last commit is too old. It becomes a
 * second snapshot, or is left out if there is no room for one. Once the store is back, the newest
 * state is saved whether or not that is due. Training does wait for saves in the foreground, and
 * for a best epoch that no snapshot can hold.
 */
public final class DjlCheckpointer implements Closeable {
  private final ResumableTraining job;
  private final UserState userState;
  private final Consumer<Report> onSave;
  private @Nullable Report lastSave;

  private DjlCheckpointer(Builder from) throws IOException {
    onSave = from.onSave;
    job = new ResumableTraining(from.run, from.settings, this::saved);
    userState = new UserState(job.state().user);
  }

  private void saved(Timing save) {
    lastSave = new Report(save);
    onSave.accept(lastSave);
  }

  /**
   * Starts to set up checkpoints for a trainer that has been initialized.
   *
   * @param optimizer the object that the trainer's configuration was given
   */
  public static Builder builder(Run run, Trainer trainer, Optimizer optimizer) {
    return new Builder(run, trainer, optimizer);
  }

  /**
   * Trains as {@link #fit(int, Dataset, Dataset, EpochListener)} does, with the same outcomes and
   * no listener.
   */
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
   * a step, that goes back to the checkpoint that was last saved or loaded, and after a divergence
   * to the newest finite one. With several ranks, restart the job instead.
   *
   * <p>An interrupt counts as a preemption: training stops at the next step boundary, after a save,
   * and the thread keeps its flag. Several ranks without {@link Builder#stopOn} meet only at the
   * end of an epoch, and stop there.
   *
   * @param validation evaluated after each epoch, or null for no validation
   * @return whether it finished or was preempted. Either way the state is committed.
   * @throws IOException if the resume fails in one of the ways of {@link #resume}, if a save fails,
   *     or if a dataset or the listener throws it
   * @throws DivergedException if a save finds that the weights are not finite
   * @throws IncompatibleCheckpointException if the checkpoint was trained on {@linkplain
   *     Builder#allowNewSplit another split}
   * @throws TranslateException if a dataset throws it
   * @throws IllegalArgumentException if there are several ranks, and {@code training} is not a
   *     {@code RandomAccessDataset}, or if early stopping goes by a metric that is not measured
   * @throws IllegalStateException if this is closed, or if {@link Weights} from outside the run
   *     have replaced those that were just resumed
   */
  public FitResult fit(
      int epochs, Dataset training, @Nullable Dataset validation, EpochListener listener)
      throws IOException, TranslateException {
    boolean finished = job.fit(epochs, training, validation, listener);
    return new FitResult(
        !finished, finished && job.hasStoppedEarly(), position(), job.state().cursor.history);
  }

  /**
   * Resumes, unless that has been done, and runs a warm-up if there was nothing to resume. The
   * trainer may then train without this checkpointer, which is an error at any other time. The
   * warm-up counts no steps and is not saved, but every checkpoint holds its effect, so a restart
   * leaves it out.
   *
   * <pre>{@code
   * checkpoints.warmUp(() -> EasyTrain.fit(trainer, 1, easyExamples, null));
   * checkpoints.fit(epochs, trainSet, validationSet);
   * }</pre>
   *
   * @return whether it ran
   * @throws IOException if the resume fails in one of the ways of {@link #resume}, or the warm-up
   *     throws it
   * @throws TranslateException if the warm-up throws it
   * @throws IllegalStateException if this is closed
   */
  public boolean warmUp(WarmUp training) throws IOException, TranslateException {
    return job.warmUp(requireNonNull(training));
  }

  /**
   * Loads the run's newest whole and finite checkpoint into the trainer, in place. A parameter is
   * frozen as it was there, unless this start has set it otherwise than the last one had when it
   * resumed. If that fails after it has begun to overwrite the model, the model is set to NaN, and
   * nothing can be trained or saved until a resume succeeds.
   *
   * @return what was loaded, or empty only if the run has no checkpoint. The model is then
   *     unchanged.
   * @throws IncompatibleCheckpointException if the model, the optimizer or the tracked arrays
   *     differ from the stored ones
   * @throws CorruptCheckpointException if there are checkpoints, and all are damaged
   * @throws UnsupportedFormatException if a later version of Cairn wrote the newest
   * @throws IOException if the store, another rank or an earlier background save failed, or if the
   *     model is half-loaded or in the middle of a step and the run has no checkpoint
   * @throws IllegalStateException if this is closed
   */
  public Optional<Report> resume() throws IOException {
    return job.resume().map(Report::new);
  }

  /**
   * Loads one named checkpoint, of any run in the root, to roll back or to branch. It never falls
   * back to another. If a restart would resume another checkpoint, a copy of this one is committed
   * first. A failure part-way leaves the model NaN, as in {@link #resume}.
   *
   * @return what was loaded
   * @throws CheckpointNotFoundException if no checkpoint has this id
   * @throws IncompatibleCheckpointException if the model, the optimizer or the tracked arrays
   *     differ from the stored ones
   * @throws CorruptCheckpointException if it is damaged
   * @throws UnsupportedFormatException if a later version of Cairn wrote it
   * @throws IOException if the store, another rank or an earlier background save failed, or if the
   *     ranks name different checkpoints
   * @throws IllegalArgumentException if the id is not a valid one
   * @throws IllegalStateException if this is closed
   */
  public Report resumeFrom(String storageId) throws IOException {
    return new Report(job.resumeFrom(storageId));
  }

  /**
   * Returns what is left of the current epoch, in the order that it has in every start of the job.
   * With several ranks, each gets its slice of every batch. Iterate over it once.
   *
   * <pre>{@code
   * checkpoints.resume();
   * while (checkpoints.position().epoch() < epochs) {
   *   for (Batch batch : checkpoints.batches(trainSet)) {
   *     try (batch) {
   *       EasyTrain.trainBatch(trainer, batch);
   *       trainer.step();
   *     }
   *     if (!checkpoints.afterStep()) {
   *       return;
   *     }
   *   }
   *   if (!checkpoints.afterEpoch(Map.of())) {
   *     return;
   *   }
   * }
   * checkpoints.saveOnAllRanks();
   * }</pre>
   *
   * @throws IncompatibleCheckpointException if the checkpoint was trained on {@linkplain
   *     Builder#allowNewSplit another split}
   * @throws IOException if the dataset throws it
   * @throws TranslateException if the dataset throws it
   * @throws IllegalArgumentException if there are several ranks, and the dataset is not a {@code
   *     RandomAccessDataset}
   * @throws IllegalStateException if this is closed, or no resume has succeeded
   */
  public Iterable<Batch> batches(Dataset dataset) throws IOException, TranslateException {
    return job.batches(dataset);
  }

  /**
   * Call this after each {@code trainer.step()}. It counts the step, seeds the next, and saves if
   * it is time. It throws the failure of a background save as soon as there is one. If a stop has
   * been requested, it first tries the last save.
   *
   * <p>A loop that accumulates gradients may call this after each batch or only after each step. A
   * save holds the gradients that are pending.
   *
   * @return true to go on, or false if training was preempted. The state is then committed, and the
   *     loop must end.
   * @throws IOException if this save or an earlier background save failed, or if another rank
   *     failed or did not answer
   * @throws IllegalStateException if this is closed, or no resume has succeeded
   */
  public boolean afterStep() throws IOException {
    return job.afterStep(Map.of(), false);
  }

  /**
   * Counts a step as {@link #afterStep()} does, with metrics for a save at this step. If they are
   * the best so far by the run's retention policy, the step is saved. All ranks must give metrics
   * at the same steps, and the chief's count.
   */
  public boolean afterStep(Map<String, Double> stepMetrics) throws IOException {
    return job.afterStep(stepMetrics, true);
  }

  /**
   * Call this after each epoch. It starts the next, and saves if it is time or if these metrics are
   * the best so far.
   *
   * @param epochMetrics what the next checkpoint carries, unless another step comes first
   * @return true to go on, or false if training was preempted. The state is then committed, and the
   *     loop must end.
   * @throws IOException if this save or an earlier background save failed, or if another rank
   *     failed or did not answer
   * @throws IllegalStateException if this is closed, or no resume has succeeded
   */
  public boolean afterEpoch(Map<String, Double> epochMetrics) throws IOException {
    return job.afterEpoch(epochMetrics);
  }

  /**
   * Saves now, between two steps, and waits for the commit. It needs no other rank: the chief
   * writes everything, even if the saves are otherwise {@linkplain Builder#sharded sharded}.
   *
   * @return what was committed; or empty, and at once, on a rank other than the chief
   * @throws IOException if this save failed, or if an earlier background save did, in which case
   *     this one is not tried
   * @throws IllegalStateException if this is closed, or no resume has succeeded
   */
  public Optional<Report> save() throws IOException {
    return job.saveAlone() ? Optional.ofNullable(lastSave) : Optional.empty();
  }

  /**
   * Saves now, and returns on no rank before the commit. End a loop of your own with this, because
   * a launcher may kill the chief as soon as another rank has exited.
   *
   * @return what was committed, or empty on a rank that wrote nothing
   * @throws IOException on every rank, if this save failed on any. The failure of an earlier
   *     background save is thrown after this save has been tried.
   * @throws IllegalStateException if this is closed, or no resume has succeeded
   */
  public Optional<Report> saveOnAllRanks() throws IOException {
    job.saveOnAllRanks();
    return Optional.ofNullable(lastSave);
  }

  /** Returns how far training has come. */
  public Position position() {
    return new Position(job.state().cursor.place());
  }

  /** Returns your own values and files. A resume replaces what they hold. */
  public UserState userState() {
    return userState;
  }

  /**
   * Returns the checkpoint that this rank last resumed or helped to commit, or empty if there is
   * none.
   */
  public Optional<StorageMetadata> latest() {
    return job.latest();
  }

  /**
   * Waits for a background save, and frees the snapshot. It starts no save of its own, and leaves
   * the trainer and the run open. A second call does nothing.
   *
   * @throws IOException if the background save failed, or a TorchScript module could not be put
   *     back as it was
   */
  @Override
  public void close() throws IOException {
    job.close();
  }

  /**
   * Settings for a checkpointer. The rules for when to save add up; with none, every epoch is
   * saved.
   *
   * <pre>{@code
   * DjlCheckpointer.builder(run, trainer, optimizer).everySteps(500).stopOn(preemption).build();
   * }</pre>
   */
  public static final class Builder {
    private final Run run;

    private final TrainingSettings settings = new TrainingSettings();
    private Consumer<Report> onSave = report -> {};

    private Builder(Run run, Trainer trainer, Optimizer optimizer) {
      this.run = requireNonNull(run);
      settings.models.add(
          new ModelSetup("", trainer.getModel(), trainer, requireNonNull(optimizer)));
    }

    /**
     * Also saves another trainer's model and optimizer, in the same commit. Trainers may share an
     * optimizer or parameters. {@link DjlCheckpointer#fit} trains only the builder's first.
     *
     * @param name 1 to 50 letters, digits, underscores and hyphens, by which a resume and {@link
     *     Weights#of(Checkpoint, String)} find the model
     * @throws IllegalArgumentException if the name has another form, or is taken
     */
    public Builder add(String name, Trainer trainer, Optimizer optimizer) {
      return add(new ModelSetup(name, trainer.getModel(), trainer, requireNonNull(optimizer)));
    }

    /**
     * Also saves a model that has no trainer, such as a teacher, as {@link #add(String, Trainer,
     * Optimizer)} does.
     */
    public Builder add(String name, Model model) {
      return add(new ModelSetup(name, requireNonNull(model), null, null));
    }

    private Builder add(ModelSetup setup) {
      String name = ModelSetup.checkName(setup.name());
      check(
          settings.models.stream().map(ModelSetup::name).noneMatch(name::equalsIgnoreCase),
          "The name must be new",
          name);
      settings.models.add(setup);
      return this;
    }

    /**
     * Has {@link DjlCheckpointer#fit} take one step for this many batches, and one for those that
     * are left at the end of an epoch. Each batch's loss is divided by this number.
     *
     * @throws IllegalArgumentException if it is zero or negative
     */
    public Builder accumulate(int batches) {
      check(batches > 0, "The number of batches must be positive", batches);
      settings.accumulation = batches;
      return this;
    }

    /**
     * Has {@link DjlCheckpointer#fit} end when a metric stops improving, counted across restarts.
     */
    public Builder stopEarly(EarlyStopping when) {
      settings.stopRule = when.rule;
      return this;
    }

    /**
     * Has {@link DjlCheckpointer#fit} ask for metrics whenever the step is a multiple of this, and
     * use them as {@link DjlCheckpointer#afterStep(Map)} does.
     *
     * @throws IllegalArgumentException if the number of steps is zero or negative
     */
    public Builder measureEvery(long steps, Callable<Map<String, Double>> metrics) {
      check(steps > 0, "The number of steps must be positive", steps);
      settings.measure = new StepMeasure(steps, requireNonNull(metrics));
      return this;
    }

    /**
     * Saves at the first step boundary after this much time has passed since the last save.
     *
     * @throws IllegalArgumentException if it is zero or negative
     */
    public Builder every(Duration interval) {
      check(
          !interval.isNegative() && !interval.isZero(), "The interval must be positive", interval);
      settings.save.interval = interval;
      return this;
    }

    /**
     * Saves whenever the step is a multiple of this.
     *
     * @throws IllegalArgumentException if it is zero or negative
     */
    public Builder everySteps(long steps) {
      check(steps > 0, "The number of steps must be positive", steps);
      settings.save.everySteps = steps;
      return this;
    }

    /**
     * Saves whenever the number of complete epochs is a multiple of this.
     *
     * @throws IllegalArgumentException if it is zero or negative
     */
    public Builder everyEpochs(int epochs) {
      check(epochs > 0, "The number of epochs must be positive", epochs);
      settings.save.everyEpochs = epochs;
      return this;
    }

    /**
     * Saves as often as this fraction of the training time pays for, such as 0.01 for 1%. That
     * counts the time for which a save blocks training, and one processor's share of its time in
     * the background.
     *
     * @throws IllegalArgumentException unless it is above 0 and below 1
     */
    public Builder withinBudget(double fraction) {
      check(
          fraction > 0 && fraction < 1, "The budget must be a fraction between 0 and 1", fraction);
      settings.save.budget = fraction;
      return this;
    }

    /**
     * Saves and stops, at the same step boundary on every rank, after a stop is requested on any.
     * That is the next boundary, unless several ranks {@linkplain Run#decideOnAllRanks agree
     * through the store}. A validation is broken off, and repeated after the resume.
     */
    public Builder stopOn(Preemption preemption) {
      settings.save.preemption = requireNonNull(preemption);
      return this;
    }

    /**
     * Sets whether training stops with a {@link DivergedException} once a committed checkpoint has
     * weights that are not finite. It does by default, and otherwise goes on after one warning.
     * Either way the checkpoint is marked, and retention spares the newest finite one.
     */
    public Builder stopOnDivergence(boolean stop) {
      settings.save.stopOnDivergence = stop;
      return this;
    }

    /**
     * Sets the seed of a new run; a resumed one keeps its own. The default is the engine's seed if
     * one was set, and otherwise random. Initial weights and {@code randomSplit} are drawn before
     * this applies, so call {@code Engine.setRandomSeed} before those: an unseeded split differs in
     * each start of the job, and a resume refuses it.
     */
    public Builder seed(long seed) {
      settings.seed = seed;
      return this;
    }

    /**
     * Lets a resumed job train on another {@code randomSplit} or {@code subDataset} than its
     * checkpoint did. By default that is refused, because examples that are now held out may have
     * been trained on.
     *
     * <p>The same examples in another order are no new split. Nor is a range with the same start
     * and another end, unless it has shrunk and {@code fit} validates on what it gave up. Only the
     * first data after a resume is compared, so a loop that chooses its split by the epoch needs
     * this setting. Cairn sees indices and not contents, so it cannot tell if you shuffle the
     * arrays or files yourself.
     */
    public Builder allowNewSplit(boolean allow) {
      settings.allowNewSplit = allow;
      return this;
    }

    /**
     * Sets how saves share time with training. {@link SaveMode} has the default, which suits every
     * model.
     */
    public Builder mode(SaveMode mode) {
      settings.save.mode = requireNonNull(mode);
      return this;
    }

    /**
     * Skips a scheduled save while the last one is still being written, instead of waiting. A
     * final, best or preemption save always waits.
     */
    public Builder skipWhenBusy(boolean skip) {
      settings.save.skipWhenBusy = skip;
      return this;
    }

    /**
     * Sets the most memory that the snapshots may take together. Beyond it, saves run in the
     * foreground, with a warning. The default is half of what is free, within the container's
     * limit.
     *
     * @throws IllegalArgumentException if it is negative
     */
    public Builder snapshotLimit(long bytes) {
      check(bytes >= 0, "The limit must not be negative", bytes);
      settings.save.snapshotLimit = bytes;
      return this;
    }

    /**
     * Sets the size beyond which tensors go into a further file. The default is 5 GB.
     *
     * @throws IllegalArgumentException if it is zero or negative
     */
    public Builder maxShardBytes(long bytes) {
      check(bytes > 0, "The shard size must be positive", bytes);
      settings.save.maxShardBytes = bytes;
      return this;
    }

    /**
     * Keeps frozen parameters, and those of a model without a trainer, in files of their own. While
     * they are unchanged, a save takes those files over from the last checkpoint, and neither
     * copies nor sends them. It reads them to prove that, so it is safe to change them at any time.
     * The first save of each start writes everything. The default is false.
     *
     * @see dev.cairn.Draft#reuse
     */
    public Builder reuseFrozen(boolean reuse) {
      settings.save.reuseFrozen = reuse;
      return this;
    }

    /**
     * Splits the tensors among the ranks, so that each of N writes about 1/N. All ranks must hold
     * the same parameters and optimizer state. The result restores at any world size.
     */
    public Builder sharded(boolean sharded) {
      settings.save.sharded = sharded;
      return this;
    }

    /**
     * Loads training batches ahead on the trainer's executor. The order of examples stays exact,
     * but random transforms on those threads race with the step for the engine's generator, and so
     * cannot be repeated. It is off by default.
     */
    public Builder prefetch(boolean prefetch) {
      settings.prefetch = prefetch;
      return this;
    }

    /**
     * Also saves an array that your code changes in place, as {@code muli} does, and restores it in
     * place.
     *
     * @throws IllegalArgumentException if the name is tracked already, or is {@code __metadata__}
     */
    public Builder track(String name, NDArray array) {
      requireNonNull(array);
      return track(name, new TrackedArrays.Access(() -> array, null));
    }

    /**
     * Also saves an array that your code replaces, as {@code e = e.mul(0.9)} does. Each save asks
     * the getter for it. A resume gives the setter a new array, which belongs to the trainer's
     * manager, and leaves the old one open.
     *
     * @param getter may return null until the array is first made
     * @throws IllegalArgumentException if the name is tracked already, or is {@code __metadata__}
     */
    public Builder track(
        String name, Supplier<? extends @Nullable NDArray> getter, Consumer<NDArray> setter) {
      return track(name, new TrackedArrays.Access(requireNonNull(getter), requireNonNull(setter)));
    }

    private Builder track(String name, TrackedArrays.Access access) {
      boolean added =
          !name.equals("__metadata__") && settings.tracked.putIfAbsent(name, access) == null;
      check(added, "The name must be new", name);
      return this;
    }

    /**
     * Puts a label on every checkpoint.
     *
     * @throws IllegalArgumentException if a checkpoint's metadata would refuse the key or the value
     */
    public Builder label(String key, String value) {
      StorageMetadata.builder("any").label(key, value); // Refuses now what a save would refuse.
      settings.save.labels.put(key, value);
      return this;
    }

    /** Sets a listener, which hears of each commit on the training thread. */
    public Builder onSave(Consumer<Report> listener) {
      this.onSave = requireNonNull(listener);
      return this;
    }

    /**
     * Returns the checkpointer. Nothing is read from the run or written to it yet.
     *
     * @throws IllegalArgumentException with the reason, if some state could not be captured, or if
     *     the run has another open checkpointer
     * @throws IllegalStateException if this version of DJL lacks a private member that Cairn needs
     * @throws IOException if a TorchScript module could not be reloaded through temporary files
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
