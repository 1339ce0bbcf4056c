package dev.cairn.djl.internal.loop;

import static java.util.Objects.requireNonNull;

import ai.djl.training.Trainer;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.Dataset;
import ai.djl.translate.TranslateException;
import dev.cairn.Run;
import dev.cairn.StorageMetadata;
import dev.cairn.djl.DivergedException;
import dev.cairn.djl.EpochListener;
import dev.cairn.djl.WarmUp;
import dev.cairn.djl.internal.engine.BackwardMemory;
import dev.cairn.djl.internal.save.SaveSchedule;
import dev.cairn.djl.internal.save.Saver;
import dev.cairn.djl.internal.save.Timing;
import dev.cairn.djl.internal.save.WaitFor;
import dev.cairn.djl.internal.state.ResumedWeights;
import dev.cairn.djl.internal.state.TrainingState;
import java.io.Closeable;
import java.io.IOException;
import java.time.Duration;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ExecutorService;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * One trainer's life with a run, from the resume to the close. It lets nothing be trained or saved
 * until a resume has succeeded, because such a save would replace the run's progress.
 */
public final class ResumableTraining implements Closeable {
  private static final Logger log = LoggerFactory.getLogger(ResumableTraining.class);

  private final Run run;
  private final Trainer trainer;
  private final RunLease lease;
  private final BypassGuard bypass;
  private final ResumedWeights resumedWeights;
  private final ResumeLine resumeLine;
  private final FlagEdits flagEdits;
  private final TrainingState state;
  private final SaveSchedule schedule;
  private final Saver saver;
  private final SaveCoordinator coordinator;
  private final FitLoop loop;
  private final BackwardMemory backwardMemory = new BackwardMemory();
  private final @Nullable Long givenSeed;
  private final boolean prefetch;
  private final boolean allowNewSplit;
  private final int accumulation;
  private final boolean stopOnDivergence;
  private boolean stoppedForDivergence;
  private boolean warnedOfDivergence;
  private @Nullable EpochBatches batches;
  private @Nullable StorageMetadata latest;

  /** The id that was last given to {@link #resumeFrom}, until a save makes its state the newest. */
  private @Nullable String unsavedRollback;

  private boolean resumed;
  private boolean closed;

  public ResumableTraining(Run run, TrainingSettings settings, Consumer<Timing> onSave)
      throws IOException {
    this.run = run;
    trainer = requireNonNull(settings.models.get(0).trainer());
    givenSeed = settings.seed;
    prefetch = settings.prefetch;
    allowNewSplit = settings.allowNewSplit;
    accumulation = settings.accumulation;
    stopOnDivergence = settings.save.stopOnDivergence;
    long seed = settings.seedOrDefault(trainer.getManager().getEngine());
    boolean keepsBest = settings.stopRule != null && settings.stopRule.endOnBest();
    lease = new RunLease(run);
    try {
      state = new TrainingState(settings.models, settings.tracked, run, seed, keepsBest);
    } catch (IOException | RuntimeException e) {
      lease.close();
      throw e;
    }
    bypass = BypassGuard.watch(trainer, run.name());
    resumedWeights = new ResumedWeights(run.name());
    resumeLine = new ResumeLine(settings.save.labels, state.changes);
    flagEdits = new FlagEdits(state);
    schedule = new SaveSchedule(settings.save);
    saver = new Saver(run, state, settings.save, save -> saved(save, onSave));
    coordinator = new SaveCoordinator(run, saver, schedule, state.cursor.generator, settings.save);
    loop = new FitLoop(run, trainer, state, saver, coordinator, settings);
  }

  public boolean hasStoppedEarly() {
    return loop.hasStoppedEarly();
  }

  /** Returns false if training was preempted. */
  public boolean fit(
      int epochs, Dataset training, @Nullable Dataset validation, EpochListener listener)
      throws IOException, TranslateException {
    checkOpen();
    coordinator.takeInterrupts();
    try {
      return resumeAndFit(epochs, training, validation, listener);
    } finally {
      BackwardMemory.endStep();
      state.cursor.generator.release();
      coordinator.returnInterrupts();
    }
  }

  private boolean resumeAndFit(
      int epochs, Dataset training, @Nullable Dataset validation, EpochListener listener)
      throws IOException, TranslateException {
    resumeIfNeeded();
    resumedWeights.check();
    FitLoop.Source source =
        new FitLoop.Source() {
          @Override
          public Dataset dataset() {
            return training;
          }

          @Override
          public void check() throws IOException, TranslateException {
            checkData(training, validation);
          }

          @Override
          public EpochBatches open() throws IOException, TranslateException {
            return openBatches(training, validation);
          }
        };
    try {
      boolean finished = loop.run(epochs, source, validation, listener);
      // The caller may go on to change the model in ways that nothing here can see.
      state.cursor.metrics = Map.of();
      return finished;
    } finally {
      resumeLine.flush();
      saver.releaseTensors();
      resumed &= !state.cursor.inStep;
      flagEdits.handOver();
    }
  }

  private void resumeIfNeeded() throws IOException {
    flagEdits.collect();
    if (!resumed || stoppedForDivergence) {
      // A save that is still in flight may commit the rollback.
      saver.drain();
      if (unsavedRollback != null) {
        rollBack(unsavedRollback);
      } else {
        resumeNewest();
      }
      flagEdits.repeat();
    }
    flagEdits.handOver();
  }

  /** Returns false if training is past its start, and so has had its warm-up. */
  public boolean warmUp(WarmUp warmUp) throws IOException, TranslateException {
    checkOpen();
    resumeIfNeeded();
    resumeLine.flush();
    if (latest != null || state.cursor.step > 0) {
      return false;
    }
    bypass.warmingUp = true;
    state.cursor.generator.take();
    try {
      warmUp.train();
    } finally {
      state.cursor.generator.release();
      bypass.warmingUp = false;
      bypass.noteUse();
    }
    state.models.forgetEpochs();
    state.cursor.seedNextStep();
    return true;
  }

  public Optional<Timing> resume() throws IOException {
    Optional<Timing> timing = resumeNewest();
    flagEdits.forget();
    resumeLine.flush();
    return timing;
  }

  private Optional<Timing> resumeNewest() throws IOException {
    Optional<Timing> timing = restore(run::resumeOnAllRanks);
    state.committed = timing.isPresent() ? state.version() : null;
    unsavedRollback = null;
    if (timing.isPresent()) {
      resumedWeights.watch(state.models.withTrainer());
    }
    return timing;
  }

  public Timing resumeFrom(String id) throws IOException {
    Timing timing = rollBack(id);
    flagEdits.forget();
    resumeLine.flush();
    return timing;
  }

  private Timing rollBack(String id) throws IOException {
    Optional<Timing> timing = restore(loader -> Optional.of(run.resumeFromOnAllRanks(id, loader)));
    state.committed = null;
    unsavedRollback = id;
    return timing.orElseThrow();
  }

  private Optional<Timing> restore(TrainingState.Loading loading) throws IOException {
    checkOpen();
    state.cursor.generator.release();
    saver.drain();
    resumed = false;
    stoppedForDivergence = false;
    resumedWeights.release();
    closeBatches();
    long start = System.nanoTime();
    latest = state.restore(loading).orElse(null);
    Duration took = Duration.ofNanos(System.nanoTime() - start);
    if (latest != null
        && givenSeed != null
        && givenSeed != state.cursor.seed()
        && run.ranks().isChief()) {
      log.warn(
          "{} was trained with the seed {}, which stays, and not with {}. For a new experiment, use a new run name",
          latest,
          state.cursor.seed(),
          givenSeed);
    }
    state.models.broadcast();
    state.cursor.adoptChiefsSeed(run);
    state.cursor.seedNextStep();
    schedule.restart();
    resumed = true;
    Optional<Timing> timing = latest().map(checkpoint -> new Timing(checkpoint, took, took, false));
    timing.ifPresent(resumeLine::resumed);
    return timing;
  }

  public Iterable<Batch> batches(Dataset dataset) throws IOException, TranslateException {
    checkReadyForOwnLoop();
    try {
      EpochBatches rest = openBatches(dataset, null);
      return () -> rest;
    } finally {
      state.cursor.generator.release();
    }
  }

  private void checkData(Dataset training, @Nullable Dataset validation)
      throws IOException, TranslateException {
    state.data.compare(training, validation, accumulation, allowNewSplit, state.changes);
    resumeLine.flush();
  }

  private EpochBatches openBatches(Dataset dataset, @Nullable Dataset validation)
      throws IOException, TranslateException {
    state.cursor.generator.take();
    // A pool may run this call on another thread than the resume.
    state.pinScripts();
    checkData(dataset, validation);
    closeBatches();
    bypass.noteUse();
    // A warm start, or a listener, may have changed the model.
    state.models.broadcast();
    ExecutorService executor = prefetch ? trainer.getExecutorService().orElse(null) : null;
    batches = new EpochBatches(dataset, state.cursor, run.ranks(), trainer.getManager(), executor);
    state.data.use(dataset, accumulation);
    return batches;
  }

  private void closeBatches() {
    if (batches != null) {
      batches.close();
      batches = null;
    }
  }

  /** Returns false if training was preempted. */
  public boolean afterStep(Map<String, Double> metrics, boolean measured) throws IOException {
    checkReadyForOwnLoop();
    checkGeneratorWasOwn();
    BackwardMemory.endStep();
    state.cursor.nextStep();
    state.cursor.metrics = Map.copyOf(metrics);
    state.models.settle(false);
    // Nothing else counts the batches of a loop that loads its own.
    if (batches == null) {
      state.cursor.batch++;
    }
    state.cursor.seedNextStep();
    return coordinator.afterStep(state.cursor.step, metrics, measured, WaitFor.SNAPSHOT);
  }

  /**
   * Nothing tells when a loop that loads its own batches begins a step, so it can take no turns.
   */
  private void checkGeneratorWasOwn() {
    if (batches == null && state.cursor.generator.wasUsedByOthers()) {
      throw new IllegalStateException(
          "Another thread has used DJL's random generator during a step of run %s, so the step could not be repeated. Take your batches from the checkpointer's batches(dataset), which takes turns with other jobs. Or run the resume and the whole loop within EngineTurn.take()"
              .formatted(run.name()));
    }
  }

  /** Returns false if training was preempted. */
  public boolean afterEpoch(Map<String, Double> metrics) throws IOException {
    checkReadyForOwnLoop();
    closeBatches();
    state.cursor.nextEpoch(metrics);
    run.record(state.cursor.step, metrics);
    state.models.settle(false);
    state.cursor.seedNextStep();
    return coordinator.afterEpoch(state.cursor.epoch, metrics, WaitFor.SNAPSHOT);
  }

  /** Has the chief save everything by itself, and returns whether this rank is the chief. */
  public boolean saveAlone() throws IOException {
    checkReady();
    resumedWeights.release();
    saver.save(/* sharded= */ false, WaitFor.COMMIT);
    schedule.restart();
    return run.ranks().isChief();
  }

  public void saveOnAllRanks() throws IOException {
    checkReady();
    resumedWeights.check();
    coordinator.saveAndWait();
  }

  private void saved(Timing save, Consumer<Timing> listener) throws DivergedException {
    unsavedRollback = null;
    latest = save.checkpoint();
    schedule.learnFrom(save);
    if (run.ranks().isChief()) {
      log.info("Saved {}", save);
    }
    listener.accept(save);
    if (save.checkpoint().diverged()) {
      String message =
          "The weights of run %s are not finite in %s".formatted(run.name(), save.checkpoint());
      if (stopOnDivergence) {
        stoppedForDivergence = true;
        throw new DivergedException(
            message
                + ", so training stops. A restart resumes the newest finite checkpoint, if there is one. Change something first, such as the learning rate, or it will diverge again");
      } else if (!warnedOfDivergence && run.ranks().isChief()) {
        warnedOfDivergence = true;
        log.warn("{}. Training goes on, and the newest finite checkpoint is kept", message);
      }
    }
  }

  public TrainingState state() {
    return state;
  }

  public Optional<StorageMetadata> latest() {
    return Optional.ofNullable(latest);
  }

  private void checkOpen() {
    if (closed) {
      throw new IllegalStateException("This DjlCheckpointer is closed");
    }
    bypass.noteUse();
    // The job may have been built on another thread.
    backwardMemory.watchThread();
  }

  private void checkReady() {
    checkOpen();
    if (!resumed) {
      throw new IllegalStateException(
          "Call resume() first, and let it succeed. Saving without it would replace the run's progress");
    }
  }

  private void checkReadyForOwnLoop() {
    checkReady();
    resumedWeights.check();
    if (loop.isRequired()) {
      throw new IllegalStateException(
          "Only fit follows accumulate, stopEarly and measureEvery. Leave them out for a loop of your own");
    }
  }

  @Override
  public void close() throws IOException {
    if (!closed) {
      closed = true;
      bypass.release(run.name());
      backwardMemory.close();
      try (lease;
          state;
          saver) {
        try {
          closeBatches();
        } finally {
          state.cursor.generator.release();
        }
      }
    }
  }
}
