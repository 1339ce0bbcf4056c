package dev.cairn.djl.internal.engine;

import static dev.cairn.djl.internal.engine.DjlReflection.callPyTorch;
import static dev.cairn.djl.internal.engine.DjlReflection.isPyTorch;

import ai.djl.engine.Engine;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import java.util.Optional;

/**
 * The gradients that PyTorch adds up until a step. DJL's own accessor refuses a frozen parameter,
 * which may still hold one, and hands out a loose array of zeros where there is none.
 */
public final class Gradients {
  private Gradients() {}

  private static Engine engine(NDArray array) {
    return array.getManager().getEngine();
  }

  /** Returns the live gradient, which belongs to the scope, if the array has ever had one. */
  static Optional<NDArray> of(NDArray array, NDManager scope) {
    if (isPyTorch(engine(array))
        && callPyTorch(engine(array), "getGradient", array) instanceof NDArray gradient) {
      gradient.attach(scope);
      return Optional.of(gradient.isSparse() ? gradient.toDense() : gradient);
    }
    return Optional.empty();
  }

  /** Returns the live gradient, if it holds anything that the next step would use. */
  public static Optional<NDArray> pending(NDArray array, NDManager scope) {
    return of(array, scope).filter(gradient -> !TensorMemory.isZero(gradient, scope));
  }

  public static void drop(NDArray array) {
    if (isPyTorch(engine(array))) {
      callPyTorch(engine(array), "zeroGrad", array);
    }
  }

  /** Adds to an array's gradient. A backward pass is the only way to make PyTorch allocate one. */
  static void add(NDArray array, NDArray amount) {
    Engine engine = engine(array);
    Object trained = callPyTorch(engine, "requiresGrad", array);
    callPyTorch(engine, "attachGradient", array, true);
    try {
      callPyTorch(engine, "backward", array, amount, false, false);
    } finally {
      callPyTorch(engine, "attachGradient", array, trained);
    }
  }

  /** Returns the live gradient to be overwritten, and allocates it first if need be. */
  public static NDArray allocate(NDArray array, NDManager scope) {
    try (NDArray zeros = scope.zeros(array.getShape(), array.getDataType(), array.getDevice())) {
      add(array, zeros);
    }
    return of(array, scope).orElseThrow();
  }
}
