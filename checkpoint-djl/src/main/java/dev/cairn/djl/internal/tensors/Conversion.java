package dev.cairn.djl.internal.tensors;

import dev.cairn.spi.SafetensorsHeader;
import java.util.Optional;

/** Which changes of a floating-point type are allowed when a tensor is loaded. */
public enum Conversion {
  NONE,
  WIDENING,
  ANY;

  /** Says what stands in the way of loading a stored tensor into this one, if anything does. */
  Optional<String> difference(NamedTensor target, SafetensorsHeader.Tensor stored) {
    SafetensorsHeader.Tensor own = target.entryAt(0);
    Optional<FloatFormat> from = FloatFormat.of(stored.dtype());
    Optional<FloatFormat> to = FloatFormat.of(own.dtype());
    if (this == NONE || from.isEmpty() || to.isEmpty() || !own.shape().equals(stored.shape())) {
      return target.differenceFrom(stored);
    }
    return this == ANY || to.get().holdsEveryValueOf(from.get())
        ? Optional.empty()
        : target.differenceFrom(stored).map(text -> text + ". To round it, call narrowing()");
  }
}
