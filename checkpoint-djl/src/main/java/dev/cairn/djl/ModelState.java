package dev.cairn.djl;

import ai.djl.engine.Engine;
import ai.djl.ndarray.NDManager;
import ai.djl.nn.Block;
import ai.djl.nn.Parameter;
import ai.djl.util.Pair;
import java.io.Closeable;
import java.io.IOException;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;

/** A block's parameters and buffers, under names that are the same in every process. */
final class ModelState implements Closeable {
  static final String FAMILY = "model";

  private final Block block;
  private final Map<String, TorchScript> scripts = new LinkedHashMap<>();

  /**
   * Checks that a block can be captured.
   *
   * @throws IllegalArgumentException with the reason, if not
   */
  ModelState(Block block, NDManager manager) throws IOException {
    this.block = block;
    try (NDManager scope = manager.newSubManager()) {
      tensors(scope);
      findScripts("", block);
      tensors(scope);
    } catch (IOException | RuntimeException e) {
      close();
      throw e;
    }
  }

  private void findScripts(String prefix, Block parent) throws IOException {
    if (TorchScript.isOne(parent)) {
      scripts.put(prefix, TorchScript.open(parent));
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
  List<Tensor> tensors(NDManager scope) {
    List<Tensor> tensors = new ArrayList<>();
    parameters()
        .forEach(
            (name, parameter) -> {
              boolean statistic =
                  parameter.getType() == Parameter.Type.RUNNING_MEAN
                      || parameter.getType() == Parameter.Type.RUNNING_VAR;
              // A forward pass may change whatever has no gradient, as in a momentum encoder.
              tensors.add(
                  new Tensor(
                      name,
                      parameter.getArray(),
                      parameter.requiresGradient() && !statistic,
                      !statistic));
            });
    scripts.forEach(
        (prefix, script) ->
            script
                .buffers(scope)
                .forEach(
                    (name, array) -> tensors.add(new Tensor(prefix + name, array, false, false))));
    return tensors;
  }

  /** PyTorch adds gradients up until a step, so one that never came would leave its own behind. */
  void dropGradients() {
    for (Parameter parameter : parameters().values()) {
      Engine engine = parameter.getArray().getManager().getEngine();
      if (engine.getEngineName().equals("PyTorch")) {
        Internals.callPyTorch(engine, "zeroGrad", parameter.getArray());
      }
    }
  }

  List<String> frozen() {
    return parameters().entrySet().stream()
        .filter(named -> !named.getValue().requiresGradient())
        .map(Map.Entry::getKey)
        .toList();
  }

  void freezeExactly(Set<String> frozen) {
    parameters()
        .forEach(
            (name, parameter) -> {
              if (parameter.requiresGradient() == frozen.contains(name)) {
                parameter.freeze(frozen.contains(name));
              }
            });
  }

  @Override
  public void close() throws IOException {
    for (TorchScript script : scripts.values()) {
      script.close();
    }
  }
}
