package dev.cairn.djl;

import com.google.gson.JsonObject;
import dev.cairn.spi.SafetensorsHeader;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;

/**
 * Lays tensors out as safetensors files, by the Hugging Face convention, and shares those among the
 * ranks that write. Every rank computes the same layout.
 */
final class Shards {
  static final String EXTENSION = ".safetensors";
  static final String INDEX = EXTENSION + ".index.json";

  /** One file, and the rank that writes it. */
  record Shard(String name, int rank, List<Tensor> tensors) {
    List<SafetensorsHeader.Tensor> entries() {
      List<SafetensorsHeader.Tensor> entries = new ArrayList<>();
      long offset = 0;
      for (Tensor tensor : tensors) {
        entries.add(tensor.at(offset));
        offset += tensor.bytes();
      }
      return entries;
    }

    long dataBytes() {
      return tensors.stream().mapToLong(Tensor::bytes).sum();
    }
  }

  private final long maxShardBytes;
  private final long[] loads;
  private final List<Shard> shards = new ArrayList<>();
  private final Map<String, byte[]> indexes = new TreeMap<>();

  Shards(int writers, long maxShardBytes) {
    this.loads = new long[writers];
    this.maxShardBytes = maxShardBytes;
  }

  /** Adds the files for one family of tensors, such as {@code model}. */
  void add(String family, List<Tensor> tensors) {
    Map<String, Integer> writers = share(tensors);
    List<Shard> cut = new ArrayList<>();
    for (int rank = 0; rank < loads.length; rank++) {
      long room = -1;
      for (Tensor tensor : tensors) {
        if (Objects.equals(writers.get(tensor.name()), rank)) {
          if (tensor.bytes() > room) {
            cut.add(new Shard("", rank, new ArrayList<>()));
            room = maxShardBytes;
          }
          cut.get(cut.size() - 1).tensors().add(tensor);
          room -= tensor.bytes();
        }
      }
    }
    if (cut.size() <= 1) {
      shards.add(
          new Shard(family + EXTENSION, cut.isEmpty() ? 0 : cut.get(0).rank(), aligned(tensors)));
      return;
    }
    JsonObject weightMap = new JsonObject();
    for (int i = 0; i < cut.size(); i++) {
      String name =
          String.format(Locale.ROOT, "%s-%05d-of-%05d%s", family, i + 1, cut.size(), EXTENSION);
      shards.add(new Shard(name, cut.get(i).rank(), aligned(cut.get(i).tensors())));
      cut.get(i).tensors().forEach(tensor -> weightMap.addProperty(tensor.name(), name));
    }
    JsonObject metadata = new JsonObject();
    metadata.addProperty("total_size", cut.stream().mapToLong(Shard::dataBytes).sum());
    JsonObject index = new JsonObject();
    index.add("metadata", metadata);
    index.add("weight_map", weightMap);
    indexes.put(family + INDEX, TrainingRecord.toBytes(index));
  }

  /** Gives each tensor, the largest first, to the rank that has the least so far. */
  private Map<String, Integer> share(List<Tensor> tensors) {
    Map<String, Integer> writers = new HashMap<>();
    for (Tensor tensor :
        tensors.stream()
            .sorted(Comparator.comparingLong((Tensor t) -> t.bytes()).reversed())
            .toList()) {
      int writer = 0;
      for (int rank = 1; tensor.replicated() && rank < loads.length; rank++) {
        writer = loads[rank] < loads[writer] ? rank : writer;
      }
      loads[writer] += tensor.bytes();
      writers.put(tensor.name(), writer);
    }
    return writers;
  }

  /** Wider types come first, so that readers which map the file find every tensor aligned. */
  private static List<Tensor> aligned(List<Tensor> tensors) {
    return tensors.stream()
        .sorted(Comparator.comparingInt(tensor -> -tensor.array().getDataType().getNumOfBytes()))
        .toList();
  }

  List<Shard> writtenBy(int rank) {
    return shards.stream().filter(shard -> shard.rank() == rank).toList();
  }

  Map<String, byte[]> indexes() {
    return indexes;
  }
}
