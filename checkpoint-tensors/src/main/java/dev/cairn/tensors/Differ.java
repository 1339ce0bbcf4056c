package dev.cairn.tensors;

import static java.util.Objects.requireNonNull;

import dev.cairn.Checkpoint;
import dev.cairn.ProgressListener;
import dev.cairn.StorageMetadata;
import dev.cairn.tensors.internal.Batches;
import dev.cairn.tensors.internal.Buffers;
import dev.cairn.tensors.internal.Progress;
import dev.cairn.tensors.internal.TensorComparison;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.SortedSet;
import java.util.TreeSet;
import java.util.function.Predicate;
import java.util.function.UnaryOperator;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Finds a {@link CheckpointDiff}. */
final class Differ {
  private static final Logger log = LoggerFactory.getLogger(Differ.class);
  private static final int BATCH_BYTES = 24 << 20;

  private final Checkpoint before;
  private final Checkpoint after;
  private final ProgressListener listener;
  private final Buffers buffers = new Buffers(2, BATCH_BYTES);

  /** One side of a family, which has no tensors if the checkpoint lacks it. */
  private record Side(@Nullable Tensors source, Map<String, TensorInfo> tensors) {}

  Differ(Checkpoint before, Checkpoint after, ProgressListener listener) {
    this.before = before;
    this.after = after;
    this.listener = listener;
  }

  CheckpointDiff run() throws IOException {
    Map<String, Long> oldFiles = before.metadata().resources();
    Map<String, Long> newFiles = after.metadata().resources();
    List<CheckpointDiff.Change<Long>> files = new ArrayList<>();
    Progress progress = progressOf(after.metadata().totalBytes());
    for (String name : union(oldFiles.keySet(), newFiles.keySet())) {
      Long size = oldFiles.get(name);
      if (size == null
          || !size.equals(newFiles.get(name))
          || !haveSameBytes(name, size, progress)) {
        files.add(new CheckpointDiff.Change<>(name, size, newFiles.get(name)));
      }
    }
    List<CheckpointDiff.TensorChange> tensors = new ArrayList<>();
    Set<String> oldFamilies = Tensors.families(before);
    Set<String> newFamilies = Tensors.families(after);
    for (String family : union(oldFamilies, newFamilies)) {
      compare(family, open(before, family, oldFamilies), open(after, family, newFamilies), tensors);
    }
    return new CheckpointDiff(metadataChanges(), List.copyOf(files), List.copyOf(tensors));
  }

  private Progress progressOf(long total) {
    return new Progress(listener, after.metadata().storageId(), total);
  }

  private static SortedSet<String> union(Set<String> one, Set<String> other) {
    SortedSet<String> all = new TreeSet<>(one);
    all.addAll(other);
    return all;
  }

  private List<CheckpointDiff.Change<String>> metadataChanges() {
    Map<String, String> old = fields(before.metadata());
    Map<String, String> now = fields(after.metadata());
    return union(old.keySet(), now.keySet()).stream()
        .filter(name -> !Objects.equals(old.get(name), now.get(name)))
        .map(name -> new CheckpointDiff.Change<>(name, old.get(name), now.get(name)))
        .toList();
  }

  private static Map<String, String> fields(StorageMetadata metadata) {
    Map<String, String> fields = new HashMap<>();
    metadata.step().ifPresent(step -> fields.put("step", Long.toString(step)));
    metadata.framework().ifPresent(framework -> fields.put("framework", framework));
    metadata.format().ifPresent(format -> fields.put("format", format));
    metadata.labels().forEach((key, value) -> fields.put("label." + key, value));
    metadata.metrics().forEach((name, value) -> fields.put("metric." + name, value.toString()));
    // That says where a rollback came from, as its id does.
    fields.remove("label.cairn.copy_of");
    return fields;
  }

  /** Starts with one block, in which most files that differ already do. */
  private boolean haveSameBytes(String name, long size, Progress progress) throws IOException {
    for (long at = 0; at < size; ) {
      int length = (int) Math.min(size - at, at == 0 ? 4 << 20 : BATCH_BYTES);
      ByteBuffer old = buffers.get(0, length);
      ByteBuffer now = buffers.get(1, length);
      before.read(name, at, List.of(old));
      after.read(name, at, List.of(now));
      if (!old.equals(now)) {
        progress.add(size - at);
        return false;
      }
      progress.add(length);
      at += length;
    }
    return true;
  }

  private static Side open(Checkpoint checkpoint, String family, Set<String> present)
      throws IOException {
    Map<String, TensorInfo> tensors = new LinkedHashMap<>();
    try {
      Tensors source = present.contains(family) ? Tensors.of(checkpoint, family) : null;
      for (TensorInfo tensor : source == null ? List.<TensorInfo>of() : source.list()) {
        tensors.put(tensor.name(), tensor);
      }
      return new Side(source, tensors);
    } catch (MalformedTensorsException e) {
      log.warn("{}. Its files are compared only as bytes", e.getMessage());
      return new Side(null, Map.of());
    }
  }

  private static boolean areComparable(@Nullable TensorInfo old, @Nullable TensorInfo now) {
    return old != null
        && now != null
        && (old.equals(now)
            || (old.shape().equals(now.shape())
                && TensorComparison.isNumeric(old.dtype())
                && TensorComparison.isNumeric(now.dtype())));
  }

  private void compare(String family, Side old, Side now, List<CheckpointDiff.TensorChange> changes)
      throws IOException {
    Predicate<String> paired =
        name -> areComparable(old.tensors().get(name), now.tensors().get(name));
    Map<String, TensorComparison> pairs = read(old, now, paired);
    // A tensor that has no counterpart is read against itself, for its NaN.
    Map<String, TensorComparison> onlyOld = read(old, old, paired.negate());
    Map<String, TensorComparison> onlyNew = read(now, now, paired.negate());
    for (String name : union(old.tensors().keySet(), now.tensors().keySet())) {
      TensorInfo first = old.tensors().get(name);
      TensorInfo second = now.tensors().get(name);
      TensorComparison pair = pairs.get(name);
      boolean equal = pair != null && !pair.bytesDiffer() && Objects.equals(first, second);
      boolean measured =
          pair != null && (equal || TensorComparison.isNumeric(requireNonNull(first).dtype()));
      long nanBefore =
          (pair != null ? pair : onlyOld.getOrDefault(name, new TensorComparison())).nanBefore();
      long nanAfter =
          (pair != null ? pair : onlyNew.getOrDefault(name, new TensorComparison())).nanAfter();
      if (!equal || nanBefore + nanAfter > 0) {
        changes.add(
            new CheckpointDiff.TensorChange(
                family,
                name,
                first,
                second,
                equal,
                pair != null && measured ? pair.largest() : Double.NaN,
                pair != null && measured ? pair.relative() : Double.NaN,
                nanBefore,
                nanAfter));
      }
    }
  }

  private Map<String, TensorComparison> read(Side old, Side now, Predicate<String> wanted)
      throws IOException {
    Map<String, TensorComparison> results = new HashMap<>();
    List<TensorInfo> tensors =
        old.tensors().values().stream().filter(tensor -> wanted.test(tensor.name())).toList();
    tensors.forEach(tensor -> results.put(tensor.name(), new TensorComparison()));
    Progress progress = progressOf(tensors.stream().mapToLong(TensorInfo::bytes).sum());
    UnaryOperator<TensorInfo> counterpart =
        tensor -> Batches.addressable(requireNonNull(now.tensors().get(tensor.name())));
    for (List<Batches.Chunk> batch :
        Batches.of(
            tensors,
            BATCH_BYTES,
            tensor ->
                Math.max(Batches.ownBytes(tensor), Batches.ownBytes(counterpart.apply(tensor))))) {
      List<Batches.Chunk> theirs =
          batch.stream()
              .map(chunk -> new Batches.Chunk(counterpart.apply(chunk.tensor()), chunk.region()))
              .toList();
      List<TensorPart> oldParts =
          Batches.read(
              requireNonNull(old.source()).family, batch, buffers.get(0, Batches.bytesOf(batch)));
      List<TensorPart> newParts =
          Objects.equals(old.source(), now.source())
              ? oldParts
              : Batches.read(
                  requireNonNull(now.source()).family,
                  theirs,
                  buffers.get(1, Batches.bytesOf(theirs)));
      for (int i = 0; i < oldParts.size(); i++) {
        requireNonNull(results.get(oldParts.get(i).tensor().name()))
            .add(oldParts.get(i), newParts.get(i));
      }
      progress.add(Batches.bytesOf(batch));
    }
    return results;
  }
}
