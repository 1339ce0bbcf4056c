package dev.cairn.djl;

import static java.util.Objects.requireNonNull;

import ai.djl.Device;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.NDScope;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Parameter;
import ai.djl.training.optimizer.Adam;
import ai.djl.training.optimizer.AdamW;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.optimizer.Sgd;
import ai.djl.training.tracker.MultiFactorTracker;
import ai.djl.training.tracker.WarmUpTracker;
import dev.cairn.spi.SafetensorsHeader;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.concurrent.ConcurrentHashMap;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * An optimizer's arrays and counts, keyed by parameter name, because ids differ in each process.
 */
final class OptimizerState {
  static final String FAMILY = "optimizer";

  private static final Logger log = LoggerFactory.getLogger(OptimizerState.class);

  private final Optimizer optimizer;
  private final StatefulOptimizer state;
  private final Runnable rewindSchedule;
  private final Map<String, String> settings = new TreeMap<>();

  private record BuiltIn(String kind, Map<String, Map<String, Map<Device, NDArray>>> slots)
      implements StatefulOptimizer {}

  OptimizerState(Optimizer optimizer) {
    this.optimizer = optimizer;
    Class<?> type = optimizer.getClass();
    note(Optimizer.class, "weightDecays", "rescaleGrad", "clipGrad");
    if (optimizer instanceof StatefulOptimizer custom) {
      state = custom;
      if (custom.kind().isBlank()) {
        throw new IllegalArgumentException(
            type.getName() + " has no name to store. Override kind()");
      }
    } else if (type == Sgd.class) {
      note(type, "momentum");
      float momentum = Internals.<Float>get(optimizer, type, "momentum");
      state =
          new BuiltIn(
              "Sgd",
              momentum == 0
                  ? Map.of()
                  : Map.of("momentum", Internals.get(optimizer, type, "momentumStates")));
    } else if (type == Adam.class || type == AdamW.class) {
      note(type, "beta1", "beta2", "epsilon");
      state =
          new BuiltIn(
              type.getSimpleName(),
              Map.of(
                  "mean",
                  Internals.get(optimizer, type, "means"),
                  "variance",
                  Internals.get(optimizer, type, "variances")));
    } else {
      throw new IllegalArgumentException(
          "The state of "
              + type.getName()
              + " cannot be captured. Use Sgd, Adam or AdamW, or implement StatefulOptimizer on it");
    }
    rewindSchedule =
        state instanceof BuiltIn
            ? rewinder(Internals.get(optimizer, type, "learningRateTracker"))
            : () -> {};
    for (String slot : state.slots().keySet()) {
      if (!slot.matches("\\w+")) {
        throw new IllegalArgumentException(
            "The optimizer's slot '" + slot + "' must be named in letters, digits and '_'");
      }
    }
  }

  /**
   * One of DJL's schedules catches up with a later count, but never goes back to an earlier one.
   */
  private static Runnable rewinder(Object tracker) {
    if (tracker instanceof WarmUpTracker) {
      return rewinder(Internals.get(tracker, WarmUpTracker.class, "mainTracker"));
    }
    if (!(tracker instanceof MultiFactorTracker)) {
      return () -> {};
    }
    Object value = Internals.get(tracker, MultiFactorTracker.class, "baseValue");
    Object index = Internals.get(tracker, MultiFactorTracker.class, "stepIndex");
    return () -> {
      Internals.set(tracker, MultiFactorTracker.class, "baseValue", value);
      Internals.set(tracker, MultiFactorTracker.class, "stepIndex", index);
    };
  }

  private void note(Class<?> declarer, String... fields) {
    for (String field : fields) {
      settings.put(field, Internals.<Float>get(optimizer, declarer, field).toString());
    }
  }

  private Map<String, Integer> updateCounts() {
    return Internals.get(optimizer, Optimizer.class, "updateCounts");
  }

  /** A parameter that is shared between blocks goes by its first name. */
  private static Map<String, String> namesById(Map<String, Parameter> parameters) {
    Map<String, String> names = new LinkedHashMap<>();
    parameters.forEach((name, parameter) -> names.putIfAbsent(parameter.getId(), name));
    return names;
  }

  List<Tensor> tensors(Map<String, Parameter> parameters) {
    Map<String, String> names = namesById(parameters);
    List<Tensor> tensors = new ArrayList<>();
    new TreeMap<>(state.slots())
        .forEach(
            (slot, arrays) -> {
              if (!names.keySet().containsAll(arrays.keySet())) {
                throw new IllegalStateException(
                    "The optimizer has state for parameters outside the trainer's model, which would be lost");
              }
              names.forEach(
                  (id, name) ->
                      arrays
                          .getOrDefault(id, Map.of())
                          .values()
                          .forEach(
                              array ->
                                  tensors.add(new Tensor(name + "." + slot, array, true, true))));
            });
    return tensors;
  }

  TrainingRecord.OptimizerPart describe(Map<String, Parameter> parameters) {
    Map<String, Integer> counts = new LinkedHashMap<>();
    namesById(parameters)
        .forEach(
            (id, name) ->
                Optional.ofNullable(updateCounts().get(id))
                    .ifPresent(count -> counts.put(name, count)));
    return new TrainingRecord.OptimizerPart(
        state.kind(),
        state.slots().keySet().stream().sorted().toList(),
        settings,
        Internals.<Integer>get(optimizer, Optimizer.class, "numUpdate"),
        counts,
        new TreeMap<>(state.saveValues()));
  }

  List<String> differences(
      TrainingRecord.OptimizerPart saved, StoredTensors stored, Map<String, Parameter> parameters) {
    Set<String> slots = new TreeSet<>(state.slots().keySet());
    if (!saved.kind().equals(state.kind()) || !slots.equals(Set.copyOf(saved.slots()))) {
      return List.of(
          "the optimizer is %s with state %s here, but %s with state %s there"
              .formatted(state.kind(), slots, saved.kind(), saved.slots()));
    }
    return stored.names().stream()
        .filter(
            name ->
                !slots.contains(slotOf(name))
                    || !parameters.containsKey(parameterOf(name))
                    || Tensor.dataType(stored.get(name).dtype()).isEmpty())
        .map(name -> "the optimizer's " + name + " has no place here")
        .toList();
  }

  private static String slotOf(String tensor) {
    return tensor.substring(tensor.lastIndexOf('.') + 1);
  }

  private static String parameterOf(String tensor) {
    return tensor.substring(0, Math.max(0, tensor.lastIndexOf('.')));
  }

  /** Gives the optimizer exactly the stored counts and arrays, and returns those arrays to fill. */
  List<Tensor> prepare(
      TrainingRecord.OptimizerPart saved,
      StoredTensors stored,
      Map<String, Parameter> parameters,
      NDManager manager) {
    if (!saved.settings().equals(settings)) {
      log.warn(
          "The optimizer's settings have changed from {} to {}. The new ones apply",
          saved.settings(),
          settings);
    }
    Map<String, Tensor> existing = new HashMap<>();
    tensors(parameters).forEach(tensor -> existing.put(tensor.name(), tensor));
    Map<String, Map<String, Map<Device, NDArray>>> slots = state.slots();
    slots.values().forEach(Map::clear);
    List<Tensor> targets = new ArrayList<>();
    for (String name : stored.names()) {
      Parameter parameter = requireNonNull(parameters.get(parameterOf(name)));
      Device device = parameter.getArray().getDevice();
      SafetensorsHeader.Tensor entry = stored.get(name);
      Tensor target = existing.get(name);
      if (target != null && target.differenceFrom(entry).isEmpty()) {
        existing.remove(name);
      } else {
        NDArray array =
            manager.create(
                new Shape(entry.shape()), Tensor.dataType(entry.dtype()).orElseThrow(), device);
        NDScope.unregister(array);
        target = new Tensor(name, array, true, true);
      }
      requireNonNull(slots.get(slotOf(name)))
          .put(parameter.getId(), new ConcurrentHashMap<>(Map.of(device, target.array())));
      targets.add(target);
    }
    existing.values().forEach(unused -> unused.array().close());
    updateCounts().clear();
    parameters.forEach(
        (name, parameter) ->
            Optional.ofNullable(saved.updateCounts().get(name))
                .ifPresent(count -> updateCounts().put(parameter.getId(), count)));
    // DJL's schedules are functions of this count, so it is their position too.
    Internals.set(optimizer, Optimizer.class, "numUpdate", saved.numUpdate());
    rewindSchedule.run();
    state.restoreValues(saved.values());
    return targets;
  }
}
