package dev.cairn.djl.internal.state;

import static dev.cairn.djl.internal.engine.DjlReflection.readField;
import static dev.cairn.djl.internal.engine.DjlReflection.writeField;
import static java.util.Objects.requireNonNull;

import ai.djl.Device;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.nn.Parameter;
import ai.djl.training.optimizer.Adam;
import ai.djl.training.optimizer.AdamW;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.optimizer.Sgd;
import ai.djl.training.tracker.Tracker;
import dev.cairn.djl.StatefulOptimizer;
import dev.cairn.djl.internal.engine.DjlReflection;
import dev.cairn.djl.internal.engine.LiveTensor;
import dev.cairn.djl.internal.engine.StoredTensors;
import dev.cairn.djl.internal.engine.TensorMemory;
import dev.cairn.tensors.TensorInfo;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.concurrent.ConcurrentHashMap;
import org.jspecify.annotations.Nullable;

/**
 * An optimizer's arrays and counts, keyed by parameter name, because ids differ in each process.
 */
final class OptimizerState {
  static final String FAMILY = "optimizer";

  private final Optimizer optimizer;
  private final NDManager manager;
  private final StatefulOptimizer state;
  private final Schedule schedule;
  private final Map<String, String> settings = new TreeMap<>();

  private record BuiltIn(String kind, Map<String, Map<String, Map<Device, NDArray>>> slots)
      implements StatefulOptimizer {}

  OptimizerState(Optimizer optimizer, NDManager manager) {
    this.optimizer = optimizer;
    this.manager = manager;
    recordSettings(Optimizer.class, "weightDecays", "rescaleGrad", "clipGrad");
    if (optimizer instanceof StatefulOptimizer custom) {
      state = custom;
      schedule = Schedule.NONE;
    } else {
      state = builtIn(optimizer.getClass());
      schedule = Schedule.of(readField(optimizer, optimizer.getClass(), "learningRateTracker"));
    }
    if (state.kind().isBlank()) {
      throw new IllegalArgumentException(
          optimizer.getClass().getName() + " has no name to store. Override kind()");
    }
    for (String slot : state.slots().keySet()) {
      if (!slot.matches("\\w+")) {
        throw new IllegalArgumentException(
            "The optimizer's slot '" + slot + "' must be named in letters, digits and '_'");
      }
    }
  }

  private BuiltIn builtIn(Class<?> type) {
    if (type == Sgd.class) {
      recordSettings(type, "momentum");
      float momentum = DjlReflection.<Float>readField(optimizer, type, "momentum");
      return new BuiltIn(
          "Sgd", momentum == 0 ? Map.of() : Map.of("momentum", slot("momentumStates")));
    } else if (type == Adam.class || type == AdamW.class) {
      recordSettings(type, "beta1", "beta2", "epsilon");
      return new BuiltIn(
          type.getSimpleName(), Map.of("mean", slot("means"), "variance", slot("variances")));
    }
    throw new IllegalArgumentException(
        "The state of %s cannot be captured. Use Sgd, Adam or AdamW, or implement StatefulOptimizer on it"
            .formatted(type.getName()));
  }

  /** Call this when every optimizer is prepared, because several may share one schedule. */
  void catchUp() {
    schedule
        .catchUp()
        .accept(DjlReflection.<Integer>readField(optimizer, Optimizer.class, "numUpdate"));
  }

  private void recordSettings(Class<?> declarer, String... fields) {
    for (String field : fields) {
      settings.put(field, DjlReflection.<Float>readField(optimizer, declarer, field).toString());
    }
  }

  private Map<String, Map<Device, NDArray>> slot(String field) {
    return readField(optimizer, optimizer.getClass(), field);
  }

  private Map<String, Integer> updateCounts() {
    return readField(optimizer, Optimizer.class, "updateCounts");
  }

  /** A parameter that is shared between blocks goes by its first name. */
  private static Map<String, String> namesById(Map<String, Parameter> parameters) {
    Map<String, String> names = new LinkedHashMap<>();
    parameters.forEach((name, parameter) -> names.putIfAbsent(parameter.getId(), name));
    return names;
  }

  List<LiveTensor> tensors(Map<String, Parameter> parameters) {
    Map<String, String> names = namesById(parameters);
    List<LiveTensor> tensors = new ArrayList<>();
    for (var slot : new TreeMap<>(state.slots()).entrySet()) {
      for (Map.Entry<String, String> named : names.entrySet()) {
        Map<Device, NDArray> byDevice = slot.getValue().getOrDefault(named.getKey(), Map.of());
        Device own = requireNonNull(parameters.get(named.getValue())).getArray().getDevice();
        // Steps that were taken without a checkpointer have left a copy for every device.
        Optional.ofNullable(byDevice.get(own))
            .or(() -> byDevice.values().stream().findAny())
            .ifPresent(
                array ->
                    tensors.add(
                        new LiveTensor(named.getValue() + "." + slot.getKey(), array, true, true)));
      }
    }
    return tensors;
  }

  /** Returns whether the optimizer has no arrays but those of the parameters with these ids. */
  boolean isWithin(Set<String> ids) {
    return state.slots().values().stream().allMatch(slot -> ids.containsAll(slot.keySet()));
  }

  /** Returns whether a step is known to set the gradients that it uses to zero. */
  boolean clearsGradients() {
    return state instanceof BuiltIn;
  }

  /**
   * In version 0.1.0, chance decided which name of a tied weight was updated first, and so got the
   * gradient. The others saw only zeros and the weight decay. This gives the first name the arrays
   * of that one.
   */
  void giveToFirst(List<Parameter> tied) {
    String first = tied.get(0).getId();
    String busiest =
        tied.stream()
            .map(Parameter::getId)
            .max(Comparator.comparingDouble(this::magnitude))
            .orElseThrow();
    for (Map<String, Map<Device, NDArray>> slot : state.slots().values()) {
      if (slot.containsKey(first) && slot.containsKey(busiest)) {
        slot.put(busiest, requireNonNull(slot.put(first, slot.get(busiest))));
      }
    }
  }

  private double magnitude(String id) {
    double sum = 0;
    try (NDManager scope = manager.newSubManager()) {
      for (Map<String, Map<Device, NDArray>> slot : state.slots().values()) {
        for (NDArray array : slot.getOrDefault(id, Map.of()).values()) {
          NDArray view = array.stopGradient();
          view.attach(scope);
          sum += view.abs().sum().toType(DataType.FLOAT64, false).getDouble();
        }
      }
    }
    return sum;
  }

  OptimizerRecord describe(Map<String, Parameter> parameters) {
    Map<String, Integer> counts = new LinkedHashMap<>();
    // A parameter that has never been updated has no count, and gets no entry.
    Map<String, Integer> byId = updateCounts();
    namesById(parameters).forEach((id, name) -> counts.computeIfAbsent(name, key -> byId.get(id)));
    return new OptimizerRecord(
        state.kind(),
        state.slots().keySet().stream().sorted().toList(),
        settings,
        readField(optimizer, Optimizer.class, "numUpdate"),
        counts,
        new TreeMap<>(state.saveValues()),
        learningRate());
  }

  /** Asks the schedule for the count that it was last asked for, which leaves it as it is. */
  private @Nullable String learningRate() {
    Integer updates = readField(optimizer, Optimizer.class, "numUpdate");
    Object schedule =
        state instanceof BuiltIn
            ? readField(optimizer, optimizer.getClass(), "learningRateTracker")
            : null;
    return updates > 0 && schedule instanceof Tracker tracker
        ? Float.toString(tracker.getNewValue(updates))
        : null;
  }

  /** Call this when every optimizer has caught up. */
  void compare(OptimizerRecord saved, String ofModel, Changes changes) {
    changes.compare("the learning rate" + ofModel, saved.learningRate(), learningRate());
    settings.forEach(
        (name, value) ->
            changes.compare(
                "the optimizer's " + name + ofModel, saved.settings().get(name), value));
  }

  List<String> differences(
      OptimizerRecord saved, StoredTensors stored, Map<String, Parameter> parameters) {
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
                    || LiveTensor.dataType(stored.get(name).dtype()).isEmpty())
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
  List<LiveTensor> prepare(
      OptimizerRecord saved, StoredTensors stored, Map<String, Parameter> parameters) {

    Map<String, LiveTensor> existing = new HashMap<>();
    tensors(parameters).forEach(tensor -> existing.put(tensor.name(), tensor));
    Map<String, Map<String, Map<Device, NDArray>>> slots = state.slots();
    // Another model of the checkpoint may use the same optimizer.
    Set<String> ids = namesById(parameters).keySet();
    slots.values().forEach(slot -> ids.forEach(slot::remove));
    List<LiveTensor> targets = new ArrayList<>();
    for (String name : stored.names()) {
      Parameter parameter = requireNonNull(parameters.get(parameterOf(name)));
      Device device = parameter.getArray().getDevice();
      TensorInfo entry = stored.get(name);
      LiveTensor target = existing.get(name);
      if (target != null && target.differenceFrom(entry).isEmpty()) {
        existing.remove(name);
      } else {
        target = new LiveTensor(name, TensorMemory.allocate(entry, device, manager), true, true);
      }
      requireNonNull(slots.get(slotOf(name)))
          .put(parameter.getId(), new ConcurrentHashMap<>(Map.of(device, target.array())));
      targets.add(target);
    }
    existing.values().forEach(unused -> unused.array().close());
    Map<String, Integer> counts = updateCounts();
    ids.forEach(counts::remove);
    for (Map.Entry<String, Parameter> named : parameters.entrySet()) {
      Optional.ofNullable(saved.updateCounts().get(named.getKey()))
          .ifPresent(count -> counts.put(named.getValue().getId(), count));
    }
    // DJL's schedules are functions of this count, so it is their position too.
    writeField(optimizer, Optimizer.class, "numUpdate", saved.numUpdate());
    schedule.rewind().run();
    state.restoreValues(saved.values());
    return targets;
  }
}
