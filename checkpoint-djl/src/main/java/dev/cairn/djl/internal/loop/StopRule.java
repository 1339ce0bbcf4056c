package dev.cairn.djl.internal.loop;

import dev.cairn.RetentionPolicy;
import dev.cairn.djl.internal.state.BestWeights;
import dev.cairn.djl.internal.state.History;
import dev.cairn.djl.internal.state.MeasuredEpoch;
import java.util.Set;

/** When to stop early. It has no state: all that it needs is in the history of the epochs. */
public record StopRule(
    String metric, RetentionPolicy.Mode mode, int patience, double minDelta, boolean endOnBest) {
  boolean isMet(History history) {
    double toBeat = Double.NEGATIVE_INFINITY;
    int inVain = 0;
    for (MeasuredEpoch epoch : history.epochs()) {
      if (epoch.score(metric, mode) > toBeat) {
        toBeat = epoch.score(metric, mode) + minDelta;
        inVain = 0;
      } else if (epoch.metrics().containsKey(metric)) {
        inVain++;
      }
    }
    return inVain >= patience;
  }

  /** Keeps the weights, if training ends on the best and these are better than the kept ones. */
  void afterEpoch(MeasuredEpoch latest, BestWeights best) {
    double kept =
        best.epoch()
            .map(epoch -> epoch.score(metric, mode))
            .filter(score -> !score.isNaN())
            .orElse(Double.NEGATIVE_INFINITY);
    if (endOnBest && latest.score(metric, mode) > kept) {
      best.keep(latest);
    }
  }

  void checkAmong(Set<String> measured) {
    if (!measured.contains(metric)) {
      throw new IllegalArgumentException(
          "Early stopping goes by %s, but this fit measures only %s".formatted(metric, measured));
    }
  }
}
