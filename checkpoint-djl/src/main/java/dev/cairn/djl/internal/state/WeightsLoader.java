package dev.cairn.djl.internal.state;

import ai.djl.Model;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Parameter;
import ai.djl.training.initializer.Initializer;
import ai.djl.util.Pair;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.djl.IncompatibleCheckpointException;
import dev.cairn.djl.internal.engine.Conversion;
import dev.cairn.djl.internal.engine.LiveTensor;
import dev.cairn.djl.internal.engine.StoredTensors;
import dev.cairn.djl.internal.engine.TensorMemory;
import dev.cairn.djl.internal.state.ModelRecord.Details;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.function.Predicate;
import java.util.function.UnaryOperator;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Loads a model's parameters alone, from a checkpoint or from plain safetensors files.
 *
 * @param names gives the stored name for each of the model's
 * @param only selects among the model's names, or is null if all must match one to one
 */
public record WeightsLoader(
    WeightsSource source,
    UnaryOperator<String> names,
    @Nullable Predicate<String> only,
    boolean onePass,
    Conversion conversion) {
  private static final Logger log = LoggerFactory.getLogger(WeightsLoader.class);

  /** Returns the model's names for what was loaded. */
  public List<String> loadInto(Model model) throws IOException {
    if (model.getBlock() == null) {
      throw new IllegalArgumentException(
          "The model has no block. Call setBlock, or load its TorchScript module, first");
    }

    StoredTensors stored = source.open();
    boolean blank =
        !model.getBlock().getParameters().values().stream().allMatch(Parameter::isInitialized);
    Optional<Details> details = blank ? source.details() : detailsIfWhole();
    if (blank) {
      initialize(model, details.orElse(null));
    }
    try (NDManager scope = model.getNDManager().newSubManager();
        ModelState state = new ModelState(model.getBlock(), scope)) {
      List<LiveTensor> chosen =
          state.tensors(scope).stream().filter(t -> isChosen(t.name())).toList();
      boolean touched = blank;
      try {
        List<LiveTensor> targets = match(chosen, state.ties(), stored);
        if (!onePass) {
          source.verify(stored.filesOf(targets));
        }
        touched = true;
        TensorMemory.load(stored, targets, scope);
      } catch (IOException | RuntimeException e) {
        if (touched) {
          TensorMemory.fillWithNaN(chosen, scope);
        }
        throw e;
      }
      state
          .parameters()
          .forEach(
              (name, parameter) -> {
                if (isChosen(name)) {
                  ResumedWeights.noteLoad(parameter, source);
                }
              });
      if (only == null) {
        details.ifPresent(found -> found.addPropertiesTo(model));
      }
      return chosen.stream().map(LiveTensor::name).toList();
    }
  }

  private boolean isChosen(String name) {
    return only == null || only.test(name);
  }

  /** Whole weights can be rescued from a checkpoint whose other files are damaged. */
  private Optional<Details> detailsIfWhole() throws IOException {
    try {
      return only == null ? source.details() : Optional.empty();
    } catch (CorruptCheckpointException e) {
      log.warn("Loading the weights without the model's properties: {}", e.getMessage());
      return Optional.empty();
    }
  }

  /** Initializes the block as its trainer did, but draws no values that would be overwritten. */
  private void initialize(Model model, @Nullable Details details) {
    List<List<Long>> shapes = details == null ? null : details.inputShapes();
    if (details == null || shapes == null) {
      throw new IllegalArgumentException(
          "The model has no arrays yet, and %s does not record the shapes of its input. Call trainer.initialize, or block.initialize, first"
              .formatted(source));
    }
    Map<Parameter, Initializer> usual = new HashMap<>();
    for (Pair<String, Parameter> named : model.getBlock().getParameters()) {
      if (isChosen(named.getKey()) && !usual.containsKey(named.getValue())) {
        usual.put(named.getValue(), named.getValue().getInitializer());
        named.getValue().setInitializer(Initializer.ZEROS);
      }
    }
    // The default type says nothing of what the caller wants, but any other does.
    if (model.getDataType() == DataType.FLOAT32) {
      model.setDataType(details.dataType());
    }
    try {
      model
          .getBlock()
          .initialize(
              model.getNDManager(),
              model.getDataType(),
              shapes.stream().map(Shape::new).toArray(Shape[]::new));
    } finally {
      usual.forEach(Parameter::setInitializer);
    }
  }

  /** Returns the tensors under their stored names, with one target for each shared parameter. */
  private List<LiveTensor> match(
      List<LiveTensor> chosen, Collection<List<String>> ties, StoredTensors stored)
      throws IOException {
    Map<String, List<String>> aliases = new HashMap<>();
    ties.forEach(tied -> tied.forEach(name -> aliases.put(name, tied)));
    List<String> differences = new ArrayList<>();
    List<LiveTensor> targets = new ArrayList<>();
    Set<String> matched = new HashSet<>();
    Set<String> used = new HashSet<>();
    for (LiveTensor tensor : chosen) {
      List<String> all = aliases.getOrDefault(tensor.name(), List.of(tensor.name()));
      if (matched.add(all.get(0))) {
        List<String> found = storedAmong(all.stream().filter(this::isChosen), stored);
        found = found.isEmpty() ? storedAmong(all.stream(), stored) : found;
        String name = found.isEmpty() ? names.apply(tensor.name()) : found.get(0);
        for (String other : found) {
          if (!other.equals(name) && !stored.areEqual(name, other)) {
            differences.add(
                "%s and %s are one parameter here, but differ there. Choose one with only()"
                    .formatted(name, other));
          }
        }
        used.addAll(found);
        targets.add(LiveTensor.of(name, tensor.array()));
      }
    }
    // DJL's BatchNorm has no use for PyTorch's count of batches.
    differences.addAll(
        stored.differences(
            targets,
            name -> only != null || used.contains(name) || name.endsWith(TorchNames.BATCH_COUNT),
            conversion));
    if (targets.stream().map(LiveTensor::name).noneMatch(stored.names()::contains)) {
      differences.add(
          0,
          "no name matches. Translate the model's with named(), as Weights.torchNamesOf does for PyTorch's");
    }
    if (chosen.isEmpty() || !differences.isEmpty()) {
      throw new IncompatibleCheckpointException(
          source.toString(), chosen.isEmpty() ? List.of("no parameter is selected") : differences);
    }
    return targets;
  }

  private List<String> storedAmong(Stream<String> modelNames, StoredTensors stored) {
    return modelNames.map(names).filter(stored.names()::contains).toList();
  }
}
