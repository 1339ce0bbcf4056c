package dev.cairn.djl;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.cairn.Preemption;
import dev.cairn.Run;
import java.io.IOException;
import java.util.Comparator;
import java.util.Map;
import java.util.Optional;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Decides, the same way on every rank, what happens between two steps, and carries it out. */
final class Boundaries {
  private static final Logger log = LoggerFactory.getLogger(Boundaries.class);

  private final Run run;
  private final Saver saver;
  private final SaveSchedule schedule;
  private final @Nullable Preemption preemption;
  private final boolean sharded;
  private final boolean skipWhenBusy;
  private boolean postponed;
  private boolean stopped;

  Boundaries(
      Run run,
      Saver saver,
      SaveSchedule schedule,
      @Nullable Preemption preemption,
      boolean sharded,
      boolean skipWhenBusy) {
    this.run = run;
    this.saver = saver;
    this.schedule = schedule;
    this.preemption = preemption;
    this.sharded = sharded;
    this.skipWhenBusy = skipWhenBusy;
  }

  /** Returns false if training must stop, in which case its state is committed. */
  boolean afterStep(long step, Saver.Urgency urgency) throws IOException {
    poll();
    boolean counted = schedule.isDueAtStep(step);
    boolean wanted = isWanted(counted);
    Run.Decision decision = Run.Decision.CONTINUE;
    if (sharded && counted) {
      decision = agreeNow(wish(wanted));
    } else if (preemption != null || (sharded && schedule.isTimed())) {
      decision = run.decideOnAllRanks(wish(sharded && wanted));
    }
    // A save by the chief alone needs nobody's consent.
    boolean alone = !sharded && wanted && decision == Run.Decision.CONTINUE && !hasNotice();
    return carryOut(alone ? Run.Decision.SAVE : decision, urgency);
  }

  /** Leaves a save that is due to the end of the epoch, which is near, and which has metrics. */
  boolean afterLastStep(long step) throws IOException {
    postponed = schedule.isDueAtStep(step);
    return preemption == null
        || carryOut(run.decideOnAllRanks(wish(false)), Saver.Urgency.COMMITTED);
  }

  /** Ranks may validate on different data, so each breaks off by itself, and they meet here. */
  boolean afterValidation() throws IOException {
    return preemption == null || carryOut(agreeNow(wish(false)), Saver.Urgency.COMMITTED);
  }

  boolean hasNotice() {
    return stopped || (preemption != null && preemption.isRequested());
  }

  /** With notice, an earlier save's failure waits until the last save has been tried. */
  private void poll() throws IOException {
    if (!hasNotice()) {
      saver.poll();
    }
  }

  boolean afterEpoch(int epoch, Map<String, Double> metrics, Saver.Urgency urgency)
      throws IOException {
    poll();
    boolean wanted = isWanted(postponed || schedule.isDueAtEpoch(epoch)) || run.isNewBest(metrics);
    postponed = false;
    return carryOut(sharded || preemption != null ? agreeNow(wish(wanted)) : wish(wanted), urgency);
  }

  private boolean isWanted(boolean counted) {
    boolean busy = saver.isBusy();
    return run.ranks().isChief()
        && !(busy && skipWhenBusy)
        && (counted || schedule.isDueByTime(busy));
  }

  private Run.Decision wish(boolean save) {
    if (hasNotice()) {
      return Run.Decision.STOP;
    }
    return save ? Run.Decision.SAVE : Run.Decision.CONTINUE;
  }

  private Run.Decision agreeNow(Run.Decision wish) throws IOException {
    return run.gatherOnAllRanks(wish.name().getBytes(UTF_8)).stream()
        .map(name -> Run.Decision.valueOf(new String(name, UTF_8)))
        .max(Comparator.naturalOrder())
        .orElseThrow();
  }

  boolean anyRank(boolean says) throws IOException {
    return agreeNow(says ? Run.Decision.STOP : Run.Decision.CONTINUE) == Run.Decision.STOP;
  }

  private boolean carryOut(Run.Decision decision, Saver.Urgency urgency) throws IOException {
    if (decision == Run.Decision.STOP) {
      stopped = true;
      log.info(
          "Saving and stopping, because of {}",
          Optional.ofNullable(preemption)
              .flatMap(Preemption::reason)
              .orElse("notice to another rank"));
      saveAndWait();
    } else if (decision == Run.Decision.SAVE) {
      saver.save(urgency);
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
      saver.save(Saver.Urgency.COMMITTED);
    } catch (IOException | RuntimeException e) {
      try {
        anyRank(true);
      } catch (IOException | RuntimeException untold) {
        e.addSuppressed(untold);
      }
      throw e;
    }
    schedule.restart();
    if (anyRank(false)) {
      throw new IOException(
          "Another rank could not save run " + run.name() + ". Its log has the cause");
    }
  }
}
