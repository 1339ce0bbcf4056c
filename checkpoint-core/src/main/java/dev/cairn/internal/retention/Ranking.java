package dev.cairn.internal.retention;

import dev.cairn.StorageMetadata;
import dev.cairn.internal.format.Labels;
import java.util.Comparator;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;

/** An order of checkpoints by one metric. */
public record Ranking(String metric, boolean lowerIsBetter) {

  /** Leaves out the diverged and those without a number, and keeps the given order among equals. */
  public List<StorageMetadata> bestFirst(List<StorageMetadata> oldestFirst) {
    Set<String> states = new HashSet<>();
    return oldestFirst.stream()
        // A rollback's copy must not take a second place for the same weights.
        .filter(each -> states.add(each.labels().getOrDefault(Labels.COPY_OF, each.storageId())))
        .filter(checkpoint -> !checkpoint.diverged() && !Double.isNaN(cost(checkpoint.metrics())))
        .sorted(Comparator.comparingDouble(checkpoint -> cost(checkpoint.metrics())))
        .toList();
  }

  /** Returns the word for the better end. */
  public String direction() {
    return lowerIsBetter ? "lowest" : "highest";
  }

  public boolean beatsAll(Map<String, Double> metrics, List<Map<String, Double>> others) {
    double cost = cost(metrics);
    return !Double.isNaN(cost) && others.stream().noneMatch(other -> cost(other) <= cost);
  }

  private double cost(Map<String, Double> metrics) {
    double value = metrics.getOrDefault(metric, Double.NaN);
    // Adding zero turns -0.0 into 0.0, which would otherwise sort apart.
    return (lowerIsBetter ? value : -value) + 0.0;
  }
}
