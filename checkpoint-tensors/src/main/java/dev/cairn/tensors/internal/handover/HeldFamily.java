package dev.cairn.tensors.internal.handover;

import dev.cairn.tensors.Region;
import dev.cairn.tensors.TensorInfo;
import java.util.List;

/** The tensors that a script holds of one family. */
public record HeldFamily(String name, Kind kind, List<Part> parts) {
  /** Who writes what. */
  public enum Kind {
    /**
     * All ranks list the same whole tensors. They share the writing of those that are replicated.
     */
    WHOLE,
    /** Each rank lists the parts that it writes. */
    SLICED,
    /** No other rank has this family. */
    OWN
  }

  /** What a tensor is to training. */
  public enum Role {
    /** A weight that must be finite. */
    TRAINED,
    /** A weight that seldom changes. */
    FROZEN,
    /** Any other tensor of a model. Masks hold infinities on purpose. */
    BUFFER,
    /** No part of a model. */
    OTHER
  }

  /**
   * A region of a tensor.
   *
   * @param replicated whether every rank holds the same values
   */
  public record Part(TensorInfo tensor, Region region, Role role, boolean replicated) {
    long bytes() {
      return region.elements() * tensor.elementBits() / Byte.SIZE;
    }
  }
}
