package dev.cairn.djl.internal.state;

import dev.cairn.RetentionPolicy;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashSet;
import java.util.List;
import java.util.Optional;
import java.util.Set;

/** The metrics of the epochs that {@code fit} has trained, oldest first. Immutable. */
public record History(List<MeasuredEpoch> epochs) {
  /** Every checkpoint holds the history, so it cannot grow for ever. */
  private static final int MOST_EPOCHS = 10_000;

  /** Adds an epoch. Past the limit, the oldest goes that is not the best by some metric. */
  public History plus(MeasuredEpoch latest) {
    List<MeasuredEpoch> longer = new ArrayList<>(epochs);
    longer.add(latest);
    if (longer.size() > MOST_EPOCHS) {
      Set<MeasuredEpoch> best = new HashSet<>();
      for (String metric : latest.metrics().keySet()) {
        for (RetentionPolicy.Mode mode : RetentionPolicy.Mode.values()) {
          best(metric, mode).ifPresent(best::add);
        }
      }
      longer.stream().filter(epoch -> !best.contains(epoch)).findFirst().ifPresent(longer::remove);
    }
    return new History(Collections.unmodifiableList(longer));
  }

  /** The earlier wins a tie, as in retention. */
  public Optional<MeasuredEpoch> best(String metric, RetentionPolicy.Mode mode) {
    return epochs.stream()
        .filter(epoch -> !Double.isNaN(epoch.score(metric, mode)))
        .reduce((best, next) -> next.score(metric, mode) > best.score(metric, mode) ? next : best);
  }

  public Optional<MeasuredEpoch> last() {
    return epochs.isEmpty() ? Optional.empty() : Optional.of(epochs.get(epochs.size() - 1));
  }
}
