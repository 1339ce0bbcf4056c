package dev.cairn.djl;

import static java.util.Objects.requireNonNull;

import dev.cairn.RetentionPolicy;
import dev.cairn.djl.internal.loop.StopRule;

/**
 * When {@link DjlCheckpointer#fit} gives up on a metric. Immutable: each setting returns a copy.
 *
 * <pre>{@code
 * builder.stopEarly(EarlyStopping.patience(3, "val_loss", MIN).endOnBest());
 * }</pre>
 *
 * <p>The rule is applied to the epochs of all starts of the job. So a job that has stopped stays
 * stopped, unless it is started with more patience. With several ranks, the chief's metrics count.
 */
public final class EarlyStopping {
  final StopRule rule;

  private EarlyStopping(StopRule rule) {
    this.rule = rule;
  }

  /**
   * Stops after this many epochs in a row that do not improve on the best value. NaN never does.
   *
   * @throws IllegalArgumentException if the number of epochs is zero or negative
   */
  public static EarlyStopping patience(int epochs, String metric, RetentionPolicy.Mode mode) {
    if (epochs <= 0) {
      throw new IllegalArgumentException("The number of epochs must be positive, but is " + epochs);
    }
    return new EarlyStopping(
        new StopRule(requireNonNull(metric), requireNonNull(mode), epochs, 0, false));
  }

  /**
   * Starts the count again only for an improvement of more than this.
   *
   * @throws IllegalArgumentException if it is negative or not finite
   */
  public EarlyStopping minDelta(double delta) {
    if (delta < 0 || !Double.isFinite(delta)) {
      throw new IllegalArgumentException(
          "The least improvement must be zero or more, but is " + delta);
    }
    return new EarlyStopping(
        new StopRule(rule.metric(), rule.mode(), rule.patience(), delta, rule.endOnBest()));
  }

  /**
   * Leaves the models, and the last checkpoint, with the weights of the best epoch when {@code fit}
   * finishes, whether it stops early or not. Those weights take a second copy of the models, in
   * main memory and in every checkpoint. The last checkpoint also holds the weights of the last
   * step, and a job that trains on later goes on from those.
   */
  public EarlyStopping endOnBest() {
    return new EarlyStopping(
        new StopRule(rule.metric(), rule.mode(), rule.patience(), rule.minDelta(), true));
  }
}
