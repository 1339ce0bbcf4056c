package dev.cairn.djl;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import com.google.gson.JsonElement;
import com.google.gson.JsonParser;
import dev.cairn.spi.SafetensorsHeader;
import java.io.IOException;
import java.io.InputStream;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.function.Predicate;
import java.util.stream.Collectors;

/** One family of stored tensors, in one file or in shards, known by their headers alone. */
final class StoredTensors {
  private static final int MAX_INDEX_BYTES = 32 << 20;

  private record Place(String file, long position, SafetensorsHeader.Tensor tensor) {}

  private final TensorFiles files;
  private final Map<String, Place> places = new LinkedHashMap<>();

  private StoredTensors(TensorFiles files) {
    this.files = files;
  }

  static boolean exists(TensorFiles files, String family) {
    return files.has(family + Shards.EXTENSION) || files.has(family + Shards.INDEX);
  }

  /** Opens a family, which has no tensors if it has no files. */
  static StoredTensors open(TensorFiles files, String family) throws IOException {
    if (files.has(family + Shards.EXTENSION)) {
      return of(files, Set.of(family + Shards.EXTENSION));
    }
    return of(
        files, files.has(family + Shards.INDEX) ? shards(files, family + Shards.INDEX) : Set.of());
  }

  static StoredTensors of(TensorFiles files, Set<String> names) throws IOException {
    StoredTensors stored = new StoredTensors(files);
    for (String name : names) {
      SafetensorsHeader header;
      try (InputStream in = files.open(name)) {
        header = SafetensorsHeader.read(in, files.size(name), name + " in " + files);
      }
      for (SafetensorsHeader.Tensor tensor : header.tensors()) {
        Place place = new Place(name, header.dataStart() + tensor.offset(), tensor);
        if (stored.places.put(tensor.name(), place) != null) {
          throw new IOException(tensor.name() + " is in more than one shard in " + files);
        }
      }
    }
    return stored;
  }

  static Set<String> shards(TensorFiles files, String index) throws IOException {
    String where = index + " in " + files;
    if (files.size(index) > MAX_INDEX_BYTES) {
      throw new IOException(where + " is over the limit of " + MAX_INDEX_BYTES + " bytes");
    }
    Set<String> shards = new TreeSet<>();
    try (InputStream in = files.open(index)) {
      JsonElement map =
          JsonParser.parseString(new String(in.readAllBytes(), UTF_8))
              .getAsJsonObject()
              .get("weight_map");
      for (JsonElement shard :
          requireNonNull(map, "it has no weight_map").getAsJsonObject().asMap().values()) {
        shards.add(shard.getAsString());
      }
    } catch (RuntimeException e) {
      throw new IOException(where + " is not a safetensors index: " + e.getMessage(), e);
    }
    for (String shard : shards) {
      if (!shard.matches("[^/\\\\:\\p{Cntrl}]+") || !files.has(shard)) {
        throw new IOException(where + " names " + shard + ", which is not a file beside it");
      }
    }
    return shards;
  }

  Set<String> names() {
    return places.keySet();
  }

  SafetensorsHeader.Tensor get(String name) {
    return place(name).tensor();
  }

  private Place place(String name) {
    return requireNonNull(places.get(name), name);
  }

  /** Lists what stands in the way of loading these tensors, each under its stored name. */
  List<String> differences(List<Tensor> targets, Predicate<String> mayBeLeftOver) {
    List<String> differences = new ArrayList<>();
    Set<String> leftOver = new LinkedHashSet<>(names());
    for (Tensor target : targets) {
      leftOver.remove(target.name());
      if (places.containsKey(target.name())) {
        target.differenceFrom(get(target.name())).ifPresent(differences::add);
      } else {
        differences.add(target.name() + " is in the model, but not stored");
      }
    }
    leftOver.stream()
        .filter(mayBeLeftOver.negate())
        .forEach(name -> differences.add(name + " is stored, but not in the model"));
    return differences;
  }

  void verify(List<Tensor> targets) throws IOException {
    files.verify(
        targets.stream().map(target -> place(target.name()).file()).collect(Collectors.toSet()));
  }

  /** Overwrites tensors in place. Those that are neighbours in a file are read together. */
  void load(List<Tensor> targets, NDManager manager) throws IOException {
    List<Tensor> ordered =
        targets.stream()
            .sorted(
                Comparator.comparing((Tensor target) -> place(target.name()).file())
                    .thenComparingLong(target -> place(target.name()).position()))
            .toList();
    for (int next = 0; next < ordered.size(); ) {
      Place first = place(ordered.get(next).name());
      List<NDArray> neighbours = new ArrayList<>();
      for (long end = first.position(); next < ordered.size(); next++) {
        Place place = place(ordered.get(next).name());
        if (!place.file().equals(first.file()) || place.position() != end) {
          break;
        }
        neighbours.add(ordered.get(next).array());
        end += place.tensor().size();
      }
      TensorMemory.fill(
          neighbours,
          manager,
          (offset, buffers) -> files.read(first.file(), first.position() + offset, buffers));
    }
  }
}
