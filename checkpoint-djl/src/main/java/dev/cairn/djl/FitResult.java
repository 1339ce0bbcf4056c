package dev.cairn.djl;

import dev.cairn.RetentionPolicy;
import dev.cairn.djl.internal.state.History;
import dev.cairn.djl.internal.state.MeasuredEpoch;
import java.util.Collections;
import java.util.Map;
import java.util.OptionalInt;
import java.util.SortedMap;
import java.util.TreeMap;

/** How {@link DjlCheckpointer#fit} ended. Either way, the state at that point is committed. */
public final class FitResult {
  private final boolean preempted;
  private final boolean stoppedEarly;
  private final Position position;
  private final History history;

  FitResult(boolean preempted, boolean stoppedEarly, Position position, History history) {
    this.preempted = preempted;
    this.stoppedEarly = stoppedEarly;
    this.position = position;
    this.history = history;
  }

  /**
   * Returns whether it was cut short because a stop was requested, so that the job should be run
   * again.
   */
  public boolean preempted() {
    return preempted;
  }

  /** Returns where it ended. */
  public Position position() {
    return position;
  }

  /** Returns whether the patience of the builder's {@link EarlyStopping} has run out. */
  public boolean stoppedEarly() {
    return stoppedEarly;
  }

  /**
   * Returns the metrics of each epoch that {@code fit} has trained in any start of the job, by the
   * epoch's number from 1. Beyond 10,000 epochs the oldest are dropped, except those with the
   * highest or lowest value of a metric. Checkpoints of version 0.1.0 have none.
   */
  public SortedMap<Integer, Map<String, Double>> history() {
    SortedMap<Integer, Map<String, Double>> metrics = new TreeMap<>();
    history.epochs().forEach(epoch -> metrics.put(epoch.epoch(), epoch.metrics()));
    return Collections.unmodifiableSortedMap(metrics);
  }

  /** Returns the metrics of the last epoch in the {@link #history}, or none if it is empty. */
  public Map<String, Double> lastMetrics() {
    return history.last().map(MeasuredEpoch::metrics).orElse(Map.of());
  }

  /** Returns the number of the best epoch by a metric, or empty if none has a number for it. */
  public OptionalInt bestEpoch(String metric, RetentionPolicy.Mode mode) {
    return history.best(metric, mode).stream().mapToInt(MeasuredEpoch::epoch).findAny();
  }

  /** Returns all metrics of the {@link #bestEpoch}, or none if there is no such epoch. */
  public Map<String, Double> bestMetrics(String metric, RetentionPolicy.Mode mode) {
    return history.best(metric, mode).map(MeasuredEpoch::metrics).orElse(Map.of());
  }

  @Override
  public String toString() {
    return (preempted ? "preempted at " : stoppedEarly ? "stopped early at " : "finished at ")
        + position;
  }
}
