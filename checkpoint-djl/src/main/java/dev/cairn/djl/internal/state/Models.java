package dev.cairn.djl.internal.state;

import static dev.cairn.djl.internal.engine.DjlReflection.isPyTorch;

import ai.djl.engine.Engine;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.nn.Parameter;
import ai.djl.training.Trainer;
import dev.cairn.Checkpoint;
import dev.cairn.djl.internal.engine.GraphOptimizer;
import dev.cairn.djl.internal.engine.LiveLayout;
import dev.cairn.djl.internal.engine.LiveTensor;
import dev.cairn.djl.internal.engine.Replicas;
import java.io.Closeable;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;

/** All the models of a checkpoint. The first is the one that {@code fit} trains. */
public final class Models implements Closeable {
  private static final String FOREIGN_STATE =
      "The optimizer has state for parameters outside the trainer's model, which would be lost. Give the other trainer to the builder's add(name, trainer, optimizer)";

  private final List<TrainedModel> all = new ArrayList<>();

  Models(List<ModelSetup> setups) throws IOException {
    try {
      for (ModelSetup setup : setups) {
        all.add(open(setup));
      }
      checkSharing();
      if (!coverTheOptimizers()) {
        throw new IllegalArgumentException(FOREIGN_STATE);
      }
    } catch (IOException | RuntimeException e) {
      close();
      throw e;
    }
  }

  private static TrainedModel open(ModelSetup setup) throws IOException {
    try {
      return new TrainedModel(setup);
    } catch (IllegalArgumentException e) {
      throw setup.name().isEmpty()
          ? e
          : new IllegalArgumentException(
              "The model " + setup.name() + " cannot be saved: " + e.getMessage(), e);
    }
  }

  /** A step of one trainer would not reach the copies that another keeps of a shared parameter. */
  private void checkSharing() {
    Map<String, Trainer> trainers = new HashMap<>();
    for (TrainedModel model : all) {
      model
          .trainer()
          .ifPresent(
              trainer ->
                  model
                      .weights
                      .parameters()
                      .forEach(
                          (name, parameter) -> {
                            Trainer other =
                                trainers.computeIfAbsent(parameter.getId(), id -> trainer);
                            Trainer wider = other.getDevices().length > 1 ? other : trainer;
                            if (!other.equals(trainer) && wider.getDevices().length > 1) {
                              throw TrainerChecks.severalDevices(
                                  wider,
                                  "it shares " + model.qualified(name) + " with another trainer");
                            }
                          }));
    }
  }

  private boolean coverTheOptimizers() {
    Set<String> ids = new HashSet<>();
    for (TrainedModel model : all) {
      if (model.trainer().isPresent()) {
        model.weights.parameters().values().forEach(parameter -> ids.add(parameter.getId()));
      }
    }
    return all.stream()
        .flatMap(model -> model.optimizer().stream())
        .allMatch(each -> each.isWithin(ids));
  }

  /** Returns every model's weights, under names that tell the models apart. */
  List<LiveTensor> tensors(NDManager scope) {
    List<LiveTensor> tensors = new ArrayList<>();
    for (TrainedModel model : all) {
      for (LiveTensor own : model.weights.tensors(scope)) {
        tensors.add(
            new LiveTensor(
                model.qualified(own.name()),
                own.array(),
                own.changesOnlyInStep(),
                own.replicated(),
                own.frozen()));
      }
    }
    return tensors;
  }

  /**
   * Returns the arrays that may hold a gradient.
   *
   * @param stepped whether nothing has run since a step of the first model. Looking at its
   *     gradients would then hold training up for nothing.
   */
  Map<String, NDArray> withGradients(boolean stepped) {
    Map<String, NDArray> arrays = new LinkedHashMap<>();
    for (TrainedModel model : all) {
      boolean cleared =
          stepped && model.name.isEmpty() && model.optimizer().orElseThrow().clearsGradients();
      model
          .weights
          .parameters()
          .forEach(
              (name, parameter) -> {
                if (!(cleared && parameter.requiresGradient())) {
                  arrays.put(model.qualified(name), parameter.getArray());
                }
              });
    }
    return arrays;
  }

  Map<String, ModelRecord> capture(LiveLayout layout, NDManager scope) {
    if (!coverTheOptimizers()) {
      throw new IllegalStateException(FOREIGN_STATE);
    }
    Map<String, ModelRecord> records = new TreeMap<>();
    all.forEach(model -> records.put(model.name, model.capture(layout, scope)));
    return records;
  }

  /** Opens each model's part of a checkpoint, and adds what does not fit to the differences. */
  Map<TrainedModel, TrainedModel.Stored> open(
      Map<String, ModelRecord> saved,
      Checkpoint checkpoint,
      List<String> differences,
      NDManager scope)
      throws IOException {
    Map<TrainedModel, TrainedModel.Stored> opened = new LinkedHashMap<>();
    Map<String, ModelRecord> unused = new TreeMap<>(saved);
    for (TrainedModel model : all) {
      ModelRecord record = unused.remove(model.name);
      if (record == null) {
        differences.add("the model " + model.name + " was added to the builder, but is not stored");
      } else {
        TrainedModel.Stored stored = model.open(record, checkpoint);
        differences.addAll(model.differences(stored, scope));
        opened.put(model, stored);
      }
    }
    unused
        .keySet()
        .forEach(
            name ->
                differences.add(
                    "the model " + name + " is stored, but was not added to the builder"));
    return opened;
  }

  /** Returns the parameters of the models that have a trainer. */
  public List<Parameter> withTrainer() {
    return all.stream()
        .filter(model -> model.trainer().isPresent())
        .flatMap(model -> model.weights.parameters().values().stream())
        .toList();
  }

  /** Notes what the script has frozen, unless that has been done. */
  void noteFrozenAtStart() {
    all.forEach(model -> model.flags.atStart());
  }

  /** Has DJL's listeners count epochs from 0 again, as a resume would. */
  public void forgetEpochs() {
    all.forEach(model -> model.trainer().ifPresent(each -> new ListenerState(each).setEpoch(0)));
  }

  /** Makes TorchScript modules compute the same at every call on this thread. */
  void pinScripts(Engine engine) {
    if (isPyTorch(engine) && all.stream().anyMatch(model -> model.weights.hasScripts())) {
      GraphOptimizer.switchOff(engine);
    }
  }

  /** Gives each trainer's further devices the values of its model. */
  public void broadcast() {
    all.forEach(model -> model.replicas().ifPresent(Replicas::broadcast));
  }

  /** Brings all state to each trainer's first device, as {@link Replicas#settle} does. */
  public void settle(boolean stepped) {
    all.forEach(
        model -> model.replicas().ifPresent(each -> each.settle(stepped && model.name.isEmpty())));
  }

  @Override
  public void close() throws IOException {
    // Two models may hold one TorchScript module, which the first has changed and must change back.
    while (!all.isEmpty()) {
      all.remove(all.size() - 1).close();
    }
  }
}
