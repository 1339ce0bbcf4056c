package dev.cairn.djl.internal.loop;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.cairn.Preemption;
import dev.cairn.Run;
import dev.cairn.djl.DivergedException;
import dev.cairn.djl.internal.engine.SharedGenerator;
import dev.cairn.djl.internal.save.SaveSchedule;
import dev.cairn.djl.internal.save.SaveSettings;
import dev.cairn.djl.internal.save.Saver;
import dev.cairn.djl.internal.save.WaitFor;
import java.io.IOException;
import java.util.Comparator;
import java.util.Map;
import java.util.Optional;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Decides, the same way on every rank, what happens between two steps, and carries it out. Each
 * rank votes to continue, to save or to stop, and the most drastic vote wins. Other jobs in the
 * process have the engine meanwhile.
 */
final class SaveCoordinator {
  private static final Logger log = LoggerFactory.getLogger(SaveCoordinator.class);

  private static final String ANOTHER_RANK = "a request to another rank";

  private final Run run;
  private final Saver saver;
  private final SaveSchedule schedule;
  private final SharedGenerator generator;
  private final @Nullable Preemption preemption;
  private final boolean sharded;
  private final boolean skipWhenBusy;
  private final boolean tolerant;
  private boolean postponed;
  private boolean stopped;
  private boolean interruptible;
  private boolean interrupted;

  SaveCoordinator(
      Run run,
      Saver saver,
      SaveSchedule schedule,
      SharedGenerator generator,
      SaveSettings settings) {
    this.generator = generator;
    generator.afterWait = this::putInterruptAside;
    this.run = run;
    this.saver = saver;
    this.schedule = schedule;
    this.preemption = settings.preemption;
    this.sharded = settings.sharded;
    this.skipWhenBusy = settings.skipWhenBusy;
    this.tolerant = run.outageTolerance().isPresent();
    if (preemption != null) {
      run.heed(preemption);
    }
  }

  /**
   * From now on an interrupt is a request to stop. Its flag is put aside, or it would fail the
   * save.
   */
  void takeInterrupts() {
    interruptible = true;
    interrupted = Thread.interrupted();
  }

  /** Gives the thread its interrupt back, and lets training be started again. */
  void returnInterrupts() {
    if (interrupted) {
      Thread.currentThread().interrupt();
    }
    stopped = false;
    interruptible = false;
    interrupted = false;
  }

  /** Returns whether the ranks compare their votes between steps, which costs one rank nothing. */
  private boolean votesAtSteps() {
    return preemption != null || run.ranks().worldSize() == 1;
  }

  /**
   * Returns false if training must stop, in which case its state is committed.
   *
   * @param measured whether every rank has come with metrics, although only the chief's count
   */
  boolean afterStep(long step, Map<String, Double> metrics, boolean measured, WaitFor waitFor)
      throws IOException {
    generator.release();
    if (measured) {
      run.record(step, metrics);
    }
    poll();
    boolean dueByCount = schedule.isDueAtStep(step);
    boolean best = measured && run.isNewBest(metrics);
    boolean wanted = isWanted(dueByCount) || best;
    Run.Decision decision = Run.Decision.CONTINUE;
    if (sharded && (dueByCount || measured)) {
      decision = agreeNow(vote(wanted));
    } else if (votesAtSteps() || (sharded && (schedule.isTimed() || tolerant))) {
      decision = run.decideOnAllRanks(vote(sharded && wanted));
    }
    // A save by the chief alone needs nobody's consent.
    boolean alone =
        !sharded
            && wanted
            && decision == Run.Decision.CONTINUE
            && (best || !(votesAtSteps() && isStopRequested()));
    return carryOut(alone ? Run.Decision.SAVE : decision, waitFor);
  }

  /**
   * One rank can stop in the middle of an accumulation, and save its gradients. Several finish the
   * step first, because each has gradients of its own.
   */
  boolean afterPartOfStep() throws IOException {
    return run.ranks().worldSize() > 1 || carryOut(vote(false), WaitFor.COMMIT);
  }

  /** Leaves a save that is due to the end of the epoch, which is near, and which has metrics. */
  boolean afterLastStep(long step) throws IOException {
    postponed = schedule.isDueAtStep(step);
    return !votesAtSteps() || carryOut(run.decideOnAllRanks(vote(false)), WaitFor.COMMIT);
  }

  /** Ranks may validate on different data, so each breaks off by itself, and they meet here. */
  boolean afterValidation() throws IOException {
    return !votesAtSteps() || carryOut(agreeNow(vote(false)), WaitFor.COMMIT);
  }

  /** Returns whether a validation should be broken off. */
  boolean mustHurry() {
    return votesAtSteps() && isStopRequested();
  }

  private void putInterruptAside() {
    interrupted |= interruptible && Thread.interrupted();
  }

  private boolean isStopRequested() {
    putInterruptAside();
    return stopped || interrupted || (preemption != null && preemption.isRequested());
  }

  /**
   * Once a stop is requested, an earlier save's failure waits until the last save has been tried.
   */
  private void poll() throws IOException {
    if (!isStopRequested()) {
      saver.poll();
    }
  }

  boolean afterEpoch(int epoch, Map<String, Double> metrics, WaitFor waitFor) throws IOException {
    generator.release();
    poll();
    boolean best = run.isNewBest(metrics);
    Run.Decision vote = vote(isWanted(postponed || schedule.isDueAtEpoch(epoch)) || best);
    postponed = false;
    return carryOut(
        sharded || preemption != null || interruptible ? agreeNow(vote) : vote, waitFor);
  }

  private boolean isWanted(boolean dueByCount) {
    boolean busy = saver.isBusy();
    return run.ranks().isChief()
        && !(busy && skipWhenBusy)
        && (dueByCount || saver.isOverdue() || schedule.isDueByTime(busy));
  }

  private Run.Decision vote(boolean save) {
    if (isStopRequested()) {
      return Run.Decision.STOP;
    }
    return save ? Run.Decision.SAVE : Run.Decision.CONTINUE;
  }

  private Run.Decision agreeNow(Run.Decision vote) throws IOException {
    putInterruptAside();
    return run.gatherOnAllRanks(vote.name().getBytes(UTF_8)).stream()
        .map(name -> Run.Decision.valueOf(new String(name, UTF_8)))
        .max(Comparator.naturalOrder())
        .orElseThrow();
  }

  /** Returns whether any rank passed true. Every rank must call it. */
  boolean onAnyRank(boolean says) throws IOException {
    return agreeNow(says ? Run.Decision.STOP : Run.Decision.CONTINUE) == Run.Decision.STOP;
  }

  private boolean carryOut(Run.Decision decision, WaitFor waitFor) throws IOException {
    if (decision == Run.Decision.STOP) {
      stop();
    } else if (decision == Run.Decision.SAVE) {
      try {
        saver.save(sharded, waitFor);
      } catch (IOException e) {
        return stopDespite(e);
      }
      schedule.restart();
    }
    return decision != Run.Decision.STOP;
  }

  /**
   * A request to stop may have come while training waited for a save, and still deserves its own.
   */
  private boolean stopDespite(IOException failure) throws IOException {
    if (!isStopRequested()) {
      throw failure;
    }
    boolean alone = run.ranks().worldSize() == 1;
    try {
      if (alone) {
        stop();
      } else {
        // The other ranks do not know of the failure, so the chief saves without them.
        saver.save(/* sharded= */ false, WaitFor.COMMIT);
      }
    } catch (IOException | RuntimeException alsoFailed) {
      failure.addSuppressed(alsoFailed);
      throw failure;
    }
    if (!alone || !isMadeGoodByLaterSave(failure)) {
      log.warn("Stopping with a last save, although the one before it failed");
      throw failure;
    }
    return false;
  }

  /** An interrupt fails the save that it meets, which says nothing about the store. */
  private boolean isMadeGoodByLaterSave(Exception failure) {
    return (tolerant || interrupted)
        && failure instanceof IOException
        && !(failure instanceof DivergedException);
  }

  private void stop() throws IOException {
    generator.release();
    stopped = true;
    if (preemption != null && !interrupted) {
      // The notice may be another rank's, and must shorten this one's waits too.
      preemption.request(ANOTHER_RANK);
    }
    Optional<String> reason = Optional.ofNullable(preemption).flatMap(Preemption::reason);
    log.info(
        "Saving and stopping, because of {}",
        reason.orElse(interrupted ? "an interrupt" : ANOTHER_RANK));
    saveAndWait();
  }

  /**
   * Saves even if the save before this one failed, because no later one will come, and then throws
   * that failure unless the run tolerates outages.
   */
  void saveAndWait() throws IOException {
    try {
      saver.catchUp();
    } catch (IOException | RuntimeException earlier) {
      try {
        commitTogether();
        log.warn("The last save was committed, although the one before it failed");
        if (tolerant && isMadeGoodByLaterSave(earlier)) {
          return;
        }
      } catch (IOException | RuntimeException alsoFailed) {
        if (!alsoFailed.equals(earlier)) {
          earlier.addSuppressed(alsoFailed);
        }
      }
      throw earlier;
    }
    commitTogether();
  }

  /** Returns on no rank before the commit: a launcher kills the chief as soon as any rank exits. */
  private void commitTogether() throws IOException {
    postponed = false;
    try {
      commit();
      if (stopped && preemption != null && preemption.isRequested()) {
        // The caller may exit without closing the run.
        run.awaitMirror();
      }
    } catch (IOException | RuntimeException e) {
      try {
        onAnyRank(true);
      } catch (IOException | RuntimeException untold) {
        e.addSuppressed(untold);
      }
      throw e;
    }
    schedule.restart();
    if (onAnyRank(false)) {
      throw new IOException(
          "Another rank could not save run " + run.name() + ". Its log has the cause");
    }
  }

  private void commit() throws IOException {
    putInterruptAside();
    try {
      saver.save(sharded, WaitFor.COMMIT);
    } catch (IOException e) {
      // An interrupt closes the file that is being written, and is no reason to lose this save.
      if (!interruptible || sharded || !Thread.interrupted()) {
        throw e;
      }
      interrupted = true;
      saver.save(sharded, WaitFor.COMMIT);
    }
  }
}
