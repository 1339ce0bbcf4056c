package dev.cairn.djl.internal.tensors;

import static java.util.Objects.requireNonNull;

import dev.cairn.spi.SafetensorsHeader;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.nio.file.Path;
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
public final class StoredTensors {
  private static final int COMPARED_BYTES = 8 << 20;

  /** Tensors that are neighbours in one file, so that one read can fill them all. */
  public record Span<T>(List<T> tensors, ByteSource source) {}

  private record Place(String file, long position, SafetensorsHeader.Tensor tensor) {
    boolean follows(Place other) {
      return file.equals(other.file) && position == other.position + other.tensor.size();
    }
  }

  private final TensorFiles files;
  private final Map<String, Place> places = new LinkedHashMap<>();

  private StoredTensors(TensorFiles files) {
    this.files = files;
  }

  public static boolean exists(TensorFiles files, String family) {
    return files.has(family + Shard.EXTENSION) || files.has(family + ShardIndex.SUFFIX);
  }

  /** Opens a family, which has no tensors if it has no files. */
  public static StoredTensors open(TensorFiles files, String family) throws IOException {
    String single = family + Shard.EXTENSION;
    String index = family + ShardIndex.SUFFIX;
    if (!files.has(index)) {
      return openFiles(files, files.has(single) ? Set.of(single) : Set.of());
    }
    Map<String, String> shards = ShardIndex.read(files, index);
    if (files.has(single) && !shards.containsValue(single)) {
      throw new IOException(
          "%s has both %s and %s, which names other files. One of them is left from an earlier save. Remove it, or give the path of the one to load"
              .formatted(files, single, index));
    }
    return openShards(files, index, shards);
  }

  private static StoredTensors openShards(
      TensorFiles files, String index, Map<String, String> shards) throws IOException {
    StoredTensors stored = openFiles(files, new TreeSet<>(shards.values()));
    for (Map.Entry<String, String> listed : shards.entrySet()) {
      Place place = stored.places.get(listed.getKey());
      if (place != null && !place.file().equals(listed.getValue())) {
        throw new IOException(
            "%s in %s puts %s in %s, but it is in %s. The index and the shards are from different saves"
                .formatted(index, files, listed.getKey(), listed.getValue(), place.file()));
      }
    }
    return stored;
  }

  /** Opens one safetensors file, or the shards that an index file names. */
  public static StoredTensors openFile(Path file) throws IOException {
    TensorFiles files = new TensorFiles.InDirectory(requireNonNull(file.getParent()));
    String name = file.getFileName().toString();
    return name.endsWith(".json")
        ? openShards(files, name, ShardIndex.read(files, name))
        : openFiles(files, Set.of(name));
  }

  private static StoredTensors openFiles(TensorFiles files, Set<String> names) throws IOException {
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

  public Set<String> names() {
    return places.keySet();
  }

  public SafetensorsHeader.Tensor get(String name) {
    return place(name).tensor();
  }

  private Place place(String name) {
    return requireNonNull(places.get(name), name);
  }

  /** Lists what stands in the way of loading these tensors, each under its stored name. */
  public List<String> differences(List<? extends NamedTensor> targets) {
    return differences(targets, name -> false, Conversion.NONE);
  }

  /** Lists the differences that remain if some tensors may be left out, or change their type. */
  public List<String> differences(
      List<? extends NamedTensor> targets, Predicate<String> mayBeUnused, Conversion conversion) {
    List<String> differences = new ArrayList<>();
    Set<String> unused = new LinkedHashSet<>(names());
    for (NamedTensor target : targets) {
      unused.remove(target.name());
      if (places.containsKey(target.name())) {
        conversion.difference(target, get(target.name())).ifPresent(differences::add);
      } else {
        differences.add(target.name() + " is in the model, but not stored");
      }
    }
    unused.stream()
        .filter(mayBeUnused.negate())
        .forEach(name -> differences.add(name + " is stored, but not in the model"));
    return differences;
  }

  /** Checks the files that hold these tensors against their checksums, where there are any. */
  public void verify(List<? extends NamedTensor> targets) throws IOException {
    files.verify(targets.stream().map(t -> place(t.name()).file()).collect(Collectors.toSet()));
  }

  /** Returns whether two stored tensors have the same type, shape and bytes. */
  public boolean areEqual(String name, String otherName) throws IOException {
    Place one = place(name);
    Place other = place(otherName);
    boolean equal =
        one.tensor().dtype().equals(other.tensor().dtype())
            && one.tensor().shape().equals(other.tensor().shape());
    for (long at = 0; equal && at < one.tensor().size(); at += COMPARED_BYTES) {
      equal = piece(one, at).equals(piece(other, at));
    }
    return equal;
  }

  private ByteBuffer piece(Place place, long at) throws IOException {
    ByteBuffer piece =
        ByteBuffer.allocate((int) Math.min(COMPARED_BYTES, place.tensor().size() - at));
    files.read(place.file(), place.position() + at, List.of(piece.duplicate()));
    return piece;
  }

  /**
   * Groups tensors by where they are stored, in the order of the files. The sources give each
   * tensor in its target's type.
   */
  public <T extends NamedTensor> List<Span<T>> spans(List<T> targets) {
    List<T> ordered = new ArrayList<>(targets);
    Comparator<Place> order = Comparator.comparing(Place::file).thenComparingLong(Place::position);
    ordered.sort(Comparator.comparing(target -> place(target.name()), order));
    List<Span<T>> spans = new ArrayList<>();
    Place previous = null;
    String previousTypes = "";
    for (T target : ordered) {
      Place place = place(target.name());
      String from = place.tensor().dtype();
      String to = target.entryAt(0).dtype();
      String types = from.equals(to) ? "" : from + " " + to;
      if (previous == null || !place.follows(previous) || !types.equals(previousTypes)) {
        ByteSource source =
            (offset, into) -> files.read(place.file(), place.position() + offset, into);
        spans.add(
            new Span<>(
                new ArrayList<>(),
                from.equals(to)
                    ? source
                    : FloatFormat.valueOf(to).from(FloatFormat.valueOf(from), source)));
      }
      spans.get(spans.size() - 1).tensors().add(target);
      previous = place;
      previousTypes = types;
    }
    return spans;
  }
}
