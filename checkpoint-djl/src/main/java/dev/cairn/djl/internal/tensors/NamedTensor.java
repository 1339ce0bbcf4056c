package dev.cairn.djl.internal.tensors;

import dev.cairn.spi.SafetensorsHeader;
import java.util.Optional;

/** What laying out or matching a tensor needs to know of it, wherever its values are. */
public interface NamedTensor {
  String name();

  long bytes();

  int elementBytes();

  /** Returns whether every rank holds the same values, so that any of them may write it. */
  boolean replicated();

  /** Returns its entry in the header of a file that has its data at this offset. */
  SafetensorsHeader.Tensor entryAt(long offset);

  /** Says how a stored tensor differs from this one, if it does. */
  default Optional<String> differenceFrom(SafetensorsHeader.Tensor stored) {
    SafetensorsHeader.Tensor own = entryAt(0);
    if (own.dtype().equals(stored.dtype()) && own.shape().equals(stored.shape())) {
      return Optional.empty();
    }
    return Optional.of(
        "%s is %s %s here, but %s %s there"
            .formatted(name(), own.dtype(), own.shape(), stored.dtype(), stored.shape()));
  }
}
