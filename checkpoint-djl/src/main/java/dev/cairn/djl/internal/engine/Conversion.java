package dev.cairn.djl.internal.engine;

import dev.cairn.tensors.TensorInfo;
import java.util.List;
import java.util.Optional;
import java.util.Set;

/** Which changes of a floating-point type are allowed when a tensor is loaded. */
public enum Conversion {
  NONE,
  WIDENING,
  ANY;

  private static final Set<String> FLOATS = Set.of("BF16", "F16", "F32", "F64");

  /** Says what stands in the way of loading a stored tensor into this one, if anything does. */
  Optional<String> difference(LiveTensor target, TensorInfo stored) {
    TensorInfo own = target.info();
    if (this == NONE
        || !FLOATS.containsAll(List.of(own.dtype(), stored.dtype()))
        || !own.shape().equals(stored.shape())) {
      return target.differenceFrom(stored);
    }
    return this == ANY || own.elementBits() > stored.elementBits()
        ? Optional.empty()
        : target.differenceFrom(stored).map(text -> text + ". To round it, call narrowing()");
  }
}
