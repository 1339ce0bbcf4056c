package dev.cairn.tensors;

import static java.util.Objects.requireNonNull;

import dev.cairn.Checkpoint;
import dev.cairn.CheckpointExistsException;
import dev.cairn.ProgressListener;
import dev.cairn.Ranks;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.StoreScope;
import dev.cairn.internal.shared.TensorFamilies;
import dev.cairn.tensors.internal.Batches;
import dev.cairn.tensors.internal.Buffers;
import dev.cairn.tensors.internal.FileNames;
import dev.cairn.tensors.internal.FloatFormat;
import dev.cairn.tensors.internal.LoaderFiles;
import dev.cairn.tensors.internal.Models;
import dev.cairn.tensors.internal.Progress;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.WritableByteChannel;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.function.Function;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Stores the mean of several checkpoints' models, verified and streamed.
 *
 * <pre>{@code
 * CheckpointAverage.store(storage, "soup", List.of(first, second, third), (id, done, total) -> {});
 * }</pre>
 */
public final class CheckpointAverage {
  private static final Logger log = LoggerFactory.getLogger(CheckpointAverage.class);
  private static final int BATCH_BYTES = 32 << 20;
  private static final long MAX_SHARD_BYTES = 5_000_000_000L;

  private final List<Checkpoint> sources;
  private final Checkpoint last;
  private final boolean allowsDifferences;
  private final Map<String, List<Tensors>> families = new TreeMap<>();
  private final Buffers buffers = new Buffers(2, BATCH_BYTES);
  private double[] sums = new double[0];

  private CheckpointAverage(List<Checkpoint> sources, boolean allowsDifferences) {
    this.allowsDifferences = allowsDifferences;
    this.sources = List.copyOf(sources);
    this.last = sources.get(sources.size() - 1);
  }

  /**
   * Averages the family {@code model}, and any named like {@code critic.model}. Floating-point
   * tensors are summed in double, and stored in the type that the last source has. Any other must
   * be the same in all, except a count of batches or of averaged models, which is the last
   * source's. So are the configurations, tokenizers and code, at any depth. Optimizer state is left
   * out.
   *
   * <p>The result is {@linkplain StorageMetadata#partial partial}, and its label {@code
   * cairn.average_of} has the sources' ids, with a slash between them.
   *
   * @param sources at least two, from any stores
   * @return what was committed
   * @throws IllegalArgumentException if the id has the form of a run's, or there are too few
   *     sources
   * @throws CheckpointExistsException if the id is taken
   * @throws IOException naming the tensor, if the sources differ in their tensors' names or shapes,
   *     in integers, in a configuration or a tokenizer, or are LoRA adapters that began apart; if a
   *     mean is NaN or too large for its type; or as {@link Tensors#read(List)} does. Nothing was
   *     committed.
   */
  public static StorageMetadata store(
      StorageManager storage, String storageId, List<Checkpoint> sources, ProgressListener listener)
      throws IOException {
    return of(storageId, sources, false).commit(storage, storageId, listener);
  }

  /**
   * Does as {@link #store} does, but only warns of configurations, tokenizers and adapters that
   * differ.
   */
  public static StorageMetadata storeDespiteDifferences(
      StorageManager storage, String storageId, List<Checkpoint> sources, ProgressListener listener)
      throws IOException {
    return of(storageId, sources, true).commit(storage, storageId, listener);
  }

  private static CheckpointAverage of(
      String storageId, List<Checkpoint> sources, boolean allowsDifferences) {
    if (sources.size() < 2) {
      throw new IllegalArgumentException("An average needs at least two checkpoints");
    } else if (StorageMetadata.builder(storageId).build().run().isPresent()) {
      throw new IllegalArgumentException(
          storageId + " is the id of a run's checkpoint, which a resume could pick");
    }

    return new CheckpointAverage(sources, allowsDifferences);
  }

  private StorageMetadata commit(StorageManager storage, String id, ProgressListener listener)
      throws IOException {
    ShardLayout layout = layOut();
    checkKinship();
    nameWhatIsLeftOut();
    Progress progress =
        new Progress(
            listener,
            id,
            layout.ownShards().stream().mapToLong(ShardLayout.Shard::dataBytes).sum());
    try (StoreScope scope = storage.storePath(id)) {
      scope.markAverageOf(sources).format("safetensors");
      last.metadata().framework().ifPresent(scope::framework);
      layout.writeTo(
          scope,
          (shard, out) -> {
            for (List<Batches.Chunk> batch :
                Batches.of(shard.tensors(), BATCH_BYTES, tensor -> Double.BYTES)) {
              progress.add(out.write(mean(requireNonNull(families.get(shard.family())), batch)));
            }
          });
      for (String name : LoaderFiles.all(last)) {
        try (WritableByteChannel out =
            scope.newChannel(name, requireNonNull(last.metadata().resources().get(name)))) {
          LoaderFiles.copy(last, name, out);
        }
      }
      return scope.commit();
    }
  }

  private void checkKinship() throws IOException {
    List<String> differences = new ArrayList<>(Kinship.differentFiles(sources));
    for (List<Tensors> family : families.values()) {
      differences.addAll(Kinship.distantAdapters(family));
    }
    String said = String.join(". ", differences.subList(0, Math.min(5, differences.size())));
    if (allowsDifferences && !differences.isEmpty()) {
      log.warn("The sources differ, and the last one's files are taken. {}", said);
    } else if (!differences.isEmpty()) {
      throw new IOException(
          "The sources are not of one model. %s. To go on all the same, give --allow-differences, or call storeDespiteDifferences"
              .formatted(said));
    }
  }

  private void nameWhatIsLeftOut() {
    Set<String> taken = new HashSet<>(LoaderFiles.all(last));
    List<String> left =
        last.metadata().resources().keySet().stream()
            .filter(name -> !name.endsWith("/") && !taken.contains(name))
            .map(name -> TensorFamilies.byName(name).orElse(name))
            .filter(name -> !families.containsKey(name) && !name.endsWith("optimizer"))
            .distinct()
            .toList();
    if (!left.isEmpty()) {
      log.warn(
          "The average leaves out {}{}, which are no models by their names",
          left.subList(0, Math.min(20, left.size())),
          left.size() > 20 ? " and more" : "");
    }
  }

  private ShardLayout layOut() throws IOException {
    Set<String> names = new TreeSet<>();
    for (Checkpoint source : sources) {
      Tensors.families(source).stream().filter(Models::isModel).forEach(names::add);
    }
    ShardLayout layout =
        new ShardLayout(
            Ranks.single(),
            names.stream().anyMatch(Models::isAdapter) ? Long.MAX_VALUE : MAX_SHARD_BYTES);
    for (String family : names.isEmpty() ? Set.of(FileNames.MODEL) : names) {
      List<Tensors> all = new ArrayList<>();
      for (Checkpoint source : sources) {
        all.add(Tensors.model(source, family, null));
      }
      Tensors newest = all.get(all.size() - 1);
      for (Tensors other : all) {

        checkAlike(other, newest);
      }
      families.put(family, all);
      layout.add(
          family,
          List.copyOf(weights(newest).values()),
          newest.metadata(),
          tensor -> true,
          tensor -> false);
    }
    if (layout.ownShards().stream()
        .flatMap(shard -> shard.tensors().stream())
        .noneMatch(CheckpointAverage::isFloat)) {
      throw new IOException(
          last + " has no tensor of F64, F32, F16 or BF16, and integers cannot be averaged");
    }
    return layout;
  }

  static boolean isFloat(TensorInfo tensor) {
    return FloatFormat.of(tensor.dtype()).isPresent();
  }

  private static Map<String, TensorInfo> weights(Tensors source) throws IOException {
    Map<String, TensorInfo> weights = new LinkedHashMap<>();
    source.list().stream()
        .filter(tensor -> !Models.isOptimizerState(tensor.name()))
        .forEach(tensor -> weights.put(tensor.name(), tensor));
    return weights;
  }

  private static void checkAlike(Tensors one, Tensors other) throws IOException {
    Map<String, TensorInfo> ones = weights(one);
    Map<String, TensorInfo> others = weights(other);
    Function<@Nullable TensorInfo, String> describe =
        tensor -> tensor == null ? "absent" : tensor.dtype() + " " + tensor.shape();
    for (String name : Stream.concat(ones.keySet().stream(), others.keySet().stream()).toList()) {
      TensorInfo first = ones.get(name);
      TensorInfo second = others.get(name);
      if (first == null
          || second == null
          || !(first.equals(second)
              || (first.shape().equals(second.shape()) && isFloat(first) && isFloat(second)))) {
        throw new IOException(
            "%s cannot be averaged: it is %s in %s, but %s in %s"
                .formatted(name, describe.apply(first), one, describe.apply(second), other));
      }
    }
  }

  /** Reads the last source first, whose bytes then stand for every tensor that is not averaged. */
  private ByteBuffer mean(List<Tensors> all, List<Batches.Chunk> batch) throws IOException {
    Tensors newest = all.get(all.size() - 1);
    ByteBuffer result = buffers.get(0, Batches.bytesOf(batch));
    List<TensorPart> kept = Batches.read(newest.family, batch, result);
    int elements = batch.stream().mapToInt(chunk -> (int) chunk.region().elements()).sum();
    sums =
        sums.length < elements
            ? new double[elements <= 1 << 16 ? elements : BATCH_BYTES / Double.BYTES]
            : sums;
    // Negative zero changes no sum, where zero would turn a negative zero positive.
    Arrays.fill(sums, 0, elements, -0.0);
    for (Tensors source : all.subList(0, all.size() - 1)) {
      List<Batches.Chunk> theirs = new ArrayList<>();
      for (Batches.Chunk chunk : batch) {
        theirs.add(
            new Batches.Chunk(
                Batches.addressable(source.get(chunk.tensor().name())), chunk.region()));
      }
      List<TensorPart> parts =
          Batches.read(source.family, theirs, buffers.get(1, Batches.bytesOf(theirs)));
      checkOthersEqual(parts, kept, source, newest);
      add(parts, source);
    }
    add(kept, newest);
    forEachFloat(
        kept,
        (tensor, format, bytes, first, count) -> {
          for (int i = 0; i < count; i++) {
            format.put(bytes, i * format.bytes, sums[first + i] / all.size(), tensor);
          }
        });
    return result;
  }

  private void add(List<TensorPart> parts, Tensors source) throws IOException {
    forEachFloat(
        parts,
        (tensor, format, bytes, first, count) -> {
          for (int i = 0; i < count; i++) {
            double value = format.get(bytes, i * format.bytes);
            double sum = sums[first + i] + value;
            // An infinity, as in a mask, may stay one.
            if (!Double.isFinite(sum) && sum != value && sum != sums[first + i]) {
              throw new IOException(
                  "%s cannot be averaged: it has %s in %s, which makes the sum %s. Leave that checkpoint out"
                      .formatted(tensor, value, source, sum));
            }
            sums[first + i] = sum;
          }
        });
  }

  private interface FloatTask {
    /** Takes a part's bytes, and the place of its elements among those of the batch. */
    void run(String tensor, FloatFormat format, ByteBuffer bytes, int first, int count)
        throws IOException;
  }

  private static void forEachFloat(List<TensorPart> parts, FloatTask task) throws IOException {
    int first = 0;
    for (TensorPart part : parts) {
      int count = (int) part.region().elements();
      if (isFloat(part.tensor())) {
        task.run(
            part.tensor().name(),
            FloatFormat.valueOf(part.tensor().dtype()),
            part.buffer(),
            first,
            count);
      }
      first += count;
    }
  }

  private static void checkOthersEqual(
      List<TensorPart> parts, List<TensorPart> kept, Tensors source, Tensors newest)
      throws IOException {
    for (int i = 0; i < parts.size(); i++) {
      String name = parts.get(i).tensor().name();
      if (!isFloat(parts.get(i).tensor())
          && !name.endsWith("num_batches_tracked")
          && !name.endsWith("n_averaged")
          && !parts.get(i).buffer().equals(kept.get(i).buffer())) {
        throw new IOException(
            "%s differs between %s and %s, and is of %s. Integers cannot be averaged, nor any type but F64, F32, F16 and BF16"
                .formatted(name, source, newest, source.get(name).dtype()));
      }
    }
  }
}
