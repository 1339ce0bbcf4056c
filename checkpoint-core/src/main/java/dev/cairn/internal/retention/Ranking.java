package dev.cairn.internal.retention;

import dev.cairn.StorageMetadata;
import dev.cairn.internal.format.Labels;
import dev.cairn.internal.format.RunId;
import java.util.Comparator;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;

/** An order of checkpoints by one metric, of which the first few places are kept. */
public record Ranking(String metric, boolean lowerIsBetter, int places) {
  public Ranking(String metric, boolean lowerIsBetter) {
    this(metric, lowerIsBetter, 1);
  }

  /** Leaves out the diverged and those without a number, and keeps the given order among equals. */
  public List<StorageMetadata> bestFirst(List<StorageMetadata> oldestFirst) {
    Set<String> states = new HashSet<>();
    return oldestFirst.stream()
        .filter(checkpoint -> !checkpoint.diverged() && isNumber(checkpoint.metrics()))
        // A rollback's copy, or a slim one, must not take a second place for the same weights.
        .filter(
            each ->
                states.add(
                    each.labels().getOrDefault(Labels.COPY_OF, RunId.original(each.storageId()))))
        .sorted(Comparator.comparingDouble(checkpoint -> cost(checkpoint.metrics())))
        .toList();
  }

  /** Returns the word for the better end. */
  public String direction() {
    return lowerIsBetter ? "lowest" : "highest";
  }

  public boolean isNumber(Map<String, Double> metrics) {
    return !Double.isNaN(cost(metrics));
  }

  /** Returns whether both have a number, and the first is better. */
  public boolean beats(Map<String, Double> metrics, Map<String, Double> other) {
    return cost(metrics) < cost(other);
  }

  private double cost(Map<String, Double> metrics) {
    double value = metrics.getOrDefault(metric, Double.NaN);
    // Adding zero turns -0.0 into 0.0, which would otherwise sort apart.
    return (lowerIsBetter ? value : -value) + 0.0;
  }
}
