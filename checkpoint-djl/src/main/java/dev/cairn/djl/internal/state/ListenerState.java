package dev.cairn.djl.internal.state;

import static dev.cairn.djl.internal.engine.DjlReflection.writeField;

import ai.djl.training.Trainer;
import ai.djl.training.listener.EpochTrainingListener;
import ai.djl.training.listener.LoggingTrainingListener;
import ai.djl.training.listener.SaveModelTrainingListener;

/** The state in DJL's own training listeners. */
final class ListenerState {
  private ListenerState() {}

  /** Without this, they would count from 0 again, and one of them names files by its count. */
  static void setEpoch(Trainer trainer, int epoch) {
    trainer.notifyListeners(
        listener -> {
          if (listener instanceof EpochTrainingListener) {
            writeField(listener, EpochTrainingListener.class, "numEpochs", epoch);
          } else if (listener instanceof LoggingTrainingListener) {
            writeField(listener, LoggingTrainingListener.class, "numEpochs", epoch);
          } else if (listener instanceof SaveModelTrainingListener) {
            writeField(listener, SaveModelTrainingListener.class, "epoch", epoch);
          }
        });
  }
}
