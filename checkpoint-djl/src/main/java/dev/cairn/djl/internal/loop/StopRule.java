package dev.cairn.djl.internal.loop;

import dev.cairn.RetentionPolicy;
import dev.cairn.djl.internal.state.BestWeights;
import dev.cairn.djl.internal.state.History;
import dev.cairn.djl.internal.state.MeasuredEpoch;
import java.util.Optional;
import java.util.Set;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** When to stop early. It has no state: all that it needs is in the history of the epochs. */
public record StopRule(
    String metric, RetentionPolicy.Mode mode, int patience, double minDelta, boolean endOnBest) {
  private static final Logger log = LoggerFactory.getLogger(StopRule.class);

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

  void warnIfMissed(History history, BestWeights kept) {
    Optional<Integer> best = history.best(metric, mode).map(MeasuredEpoch::epoch);
    if (endOnBest && best.isPresent() && !best.equals(kept.epoch().map(MeasuredEpoch::epoch))) {
      log.warn(
          "Epoch {} has the best {}, but was trained without this rule, so its weights were not kept. Training ends on those of {}",
          best.get(),
          metric,
          kept.epoch().map(epoch -> "epoch " + epoch.epoch()).orElse("its last step"));
    }
  }

  void checkAmong(Set<String> measured) {
    if (!measured.contains(metric)) {
      throw new IllegalArgumentException(
          "Early stopping goes by %s, but this fit measures only %s".formatted(metric, measured));
    }
  }
}
