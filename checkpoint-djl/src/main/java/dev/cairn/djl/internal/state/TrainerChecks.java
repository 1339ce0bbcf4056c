package dev.cairn.djl.internal.state;

import static dev.cairn.djl.internal.engine.DjlReflection.readField;

import ai.djl.Device;
import ai.djl.ndarray.NDArray;
import ai.djl.nn.Parameter;
import ai.djl.training.LocalParameterServer;
import ai.djl.training.ParameterStore;
import ai.djl.training.Trainer;
import ai.djl.training.listener.EarlyStoppingListener;
import ai.djl.training.optimizer.Optimizer;
import java.util.Arrays;
import java.util.Map;

/** Refuses, with the reason, a trainer that has state which a checkpoint would miss. */
final class TrainerChecks {
  private TrainerChecks() {}

  static void checkSetup(Trainer trainer, Optimizer given) {
    if (trainer.getDevices().length != 1) {
      throw new IllegalArgumentException(
          "The trainer uses the devices "
              + Arrays.toString(trainer.getDevices())
              + ", and keeps private copies of the state for each, which cannot be captured."
              + " Give it one with optDevices, and run one process for each device");
    }
    Object server = readField(parameterStore(trainer), ParameterStore.class, "parameterServer");
    if (server instanceof LocalParameterServer
        && !given.equals(readField(server, LocalParameterServer.class, "optimizer"))) {
      throw new IllegalArgumentException(
          "This optimizer is not the one that the trainer uses. Pass the same object to optOptimizer");
    }
    trainer.notifyListeners(
        listener -> {
          if (listener instanceof EarlyStoppingListener) {
            throw new IllegalArgumentException(
                "EarlyStoppingListener would forget its patience at each resume, and it stops by throwing, before the"
                    + " last save. Return false from an EpochListener instead, and keep its state in userState()");
          }
        });
  }

  /** Checks that the arrays which the trainer updates are the model's own. */
  static void checkArrays(Trainer trainer, Map<String, Parameter> parameters) {
    Device device = trainer.getDevices()[0];
    for (Map.Entry<String, Parameter> named : parameters.entrySet()) {
      NDArray array = named.getValue().getArray();
      if (!array.getDevice().equals(device)) {
        throw new IllegalArgumentException(
            "%s is on %s, so the trainer works on a private copy on %s. Create the model on that device"
                .formatted(named.getKey(), array.getDevice(), device));
      }
      NDArray trained = parameterStore(trainer).getValue(named.getValue(), device, true);
      if (!array.getUid().equals(trained.getUid())) {
        throw new IllegalArgumentException(
            "The trainer no longer trains the model's "
                + named.getKey()
                + ", as happens when Model.load comes after trainer.initialize. Load first, or use Weights");
      }
    }
  }

  private static ParameterStore parameterStore(Trainer trainer) {
    return readField(trainer, Trainer.class, "parameterStore");
  }
}
