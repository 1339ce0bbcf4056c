package dev.cairn.djl.internal.state;

import static dev.cairn.djl.internal.engine.DjlReflection.writeField;

import ai.djl.Model;
import ai.djl.ndarray.NDManager;
import ai.djl.nn.Block;
import ai.djl.nn.Parameter;
import ai.djl.training.Trainer;
import ai.djl.training.optimizer.Optimizer;
import dev.cairn.Checkpoint;
import dev.cairn.djl.internal.engine.LiveLayout;
import dev.cairn.djl.internal.engine.Replicas;
import dev.cairn.djl.internal.engine.StoredTensors;
import dev.cairn.djl.internal.engine.TensorMemory;
import java.io.Closeable;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import org.jspecify.annotations.Nullable;

/** One model of a checkpoint, with its trainer's and its optimizer's state if it has those. */
final class TrainedModel implements Closeable {

  private record Training(
      Trainer trainer, OptimizerState optimizer, ListenerState listeners, Replicas replicas) {}

  /** The model's part of a checkpoint, of which only the headers have been read. */
  record Stored(ModelRecord record, StoredTensors weights, StoredTensors optimizer) {}

  final String name;
  final ModelState weights;
  final FrozenFlags flags;
  private final Model model;
  private final @Nullable List<List<Long>> inputShapes;
  private final @Nullable Training training;

  TrainedModel(ModelSetup setup) throws IOException {
    name = setup.name();
    model = setup.model();
    Trainer trainer = setup.trainer();
    Optimizer given = setup.optimizer();
    Block block = model.getBlock();
    if (block == null) {
      throw new IllegalArgumentException("The model has no block");
    }
    inputShapes =
        block.isInitialized() && block.getInputShapes() != null
            ? Arrays.stream(block.getInputShapes())
                .map(shape -> Arrays.stream(shape.getShape()).boxed().toList())
                .toList()
            : null;
    if (trainer == null || given == null) {
      weights = new ModelState(block, model.getNDManager());
      flags = new FrozenFlags(weights);
      training = null;
      return;
    }
    OptimizerState optimizer = new OptimizerState(given, trainer.getManager());
    TrainerChecks.checkSetup(trainer, given);
    weights = new ModelState(block, trainer.getManager(), true);
    flags = new FrozenFlags(weights);
    try {
      if (weights.hasScripts() && trainer.getDevices().length > 1) {
        throw TrainerChecks.severalDevices(trainer, "a TorchScript module runs on one");
      }
      Map<String, Parameter> parameters = weights.parameters();
      TrainerChecks.checkArrays(trainer, parameters);
      training =
          new Training(
              trainer,
              optimizer,
              new ListenerState(trainer),
              new Replicas(trainer, parameters.values()));
    } catch (RuntimeException e) {
      weights.close();
      throw e;
    }
  }

  Optional<Trainer> trainer() {
    return Optional.ofNullable(training).map(Training::trainer);
  }

  Optional<Replicas> replicas() {
    return Optional.ofNullable(training).map(Training::replicas);
  }

  Optional<OptimizerState> optimizer() {
    return Optional.ofNullable(training).map(Training::optimizer);
  }

  /** Returns a tensor's name in a file that all models share. */
  String qualified(String tensor) {
    return name.isEmpty() ? tensor : name + "/" + tensor;
  }

  /** Adds the model's tensors to a layout, and returns the rest of its state. */
  ModelRecord capture(LiveLayout layout, NDManager scope) {
    layout.add(ModelSetup.family(name, ModelState.FAMILY), weights.tensors(scope));
    OptimizerRecord optimizer = null;
    Map<String, String> listeners = Map.of();
    if (training != null) {
      Map<String, Parameter> parameters = weights.parameters();
      TrainerChecks.checkArrays(training.trainer(), parameters);
      layout.add(
          ModelSetup.family(name, OptimizerState.FAMILY), training.optimizer().tensors(parameters));
      optimizer = training.optimizer().describe(parameters);
      listeners = training.listeners().describe();
    }
    return new ModelRecord(
        weights.frozen(),
        optimizer,
        new ModelRecord.Details(
            model.getDataType(),
            inputShapes,
            new TreeMap<>(model.getProperties()),
            listeners,
            flags.atStart()));
  }

  Stored open(ModelRecord record, Checkpoint checkpoint) throws IOException {
    return new Stored(
        record,
        StoredTensors.open(checkpoint, ModelSetup.family(name, ModelState.FAMILY)),
        StoredTensors.open(checkpoint, ModelSetup.family(name, OptimizerState.FAMILY)));
  }

  List<String> differences(Stored stored, NDManager scope) {
    List<String> differences =
        new ArrayList<>(stored.weights().differences(weights.tensors(scope)));
    OptimizerRecord saved = stored.record().optimizer();
    if (training != null && saved != null) {
      differences.addAll(
          training.optimizer().differences(saved, stored.optimizer(), weights.parameters()));
    } else if (training != null || saved != null) {
      differences.add(
          saved == null
              ? "it has a trainer here, but none there"
              : "it has no trainer here, but one there");
    }
    return differences.stream()
        .map(each -> name.isEmpty() ? each : "in the model " + name + ", " + each)
        .toList();
  }

  void loadTensors(Stored stored, NDManager scope) throws IOException {
    TensorMemory.load(stored.weights(), weights.tensors(scope), scope);
    OptimizerRecord saved = stored.record().optimizer();
    if (training != null && saved != null) {
      Map<String, Parameter> parameters = weights.parameters();
      TensorMemory.load(
          stored.optimizer(),
          training.optimizer().prepare(saved, stored.optimizer(), parameters),
          scope);
      if (stored.record().details() == null) {
        for (List<String> tied : weights.ties()) {
          training.optimizer().giveToFirst(tied.stream().map(parameters::get).toList());
        }
      }
      training.replicas().dropGradients();
    }
  }

  /** Restores what is left once the tensors are in place. */
  void restore(ModelRecord saved, TrainingCursor cursor, Changes changes) {
    flags.restore(saved, ofModel(), changes);
    ModelRecord.Details details = saved.details();
    if (details != null) {
      details.addPropertiesTo(model);
    }
    if (training != null) {
      training.optimizer().catchUp();
      if (cursor.step > 0) {
        // DJL refuses gradients that sum to zero, but an unbroken run is past that check.
        writeField(training.trainer(), Trainer.class, "gradientsChecked", true);
      }
      training.listeners().restore(details == null ? Map.of() : details.listeners(), cursor.epoch);
    }
  }

  /** Call this when every model is restored, because their optimizers may share a schedule. */
  void compareOptimizer(ModelRecord saved, Changes changes) {
    if (training != null && saved.optimizer() != null) {
      training.optimizer().compare(saved.optimizer(), ofModel(), changes);
    }
  }

  private String ofModel() {
    return name.isEmpty() ? "" : " of " + name;
  }

  @Override
  public void close() throws IOException {
    replicas().ifPresent(Replicas::close);
    weights.close();
  }
}
