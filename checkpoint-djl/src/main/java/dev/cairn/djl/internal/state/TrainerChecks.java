package dev.cairn.djl.internal.state;

import static dev.cairn.djl.internal.engine.DjlReflection.isPyTorch;
import static dev.cairn.djl.internal.engine.DjlReflection.readField;

import ai.djl.Device;
import ai.djl.ndarray.NDArray;
import ai.djl.nn.Parameter;
import ai.djl.training.LocalParameterServer;
import ai.djl.training.ParameterServer;
import ai.djl.training.ParameterStore;
import ai.djl.training.Trainer;
import ai.djl.training.listener.EarlyStoppingListener;
import ai.djl.training.optimizer.Optimizer;
import dev.cairn.djl.internal.engine.Replicas;
import java.util.Arrays;
import java.util.Map;

/** Refuses, with the reason, a trainer that has state which a checkpoint would miss. */
final class TrainerChecks {
  private TrainerChecks() {}

  static void checkSetup(Trainer trainer, Optimizer given) {
    ParameterServer server = Replicas.serverOf(trainer);
    if (trainer.getDevices().length > 1 && !isPyTorch(trainer.getManager().getEngine())) {
      throw severalDevices(trainer, "only the PyTorch engine's copies can be kept equal");
    }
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
                    + " last save. Use stopEarly on the builder instead, or return false from an EpochListener");
          }
        });
  }

  static IllegalArgumentException severalDevices(Trainer trainer, String obstacle) {
    return new IllegalArgumentException(
        "The trainer uses the devices %s, but %s. Give it one with optDevices, and run one process for each device"
            .formatted(Arrays.toString(trainer.getDevices()), obstacle));
  }

  /** Checks that the arrays which the trainer updates are the model's own. */
  static void checkArrays(Trainer trainer, Map<String, Parameter> parameters) {
    Device device = trainer.getDevices()[0];
    ParameterStore store = Replicas.storeOf(trainer);
    for (Map.Entry<String, Parameter> named : parameters.entrySet()) {
      NDArray array = named.getValue().getArray();
      if (!array.getDevice().equals(device)) {
        throw new IllegalArgumentException(
            "%s is on %s, so the trainer works on a private copy on %s. Create the model on that device"
                .formatted(named.getKey(), array.getDevice(), device));
      }
      NDArray trained = store.getValue(named.getValue(), device, true);
      if (!array.getUid().equals(trained.getUid())) {
        throw new IllegalArgumentException(
            "The trainer no longer trains the model's "
                + named.getKey()
                + ", as happens when Model.load comes after trainer.initialize. Load first, or use Weights");
      }
    }
  }
}
