package dev.cairn.djl.internal.loop;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.cairn.Preemption;
import dev.cairn.Run;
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
 * rank votes to continue, to save or to stop, and the most drastic vote wins.
 */
final class SaveCoordinator {
  private static final Logger log = LoggerFactory.getLogger(SaveCoordinator.class);

  private final Run run;
  private final Saver saver;
  private final SaveSchedule schedule;
  private final @Nullable Preemption preemption;
  private final boolean sharded;
  private final boolean skipWhenBusy;
  private boolean postponed;
  private boolean stopped;

  SaveCoordinator(Run run, Saver saver, SaveSchedule schedule, SaveSettings settings) {
    this.run = run;
    this.saver = saver;
    this.schedule = schedule;
    this.preemption = settings.preemption;
    this.sharded = settings.sharded;
    this.skipWhenBusy = settings.skipWhenBusy;
  }

  /** Returns false if training must stop, in which case its state is committed. */
  boolean afterStep(long step, WaitFor waitFor) throws IOException {
    poll();
    boolean dueByCount = schedule.isDueAtStep(step);
    boolean wanted = isWanted(dueByCount);
    Run.Decision decision = Run.Decision.CONTINUE;
    if (sharded && dueByCount) {
      decision = agreeNow(vote(wanted));
    } else if (preemption != null || (sharded && schedule.isTimed())) {
      decision = run.decideOnAllRanks(vote(sharded && wanted));
    }
    // A save by the chief alone needs nobody's consent.
    boolean alone = !sharded && wanted && decision == Run.Decision.CONTINUE && !isStopRequested();
    return carryOut(alone ? Run.Decision.SAVE : decision, waitFor);
  }

  /** Leaves a save that is due to the end of the epoch, which is near, and which has metrics. */
  boolean afterLastStep(long step) throws IOException {
    postponed = schedule.isDueAtStep(step);
    return preemption == null || carryOut(run.decideOnAllRanks(vote(false)), WaitFor.COMMIT);
  }

  /** Ranks may validate on different data, so each breaks off by itself, and they meet here. */
  boolean afterValidation() throws IOException {
    return preemption == null || carryOut(agreeNow(vote(false)), WaitFor.COMMIT);
  }

  boolean isStopRequested() {
    return stopped || (preemption != null && preemption.isRequested());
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
    poll();
    boolean wanted = isWanted(postponed || schedule.isDueAtEpoch(epoch)) || run.isNewBest(metrics);
    postponed = false;
    return carryOut(sharded || preemption != null ? agreeNow(vote(wanted)) : vote(wanted), waitFor);
  }

  private boolean isWanted(boolean dueByCount) {
    boolean busy = saver.isBusy();
    return run.ranks().isChief()
        && !(busy && skipWhenBusy)
        && (dueByCount || schedule.isDueByTime(busy));
  }

  private Run.Decision vote(boolean save) {
    if (isStopRequested()) {
      return Run.Decision.STOP;
    }
    return save ? Run.Decision.SAVE : Run.Decision.CONTINUE;
  }

  private Run.Decision agreeNow(Run.Decision vote) throws IOException {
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
      stopped = true;
      Optional<String> reason = Optional.ofNullable(preemption).flatMap(Preemption::reason);
      log.info("Saving and stopping, because of {}", reason.orElse("a request to another rank"));
      saveAndWait();
    } else if (decision == Run.Decision.SAVE) {
      saver.save(sharded, waitFor);
      schedule.restart();
    }
    return decision != Run.Decision.STOP;
  }

  /**
   * Saves even if the save before this one failed, because no later one will come, and then throws
   * that failure.
   */
  void saveAndWait() throws IOException {
    try {
      saver.await();
    } catch (IOException | RuntimeException earlier) {
      try {
        commitTogether();
        log.warn("The last save was committed, although the one before it failed");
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
      saver.save(sharded, WaitFor.COMMIT);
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
}
