package dev.cairn.djl.internal.engine;

import static java.util.Objects.requireNonNull;

import dev.cairn.Checkpoint;
import dev.cairn.tensors.Region;
import dev.cairn.tensors.TensorInfo;
import dev.cairn.tensors.TensorPart;
import dev.cairn.tensors.Tensors;
import java.io.IOException;
import java.nio.file.NoSuchFileException;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/** One family of stored tensors, to be matched with live ones and loaded into them. */
public final class StoredTensors {
  private static final int COMPARED_ELEMENTS = 2 << 20;

  private final @Nullable Tensors tensors;
  private final Map<String, TensorInfo> byName = new LinkedHashMap<>();

  public StoredTensors(@Nullable Tensors tensors) throws IOException {
    this.tensors = tensors;
    if (tensors != null) {
      tensors.list().forEach(tensor -> byName.put(tensor.name(), tensor));
    }
  }

  /** Opens a family, which has no tensors if it has no files. */
  public static StoredTensors open(Checkpoint checkpoint, String family) throws IOException {
    try {
      return new StoredTensors(Tensors.of(checkpoint, family));
    } catch (NoSuchFileException absent) {
      return new StoredTensors(null);
    }
  }

  public Set<String> names() {
    return byName.keySet();
  }

  public TensorInfo get(String name) {
    return requireNonNull(byName.get(name), name);
  }

  /** Lists what stands in the way of loading these tensors, each under its stored name. */
  public List<String> differences(List<LiveTensor> targets) {
    return differences(targets, name -> false, Conversion.NONE);
  }

  /** Lists the differences that remain if some tensors may be left out, or change their type. */
  public List<String> differences(
      List<LiveTensor> targets, Predicate<String> mayBeUnused, Conversion conversion) {
    List<String> differences = new ArrayList<>();
    Set<String> unused = new LinkedHashSet<>(names());
    for (LiveTensor target : targets) {
      unused.remove(target.name());
      if (byName.containsKey(target.name())) {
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

  public Set<String> filesOf(List<LiveTensor> targets) throws IOException {
    Set<String> files = new HashSet<>();
    for (LiveTensor target : targets) {
      files.addAll(requireNonNull(tensors).filesOf(target.name()));
    }
    return files;
  }

  /** Returns whether two stored tensors have the same type, shape and bytes. */
  public boolean areEqual(String name, String otherName) throws IOException {
    TensorInfo one = get(name);
    TensorInfo other = get(otherName);
    if (!one.dtype().equals(other.dtype()) || !one.shape().equals(other.shape())) {
      return false;
    }
    for (Region chunk : one.whole().chunks(COMPARED_ELEMENTS)) {
      List<TensorPart> both =
          List.of(TensorPart.allocate(one, chunk), TensorPart.allocate(other, chunk));
      read(both);
      if (!both.get(0).buffer().equals(both.get(1).buffer())) {
        return false;
      }
    }
    return true;
  }

  void read(List<TensorPart> parts) throws IOException {
    if (!parts.isEmpty()) {
      requireNonNull(tensors).read(parts);
    }
  }
}
