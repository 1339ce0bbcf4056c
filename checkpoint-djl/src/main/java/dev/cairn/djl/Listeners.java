package dev.cairn.djl;

import ai.djl.training.Trainer;
import ai.djl.training.listener.EarlyStoppingListener;
import ai.djl.training.listener.EpochTrainingListener;
import ai.djl.training.listener.LoggingTrainingListener;
import ai.djl.training.listener.SaveModelTrainingListener;

/** The state in DJL's own training listeners. */
final class Listeners {
  private Listeners() {}

  static void check(Trainer trainer) {
    trainer.notifyListeners(
        listener -> {
          if (listener instanceof EarlyStoppingListener) {
            throw new IllegalArgumentException(
                "EarlyStoppingListener would forget its patience at each resume, and it stops by throwing, before the"
                    + " last save. Return false from an EpochListener instead, and keep its state in userState()");
          }
        });
  }

  /** Without this, they would count from 0 again, and one of them names files by its count. */
  static void setEpoch(Trainer trainer, int epoch) {
    trainer.notifyListeners(
        listener -> {
          if (listener instanceof EpochTrainingListener) {
            Internals.set(listener, EpochTrainingListener.class, "numEpochs", epoch);
          } else if (listener instanceof LoggingTrainingListener) {
            Internals.set(listener, LoggingTrainingListener.class, "numEpochs", epoch);
          } else if (listener instanceof SaveModelTrainingListener) {
            Internals.set(listener, SaveModelTrainingListener.class, "epoch", epoch);
          }
        });
  }
}
