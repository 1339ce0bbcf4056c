package dev.cairn.djl.internal.engine;

import static dev.cairn.djl.internal.engine.DjlReflection.readField;
import static dev.cairn.djl.internal.engine.DjlReflection.writeField;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.nn.Parameter;
import ai.djl.training.ParameterServer;
import ai.djl.training.ParameterStore;
import ai.djl.training.Trainer;
import java.util.Arrays;
import java.util.Collection;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.function.BiFunction;

/**
 * Makes a trainer's step the same in every process, and keeps its copies of a parameter equal.
 *
 * <p>DJL updates parameters in the order of a hash of their ids, which differ in each process. That
 * order decides which name of a tied weight gets the gradient, and which update count a parameter
 * sees after it was frozen for a while. Here they are updated in the model's order.
 *
 * <p>With several devices, DJL runs the optimizer on each, with a different count, so the copies
 * drift apart and no one copy could stand for them. Here the optimizer runs on the first device
 * alone, and the others are given the result.
 */
public final class Replicas implements AutoCloseable {
  private final Trainer trainer;
  private final ParameterStore store;
  private final ParameterServer usual;
  private final List<Parameter> parameters;

  /** Takes over a trainer that has been initialized with these parameters. */
  public Replicas(Trainer trainer, Collection<Parameter> parameters) {
    this.trainer = trainer;
    this.store = storeOf(trainer);
    this.usual = serverOf(trainer);
    this.parameters = trainer.getDevices().length > 1 ? List.copyOf(parameters) : List.of();
    Map<String, Object> byId = readField(store, ParameterStore.class, "parameterMap");
    Map<String, Object> ordered = new LinkedHashMap<>();
    parameters.forEach(parameter -> ordered.computeIfAbsent(parameter.getId(), byId::get));
    ordered.putAll(byId);
    writeField(store, ParameterStore.class, "parameterMap", Collections.synchronizedMap(ordered));
    if (trainer.getDevices().length > 1) {
      writeField(store, ParameterStore.class, "parameterServer", new OnFirstDevice());
    }
  }

  public static ParameterStore storeOf(Trainer trainer) {
    return readField(trainer, Trainer.class, "parameterStore");
  }

  public static ParameterServer serverOf(Trainer trainer) {
    ParameterServer server = readField(storeOf(trainer), ParameterStore.class, "parameterServer");
    return server instanceof OnFirstDevice taken ? taken.usual() : server;
  }

  private List<NDArray> copiesOf(Parameter parameter) {
    return Arrays.stream(trainer.getDevices())
        .map(device -> store.getValue(parameter, device, true))
        .toList();
  }

  /** Gives every device the model's own values, after something other than a step changed them. */
  public void broadcast() {
    parameters.forEach(parameter -> broadcast(copiesOf(parameter)));
    followFreezing();
  }

  private void broadcast(List<NDArray> copies) {
    copies.stream()
        .skip(1)
        .forEach(copy -> TensorMemory.copy(copies.get(0), copy, trainer.getManager()));
  }

  /**
   * Gives the other devices the first one's values, and it their gradients. This happens at every
   * place where a save could fall, so that the result does not depend on where one does.
   *
   * @param stepped whether a step has just used up the gradients
   */
  public void settle(boolean stepped) {
    for (Parameter parameter : parameters) {
      // A step has passed on the parameters that it trains, but not what else has changed.
      if (!stepped || !parameter.requiresGradient()) {
        broadcast(copiesOf(parameter));
      }
      if (!stepped) {
        gather(copiesOf(parameter), Gradients::pending);
      }
    }
    followFreezing();
  }

  private void gather(
      List<NDArray> copies, BiFunction<NDArray, NDManager, Optional<NDArray>> gradient) {
    NDArray first = copies.get(0);
    try (NDManager scope = trainer.getManager().newSubManager()) {
      for (NDArray copy : copies.subList(1, copies.size())) {
        gradient
            .apply(copy, scope)
            .ifPresent(
                found -> {
                  Gradients.add(first, found.toDevice(first.getDevice(), false));
                  Gradients.drop(copy);
                });
      }
    }
  }

  public void dropGradients() {
    parameters.forEach(parameter -> copiesOf(parameter).forEach(Gradients::drop));
  }

  /** Passes on the frozen flags, which DJL sets on the model's own arrays only. */
  private void followFreezing() {
    for (Parameter parameter : parameters) {
      for (NDArray copy : copiesOf(parameter)) {
        if (copy.hasGradient() != parameter.requiresGradient()) {
          copy.setRequiresGradient(parameter.requiresGradient());
        }
      }
    }
  }

  @Override
  public void close() {
    writeField(store, ParameterStore.class, "parameterServer", usual);
  }

  private final class OnFirstDevice implements ParameterServer {
    ParameterServer usual() {
      return usual;
    }

    @Override
    public void init(String id, NDArray[] value) {
      usual.init(id, value);
    }

    @Override
    public void update(String id, NDArray[] copies) {
      gather(List.of(copies), Gradients::of);
      usual.update(id, new NDArray[] {copies[0]});
      broadcast(List.of(copies));
    }

    @Override
    public void update(String id, NDArray[] gradients, NDArray[] copies) {
      update(id, copies);
    }

    @Override
    public void close() {
      usual.close();
    }
  }
}
