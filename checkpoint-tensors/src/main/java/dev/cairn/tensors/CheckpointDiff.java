package dev.cairn.tensors;

import dev.cairn.Checkpoint;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.ProgressListener;
import java.io.IOException;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * How one checkpoint differs from another, found by reading both, verified and streamed. Ids, times
 * and pins do not count.
 *
 * <pre>{@code
 * CheckpointDiff diff = CheckpointDiff.between(older, newer, (id, done, total) -> {});
 * diff.tensors().forEach(tensor -> System.out.println(tensor.name() + " " + tensor.relativeChange()));
 * }</pre>
 *
 * @param metadata the changes to {@code step}, {@code framework}, {@code format}, {@code
 *     label.<key>} and {@code metric.<name>}
 * @param files the files that were added, removed or changed, each with its sizes
 * @param tensors the tensors that were added, removed or changed, or that hold NaN
 */
public record CheckpointDiff(
    List<Change<String>> metadata, List<Change<Long>> files, List<TensorChange> tensors) {
  /**
   * One value or file that differs.
   *
   * @param <T> a text, or a size in bytes
   * @param name what differs
   * @param before its value or size in the first checkpoint, or null if that lacks it
   * @param after the same in the second
   */
  public record Change<T>(String name, @Nullable T before, @Nullable T after) {}

  /**
   * One tensor. The changes are over the elements that are NaN on neither side. They are NaN if
   * there is nothing to subtract: a side is missing, the shapes differ, or the type is not one of
   * the common ones.
   *
   * @param family the family of its files
   * @param name its name
   * @param before the tensor in the first checkpoint, or null if that lacks it
   * @param after the same in the second
   * @param equal whether both have the same type, shape and bits
   * @param largestChange the largest absolute difference of an element
   * @param relativeChange the Euclidean norm of the difference, over that of the first tensor
   * @param nanBefore how many of its elements are NaN in the first checkpoint
   * @param nanAfter the same in the second
   */
  public record TensorChange(
      String family,
      String name,
      @Nullable TensorInfo before,
      @Nullable TensorInfo after,
      boolean equal,
      double largestChange,
      double relativeChange,
      long nanBefore,
      long nanAfter) {}

  /**
   * Compares two checkpoints, which may be in different stores. A file that is not safetensors,
   * whatever its name, is compared only as bytes.
   *
   * @throws CorruptCheckpointException if what is read of either is damaged
   */
  public static CheckpointDiff between(
      Checkpoint before, Checkpoint after, ProgressListener listener) throws IOException {
    return new Differ(before, after, listener).run();
  }

  /** Returns whether the two have the same metadata and files. They may still hold NaN. */
  public boolean isEqual() {
    return metadata.isEmpty() && files.isEmpty();
  }
}
