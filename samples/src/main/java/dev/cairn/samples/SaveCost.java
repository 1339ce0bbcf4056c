package dev.cairn.samples;

import ai.djl.translate.TranslateException;
import dev.cairn.djl.Report;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * The training time that a default save takes away: that of the steps from its start to its commit,
 * minus that of as many steps after it. The time in the call alone would hide the writer's share.
 */
final class SaveCost {
  private static final int LEAST_ROUNDS = 2;
  private static final int MOST_ROUNDS = 9;
  private static final long PATIENCE_NANOS = 25_000_000_000L;
  private static final int TRIAL_STEPS = 4;

  final Times lost = new Times();
  final Times blocked = new Times();
  final Times committed = new Times();

  /** The first save allocates and locks its memory, so it is kept apart. */
  long firstBlockedNanos;

  /** When each step's backward pass ended, since the last one before a save. */
  private final List<Long> ticks = new ArrayList<>();

  private final long start = System.nanoTime();
  private final long period;
  private @Nullable Report saved;
  private long roundStep;
  private int busySteps;
  private int saves;

  private SaveCost(long period) {
    this.period = period;
  }

  static SaveCost measure(TimedJob job) throws IOException, TranslateException {
    SaveCost cost = new SaveCost(period(job));
    job.train(cost.period, cost::tick, cost::onSave);
    if (cost.lost.count() == 0) {
      throw new IOException("No save ended well before the next one was due. Give a faster --dir");
    }
    return cost;
  }

  /** Returns a number of steps that takes about twice as long as a save. */
  private static long period(TimedJob job) throws IOException, TranslateException {
    List<Long> ticks = new ArrayList<>();
    List<Report> last = new ArrayList<>();
    job.train(
        Long.MAX_VALUE,
        step -> {
          ticks.add(System.nanoTime());
          return ticks.size() < TRIAL_STEPS;
        },
        last::add);
    long stepNanos = ticks.get(TRIAL_STEPS - 1) - ticks.get(TRIAL_STEPS - 2);
    return 2 * last.get(0).duration().toNanos() / stepNanos + 5;
  }

  private void onSave(Report report) {
    saved = report;
    // A save that is heard of only when the next one waits for it has left no step without it.
    busySteps =
        report.checkpoint().step().orElseThrow() == roundStep ? ticks.size() : Integer.MAX_VALUE;
  }

  private boolean tick(long stepsDone) {
    long now = System.nanoTime();
    ticks.add(now);
    if ((stepsDone + 1) % period != 0) {
      return true;
    }
    if (saved != null) {
      endRound(saved);
    }
    saved = null;
    roundStep = stepsDone + 1;
    ticks.clear();
    ticks.add(now);
    return saves <= MOST_ROUNDS && (lost.count() < LEAST_ROUNDS || now - start < PATIENCE_NANOS);
  }

  private void endRound(Report report) {
    int quietSteps = ticks.size() - 1 - busySteps;
    if (saves++ == 0) {
      firstBlockedNanos = report.blocked().toNanos();
    } else if (quietSteps > 0) {
      long busy = ticks.get(busySteps) - ticks.get(0);
      long quiet = ticks.get(ticks.size() - 1) - ticks.get(busySteps);
      lost.add(busy - quiet * busySteps / quietSteps);
      blocked.add(report.blocked().toNanos());
      committed.add(report.duration().toNanos());
    }
  }
}
