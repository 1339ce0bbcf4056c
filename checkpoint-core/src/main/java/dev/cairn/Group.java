package dev.cairn;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.cairn.spi.LocalFiles;
import java.io.IOException;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.TimeUnit;

/** The exchanges that ranks need, built on one all-gather. With one rank they cost nothing. */
final class Group {
  private static final long DECISION_INTERVAL_NANOS = TimeUnit.SECONDS.toNanos(1);
  private static final long MAX_DECISION_INTERVAL_NANOS = TimeUnit.SECONDS.toNanos(5);

  private final Ranks ranks;
  private final Collective collective;
  private final boolean slow;
  private long stride = 1;
  private long callsSinceDecision;
  private long lastDecisionEnd = System.nanoTime();
  private long lastDecisionCost;

  /**
   * Wraps a collective.
   *
   * @param slow whether it is too slow to use at every training step
   */
  Group(Ranks ranks, Collective collective, boolean slow) {
    this.ranks = ranks;
    this.collective = collective;
    this.slow = slow;
  }

  static Group alone() {
    return new Group(Ranks.single(), List::of, false);
  }

  Ranks ranks() {
    return ranks;
  }

  List<byte[]> allGather(byte[] value) throws IOException {
    List<byte[]> all = ranks.worldSize() == 1 ? List.of(value) : collective.allGather(value);
    if (all.size() != ranks.worldSize() || !Arrays.equals(all.get(ranks.rank()), value)) {
      throw new IOException(
          "The collective gave %s values to %s, or not that rank's own value in its place"
              .formatted(all.size(), ranks));
    }
    return all;
  }

  List<String> gather(String value) throws IOException {
    String brief = value.substring(0, Math.min(value.length(), 8_000));
    return allGather(brief.getBytes(UTF_8)).stream()
        .map(bytes -> new String(bytes, UTF_8))
        .toList();
  }

  /** Runs an action on every rank, and fails on all if it fails on one. */
  <T> T onEvery(String what, Attempt.Action<T> action) throws IOException {
    Attempt<T> mine = Attempt.of(action);
    List<String> failures = gather(mine.failure() == null ? "" : ": " + mine.reason());
    T value = mine.valueOrThrow();
    for (int rank = 0; rank < failures.size(); rank++) {
      if (!failures.get(rank).isEmpty()) {
        throw new IOException("Rank " + rank + " could not " + what + failures.get(rank));
      }
    }
    return value;
  }

  /** Runs an action on the chief alone, and gives every rank its result or its failure. */
  String fromChief(Attempt.Action<String> action) throws IOException {
    if (!ranks.isChief()) {
      String[] reply = gather("").get(0).split(" ", 2);
      return switch (reply[0]) {
        case "ok" -> reply[1];
        case "CorruptCheckpointException" -> throw new CorruptCheckpointException(reply[1]);
        case "UnsupportedFormatException" -> throw new UnsupportedFormatException(reply[1]);
        case "StaleWriterException" -> throw new StaleWriterException(reply[1]);
        default -> throw new IOException("The chief failed: " + reply[reply.length - 1]);
      };
    }
    String result;
    try {
      result = action.run();
    } catch (IOException | RuntimeException e) {
      try {
        gather(e.getClass().getSimpleName() + " " + LocalFiles.reason(e));
      } catch (IOException untold) {
        e.addSuppressed(untold);
      }
      throw e;
    }
    gather("ok " + result);
    return result;
  }

  /**
   * Ranks cannot meet by the clock, so at each meeting they agree in how many calls the next is.
   */
  Run.Decision decide(Run.Decision wish) throws IOException {
    if (ranks.worldSize() == 1) {
      return wish;
    } else if (++callsSinceDecision < stride) {
      return Run.Decision.CONTINUE;
    }
    long start = System.nanoTime();
    long perCall = Math.max(1, (start - lastDecisionEnd) / callsSinceDecision);
    long interval =
        Math.min(
            MAX_DECISION_INTERVAL_NANOS, Math.max(DECISION_INTERVAL_NANOS, 20 * lastDecisionCost));
    // It at most doubles, so that a few quick calls cannot put the next meeting far off.
    long proposal = slow ? Math.max(1, Math.min(interval / perCall, 2 * stride)) : 1;
    Run.Decision decision = Run.Decision.CONTINUE;
    long shortest = proposal;
    for (String value : gather(wish + " " + proposal)) {
      String[] theirs = value.split(" ", 2);
      decision = Collections.max(List.of(decision, Run.Decision.valueOf(theirs[0])));
      shortest = Math.min(shortest, Long.parseLong(theirs[1]));
    }
    stride = shortest;
    callsSinceDecision = 0;
    lastDecisionEnd = System.nanoTime();
    lastDecisionCost = lastDecisionEnd - start;
    return decision;
  }
}
