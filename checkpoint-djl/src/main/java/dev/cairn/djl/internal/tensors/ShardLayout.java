package dev.cairn.djl.internal.tensors;

import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;

/**
 * Divides tensors into files, by the Hugging Face convention, and shares those among the ranks that
 * write. Every rank computes the same layout.
 */
public final class ShardLayout<T extends NamedTensor> {
  private record Part<T>(int writer, List<T> tensors) {}

  private final int rank;
  private final long maxShardBytes;
  private final long[] bytesByWriter;
  private final List<Shard<T>> ownShards = new ArrayList<>();
  private final Map<String, byte[]> indexes = new TreeMap<>();

  public ShardLayout(int rank, int writers, long maxShardBytes) {
    this.rank = rank;
    this.bytesByWriter = new long[writers];
    this.maxShardBytes = maxShardBytes;
  }

  /** Adds a family: tensors whose files share a name, such as {@code model}, and one index. */
  public void add(String family, List<T> tensors) {
    List<Part<T>> parts = divide(tensors);
    Map<String, String> fileByTensor = new LinkedHashMap<>();
    for (int i = 0; i < parts.size(); i++) {
      Part<T> part = parts.get(i);
      String number = String.format(Locale.ROOT, "-%05d-of-%05d", i + 1, parts.size());
      String file = family + (parts.size() > 1 ? number : "") + Shard.EXTENSION;
      part.tensors().forEach(tensor -> fileByTensor.put(tensor.name(), file));
      if (part.writer() == rank) {
        ownShards.add(Shard.of(file, part.tensors()));
      }
    }
    if (parts.size() > 1) {
      long bytes = tensors.stream().mapToLong(NamedTensor::bytes).sum();
      indexes.put(family + ShardIndex.SUFFIX, ShardIndex.encode(fileByTensor, bytes));
    }
  }

  /** A family with no tensors still has one file, which the chief writes. */
  private List<Part<T>> divide(List<T> tensors) {
    Map<String, Integer> writers = chooseWriters(tensors);
    List<Part<T>> parts = new ArrayList<>();
    for (int writer = 0; writer < bytesByWriter.length; writer++) {
      long room = -1;
      for (T tensor : tensors) {
        if (Objects.equals(writers.get(tensor.name()), writer)) {
          if (tensor.bytes() > room) {
            parts.add(new Part<>(writer, new ArrayList<>()));
            room = maxShardBytes;
          }
          parts.get(parts.size() - 1).tensors().add(tensor);
          room -= tensor.bytes();
        }
      }
    }
    return parts.isEmpty() ? List.of(new Part<>(0, tensors)) : parts;
  }

  /** Gives each tensor, the largest first, to the rank that has the least so far. */
  private Map<String, Integer> chooseWriters(List<T> tensors) {
    Map<String, Integer> writers = new HashMap<>();
    for (T tensor : tensors.stream().sorted(Comparator.comparingLong(t -> -t.bytes())).toList()) {
      int writer = 0;
      for (int other = 1; tensor.replicated() && other < bytesByWriter.length; other++) {
        writer = bytesByWriter[other] < bytesByWriter[writer] ? other : writer;
      }
      bytesByWriter[writer] += tensor.bytes();
      writers.put(tensor.name(), writer);
    }
    return writers;
  }

  /** Returns the files that this rank writes. */
  public List<Shard<T>> ownShards() {
    return ownShards;
  }

  /** Returns the index of each family that has several files, by its file name. */
  public Map<String, byte[]> indexes() {
    return indexes;
  }
}
