package dev.cairn.djl;

import java.io.IOException;
import java.util.Map;

/** Follows {@link DjlCheckpointer#fit}, on the training thread of every rank. */
@FunctionalInterface
public interface EpochListener {
  /**
   * Called after the resume, if there are epochs left to train. A listener that stops early keeps
   * that in the {@link UserState}, and says so here, or a restart would train on.
   *
   * @return false, on any rank, to train nothing
   */
  default boolean onStart() throws IOException {
    return true;
  }

  /**
   * Called after an epoch's validation and before its save, so that changes to the {@link
   * UserState} are in that save.
   *
   * @param epochs the number of epochs now complete, over all starts of the job
   * @param metrics {@code train_loss} and, after a validation, {@code val_loss} and the evaluators'
   * @return false, on any rank, to make this the last epoch
   */
  boolean onEpoch(int epochs, Map<String, Double> metrics) throws IOException;

  /**
   * Called once when training is finished, before the last save. If there was no epoch left to
   * train, that save happens only if the run lacks the state, as when this changes the {@link
   * UserState}.
   */
  default void onFinish() throws IOException {}
}
