package dev.cairn.djl.internal.state;

import static dev.cairn.djl.internal.engine.DjlReflection.isPyTorch;

import ai.djl.engine.Engine;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.nn.Block;
import ai.djl.nn.Parameter;
import ai.djl.util.Pair;
import dev.cairn.djl.internal.engine.LiveTensor;
import dev.cairn.djl.internal.engine.TorchScriptModule;
import java.io.Closeable;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.IdentityHashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** A block's parameters and buffers, under names that are the same in every process. */
final class ModelState implements Closeable {
  static final String FAMILY = "model";

  private static final Logger log = LoggerFactory.getLogger(ModelState.class);

  private final Block block;
  private final boolean hasTrainer;
  private final Map<String, TorchScriptModule> scripts = new LinkedHashMap<>();

  /**
   * Checks that a block can be captured.
   *
   * @throws IllegalArgumentException with the reason, if not
   */
  ModelState(Block block, NDManager manager) throws IOException {
    this(block, manager, false);
  }

  ModelState(Block block, NDManager manager, boolean hasTrainer) throws IOException {
    this.hasTrainer = hasTrainer;
    this.block = block;
    try (NDManager scope = manager.newSubManager()) {
      tensors(scope);
      findScripts("", block);
      tensors(scope);
      warnOfBidirectionalBiases(manager.getEngine());
    } catch (IOException | RuntimeException e) {
      close();
      throw e;
    }
  }

  /**
   * DJL passes the weights of both directions before their biases, which PyTorch does not expect.
   */
  private void warnOfBidirectionalBiases(Engine engine) {
    for (String name : parameters().keySet()) {
      if (isPyTorch(engine) && name.endsWith("r_0_i2h_BIAS")) {
        log.warn(
            "{} is in a bidirectional layer with biases, for which DJL gives PyTorch the parameters in the wrong order. Its outputs are wrong and cannot be repeated. Build it with optHasBiases(false)",
            name);
      }
    }
  }

  private void findScripts(String prefix, Block parent) throws IOException {
    if (TorchScriptModule.isTorchScript(parent)) {
      scripts.put(prefix, new TorchScriptModule(parent));
    }
    for (Pair<String, Block> child : parent.getChildren()) {
      findScripts(prefix + child.getKey() + "_", child.getValue());
    }
  }

  Map<String, Parameter> parameters() {
    Map<String, Parameter> parameters = new LinkedHashMap<>();
    for (Pair<String, Parameter> named : block.getParameters()) {
      if (!named.getValue().isInitialized()) {
        throw new IllegalArgumentException(
            named.getKey()
                + " has no array yet. Call trainer.initialize, or block.initialize, first");
      } else if (parameters.put(named.getKey(), named.getValue()) != null) {
        throw new IllegalArgumentException("The model has two parameters named " + named.getKey());
      }
    }
    return parameters;
  }

  /** Returns the live tensors, some of which belong to the scope. */
  List<LiveTensor> tensors(NDManager scope) {
    List<LiveTensor> tensors = new ArrayList<>();
    for (Map.Entry<String, Parameter> named : parameters().entrySet()) {
      Parameter parameter = named.getValue();
      Parameter.Type type = parameter.getType();
      boolean statistic = type == Parameter.Type.RUNNING_MEAN || type == Parameter.Type.RUNNING_VAR;
      // A forward pass may change whatever has no gradient, as in a momentum encoder.
      boolean trained = parameter.requiresGradient() && !statistic;
      tensors.add(
          new LiveTensor(
              named.getKey(),
              parameter.getArray(),
              trained,
              !statistic,
              !statistic && !(trained && hasTrainer)));
    }
    for (Map.Entry<String, TorchScriptModule> script : scripts.entrySet()) {
      Map<String, NDArray> buffers = script.getValue().buffers(scope);
      buffers.forEach((name, array) -> tensors.add(LiveTensor.of(script.getKey() + name, array)));
    }
    return tensors;
  }

  boolean hasScripts() {
    return !scripts.isEmpty();
  }

  /** Returns the names of each parameter that has several, in the model's order. */
  Collection<List<String>> ties() {
    Map<String, String> firstNames = new HashMap<>();
    scripts.forEach(
        (prefix, script) ->
            script.ties().forEach((name, first) -> firstNames.put(prefix + name, prefix + first)));
    IdentityHashMap<NDArray, String> byArray = new IdentityHashMap<>();
    Map<String, List<String>> groups = new LinkedHashMap<>();
    parameters()
        .forEach(
            (name, parameter) -> {
              String first =
                  byArray.computeIfAbsent(
                      parameter.getArray(), array -> firstNames.getOrDefault(name, name));
              groups.computeIfAbsent(first, key -> new ArrayList<>()).add(name);
            });
    groups.values().removeIf(names -> names.size() == 1);
    return groups.values();
  }

  List<String> frozen() {
    return parameters().entrySet().stream()
        .filter(named -> !named.getValue().requiresGradient())
        .map(Map.Entry::getKey)
        .toList();
  }

  @Override
  public void close() throws IOException {
    for (TorchScriptModule script : scripts.values()) {
      script.close();
    }
  }
}
