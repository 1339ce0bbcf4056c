package dev.cairn;

import static java.util.Objects.requireNonNull;

import dev.cairn.internal.retention.Policy;
import dev.cairn.internal.retention.Ranking;
import dev.cairn.internal.shared.Durations;
import java.time.Duration;
import java.time.Instant;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.function.Function;
import java.util.function.UnaryOperator;

/**
 * Chooses which checkpoints to keep. A policy is an immutable, pure function of stored metadata, so
 * restarts do not change its outcome. It deletes nothing itself: a {@link Run} applies it after
 * each commit, and {@link StorageManager#plan} over a whole root. Both always spare pinned
 * checkpoints, and those that nothing as good has replaced, such as a run's newest and the one with
 * its highest step.
 *
 * <pre>{@code
 * last(3).plus(best(1, "val_acc", Mode.MAX)).plus(everySteps(10_000))
 * }</pre>
 *
 * <p>After each commit, a run looks again at the checkpoints that lack a metric which its policy
 * uses, and at those that a note protects. It looks at all of them if there are at most eight, or
 * if the policy has {@linkplain #of a rule of your own}. Each look takes a few requests, so saves
 * cost more in a long series in which many checkpoints never get the metric.
 *
 * <p>A negative count or age, or an interval below 1, is an {@link IllegalArgumentException}.
 */
public final class RetentionPolicy {
  /** Which end of a metric is the better one. */
  public enum Mode {
    /** Lower is better, as for a loss. */
    MIN,
    /** Higher is better, as for an accuracy. */
    MAX
  }

  /** A policy's logic. */
  @FunctionalInterface
  public interface Rule {
    /** Returns the ids to keep, each with the reason, given the checkpoints oldest first. */
    Map<String, String> keep(List<StorageMetadata> checkpoints, Instant now);
  }

  private static final RetentionPolicy KEEP_ALL = new RetentionPolicy(Policy.KEEP_ALL);

  final Policy policy;

  private RetentionPolicy(Policy policy) {
    this.policy = policy;
  }

  /** Returns a policy with the caller's own logic. */
  public static RetentionPolicy of(Rule rule) {
    return new RetentionPolicy(Policy.of(rule::keep));
  }

  /** Keeps everything. */
  public static RetentionPolicy keepAll() {
    return KEEP_ALL;
  }

  /** Keeps the {@code count} most recently committed, whatever their steps. */
  public static RetentionPolicy last(int count) {
    checkCount(count);
    return selecting("among the last " + count, all -> tail(all, count));
  }

  /**
   * Keeps the {@code count} best by a metric. The earlier wins a tie, and a checkpoint whose metric
   * is missing or NaN is never among the best.
   */
  public static RetentionPolicy best(int count, String metric, Mode mode) {
    checkCount(count);
    Ranking ranking = new Ranking(requireNonNull(metric), requireNonNull(mode) == Mode.MIN, count);
    String reason = "among the best " + count + " by " + ranking.direction() + " " + metric;
    Policy best =
        Policy.selecting(
            reason, (all, now) -> ranking.bestFirst(all).stream().limit(count).toList());
    return new RetentionPolicy(count == 0 ? best : best.lookingAt(metric, List.of(ranking)));
  }

  /**
   * Keeps the first checkpoint at or after each multiple of {@code interval} steps, so it also
   * works when saves are timed and miss the round numbers.
   */
  public static RetentionPolicy everySteps(long interval) {
    if (interval < 1) {
      throw new IllegalArgumentException(
          "The interval must be at least 1 step, but is " + interval);
    }
    return selecting(
        "one for every " + interval + " steps",
        all -> {
          Map<Long, StorageMetadata> firsts = new HashMap<>();
          for (StorageMetadata checkpoint : all) {
            long step = stepOf(checkpoint);
            if (step == 0 || step >= interval) {
              firsts.merge(step / interval, checkpoint, (a, b) -> stepOf(a) < stepOf(b) ? a : b);
            }
          }
          return List.copyOf(firsts.values());
        });
  }

  /** Keeps those committed less than {@code age} ago. */
  public static RetentionPolicy youngerThan(Duration age) {
    if (age.isNegative()) {
      throw new IllegalArgumentException("The age must not be negative, but is " + age);
    }
    return new RetentionPolicy(
        Policy.selecting(
            "younger than " + Durations.format(age),
            (all, now) ->
                all.stream()
                    .filter(c -> Duration.between(c.createdAt(), now).compareTo(age) < 0)
                    .toList()));
  }

  /**
   * Holds checkpoints that do not have a metric yet, so that an evaluator has time to {@linkplain
   * StorageManager#addMetric add it}. Only the newest {@code atMost} of them are held, so a dead
   * evaluator cannot fill the disk.
   */
  public static RetentionPolicy awaiting(String metric, int atMost) {
    checkCount(atMost);
    Policy waiting =
        Policy.selecting(
            "waiting for " + metric,
            (all, now) ->
                tail(all.stream().filter(c -> !c.metrics().containsKey(metric)).toList(), atMost));
    return new RetentionPolicy(waiting.lookingAt(metric, List.of()));
  }

  /**
   * Keeps what Determined's {@code save_experiment_best}, {@code save_trial_best} and {@code
   * save_trial_latest} keep. A trial is the {@code trial_id} label, or else the run. Its latest are
   * those with the highest steps.
   */
  public static RetentionPolicy determined(
      int experimentBest, int trialBest, int trialLatest, String metric, Mode mode) {
    checkCount(trialLatest);
    RetentionPolicy latest =
        selecting(
            "among the " + trialLatest + " highest steps",
            all ->
                tail(
                    all.stream().sorted(Comparator.comparingLong(RetentionPolicy::stepOf)).toList(),
                    trialLatest));
    Function<StorageMetadata, Optional<String>> trial =
        c ->
            Optional.ofNullable(c.labels().get("trial_id"))
                .map(id -> "trial " + id)
                .or(() -> c.run().map(run -> "run " + run));
    Policy perTrial = best(trialBest, metric, mode).plus(latest).policy.per(trial);
    return best(experimentBest, metric, mode).plus(new RetentionPolicy(perTrial));
  }

  /** Keeps what either policy keeps. */
  public RetentionPolicy plus(RetentionPolicy other) {
    return new RetentionPolicy(policy.plus(other.policy));
  }

  /**
   * Keeps what this policy keeps, but drops the optimizer's state from those of a run's checkpoints
   * that nothing else keeps whole. The {@linkplain StorageMetadata#partial partial} copy that
   * replaces one stays in the run under a longer id, and no resume picks it.
   *
   * <pre>{@code
   * last(2).plus(best(3, "val_loss", MIN).plus(everySteps(10_000)).withoutOptimizer())
   * }</pre>
   *
   * <p>The files that go are those named {@code optimizer} or {@code optim}, with any number, shard
   * or usual extension, and those that the checkpoint's label {@code optimizer_state} names. A
   * checkpoint with none stays whole.
   */
  public RetentionPolicy withoutOptimizer() {
    return new RetentionPolicy(policy.withoutOptimizer());
  }

  /** Applies this policy for each value of a label, and once more to those without the label. */
  public RetentionPolicy perLabel(String key) {
    return new RetentionPolicy(
        policy.per(c -> Optional.ofNullable(c.labels().get(key)).map(value -> key + "=" + value)));
  }

  /** Applies this policy for each run, and once more to the checkpoints outside any run. */
  public RetentionPolicy perRun() {
    return new RetentionPolicy(policy.per(c -> c.run().map(run -> "run " + run)));
  }

  /**
   * Applies this policy also to checkpoints whose ids were chosen, and to imports that lack a
   * metric by which it ranks. Without this, {@link StorageManager#plan} keeps those and does not
   * count them.
   */
  public RetentionPolicy includingNamed() {
    return new RetentionPolicy(policy.includingNamed());
  }

  /**
   * Returns the ids that this policy keeps, each with the reason, given checkpoints oldest first.
   */
  public Map<String, String> keep(List<StorageMetadata> checkpoints, Instant now) {
    return policy.reasons(checkpoints, now);
  }

  /** Returns the names of the metrics that this policy ranks by. */
  public Set<String> metrics() {
    return policy.rankedMetrics();
  }

  private static RetentionPolicy selecting(
      String reason, UnaryOperator<List<StorageMetadata>> select) {
    return new RetentionPolicy(Policy.selecting(reason, (all, now) -> select.apply(all)));
  }

  private static List<StorageMetadata> tail(List<StorageMetadata> list, int count) {
    return list.subList(Math.max(0, list.size() - count), list.size());
  }

  private static long stepOf(StorageMetadata checkpoint) {
    return checkpoint.step().orElse(-1);
  }

  private static void checkCount(int count) {
    if (count < 0) {
      throw new IllegalArgumentException(
          "The number to keep must not be negative, but is " + count);
    }
  }
}
