package dev.cairn.djl.internal.state;

import static dev.cairn.djl.internal.engine.DjlReflection.readField;

import ai.djl.training.dataset.Dataset;
import ai.djl.training.dataset.RandomAccessDataset;
import java.util.List;
import java.util.LongSummaryStatistics;
import java.util.stream.LongStream;
import org.jspecify.annotations.Nullable;

/**
 * Which examples of a dataset one of its parts holds, in whatever order. The parts are those that
 * DJL's {@code randomSplit} and {@code subDataset} make, and their own parts.
 *
 * @param from the lowest index in the whole dataset
 * @param to one more than the highest
 * @param hash tells the indices from others, or is null if they are all from one to the other
 */
record Split(long from, long to, @Nullable String hash) {
  private static final String PACKAGE = "ai.djl.training.dataset.";

  /** Returns null for a dataset that is no such part, or is empty. */
  static @Nullable Split of(@Nullable Dataset dataset) {
    if (!(dataset instanceof RandomAccessDataset part) || !isPart(part) || part.size() == 0) {
      return null;
    }
    LongStream indices = LongStream.range(0, part.size());
    for (Object at = part; isPart(at); at = readField(at, at.getClass(), "dataset")) {
      indices = inParent(at, indices);
    }
    LongSummaryStatistics bounds = new LongSummaryStatistics();
    long[] sum = new long[1];
    indices.forEach(
        index -> {
          bounds.accept(index);
          sum[0] += scramble(index);
        });
    long from = bounds.getMin();
    long to = bounds.getMax() + 1;
    boolean range =
        to - from == part.size() && sum[0] == LongStream.range(from, to).map(Split::scramble).sum();
    return new Split(from, to, range ? null : Long.toHexString(sum[0]));
  }

  private static boolean isPart(Object dataset) {
    String type = dataset.getClass().getName();
    return type.startsWith(PACKAGE)
        && (type.endsWith("$SubDataset") || type.endsWith("$SubDatasetByIndices"));
  }

  private static LongStream inParent(Object part, LongStream own) {
    Class<?> type = part.getClass();
    if (type.getName().endsWith("ByIndices")) {
      List<Long> listed = readField(part, type, "subIndices");
      long[] indices = listed.stream().mapToLong(index -> index).toArray();
      return own.map(index -> indices[(int) index]);
    }
    int[] indices = readField(part, type, "indices");
    Integer first = readField(part, type, "from");
    return own.map(index -> indices[first + (int) index]);
  }

  /** The SplitMix64 finalizer. Stored runs depend on it. */
  private static long scramble(long index) {
    long hash = 0x9E3779B97F4A7C15L * (index + 1);
    hash = (hash ^ (hash >>> 30)) * 0xBF58476D1CE4E5B9L;
    hash = (hash ^ (hash >>> 27)) * 0x94D049BB133111EBL;
    return hash ^ (hash >>> 31);
  }

  /**
   * Returns whether this is the earlier split, or the same range with another end. A range that has
   * shrunk is another split if what it has given up is now held out.
   */
  boolean continues(Split earlier, @Nullable Split heldOut) {
    if (hash != null || earlier.hash != null) {
      return equals(earlier);
    }
    return from == earlier.from
        && (heldOut == null || heldOut.from < to || heldOut.from >= earlier.to);
  }
}
