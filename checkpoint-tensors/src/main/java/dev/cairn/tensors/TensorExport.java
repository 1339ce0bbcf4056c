package dev.cairn.tensors;

import static java.util.Objects.requireNonNull;

import dev.cairn.Checkpoint;
import dev.cairn.ProgressListener;
import dev.cairn.Ranks;
import dev.cairn.tensors.internal.Batches;
import dev.cairn.tensors.internal.Buffers;
import dev.cairn.tensors.internal.FileNames;
import dev.cairn.tensors.internal.FloatFormat;
import dev.cairn.tensors.internal.Models;
import dev.cairn.tensors.internal.Parallel;
import dev.cairn.tensors.internal.Progress;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.WritableByteChannel;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/**
 * Writes a checkpoint's model as whole tensors in Hugging Face's layout, verified and streamed.
 *
 * <pre>{@code
 * TensorExport.of(checkpoint).dtype("BF16").writeTo(Path.of("model"));
 * }</pre>
 */
public final class TensorExport {
  private static final int BATCH_BYTES = 32 << 20;

  private final Checkpoint checkpoint;
  private String family = FileNames.MODEL;
  private @Nullable Predicate<String> only;
  private @Nullable String dtype;
  private long maxShardBytes = 5_000_000_000L;
  private boolean withOptimizer;
  private ProgressListener listener = (id, done, total) -> {};

  private TensorExport(Checkpoint checkpoint) {
    this.checkpoint = checkpoint;
  }

  /** Starts to set up an export. */
  public static TensorExport of(Checkpoint checkpoint) {
    return new TensorExport(requireNonNull(checkpoint));
  }

  /**
   * Exports this family as the model, such as {@code critic.model}. The default is {@code model}.
   */
  public TensorExport family(String family) {
    this.family = requireNonNull(family);
    return this;
  }

  /** Exports only the tensors whose names match. */
  public TensorExport only(Predicate<String> names) {
    this.only = requireNonNull(names);
    return this;
  }

  /**
   * Converts the tensors of these four types to one of them. Any other keeps its type.
   *
   * @throws IllegalArgumentException unless it is {@code F64}, {@code F32}, {@code F16} or {@code
   *     BF16}
   */
  public TensorExport dtype(String dtype) {
    if (FloatFormat.of(dtype).isEmpty()) {
      throw new IllegalArgumentException(
          "Tensors can be converted to F64, F32, F16 or BF16, but not to " + dtype);
    }
    this.dtype = dtype;
    return this;
  }

  /** Sets the size beyond which tensors go into a further file. The default is 5 GB. */
  public TensorExport maxShardBytes(long bytes) {
    this.maxShardBytes = bytes;
    return this;
  }

  /**
   * Also exports the optimizer's state: the model's family {@code optimizer}, and those tensors of
   * the model's own family whose names start with {@code optimizer.} or {@code optim.}.
   */
  public TensorExport withOptimizer(boolean with) {
    this.withOptimizer = with;
    return this;
  }

  /** Sets who hears how many bytes have been written. */
  public TensorExport progress(ProgressListener listener) {
    this.listener = requireNonNull(listener);
    return this;
  }

  /**
   * Writes the files, as {@link ShardLayout#writeTo(Path, ShardLayout.Content)} does. A failure
   * leaves none of them.
   *
   * @throws NoSuchFileException if the checkpoint has no such family
   * @throws FileAlreadyExistsException if the directory has a model already
   * @throws IllegalArgumentException if no tensor is selected, or the optimizer is asked for and
   *     not stored
   * @throws IOException as {@link Tensors#read(List)} does
   */
  public void writeTo(Path directory) throws IOException {
    Map<String, Tensors> sources =
        new LinkedHashMap<>(Map.of(FileNames.MODEL, Tensors.of(checkpoint, family)));
    if (withOptimizer
        && Tensors.families(checkpoint).contains(Models.optimizerOf(family))
        && !family.equals(Models.optimizerOf(family))) {
      sources.put(
          Models.optimizerOf(FileNames.MODEL), Tensors.of(checkpoint, Models.optimizerOf(family)));
    } else if (withOptimizer
        && Tensors.of(checkpoint, family).list().stream()
            .map(TensorInfo::name)
            .noneMatch(Models::isOptimizerState)) {
      throw new IllegalArgumentException(
          "There is no optimizer state in the safetensors files of " + checkpoint);
    }
    ShardLayout layout = new ShardLayout(Ranks.single(), maxShardBytes);
    for (Map.Entry<String, Tensors> source : sources.entrySet()) {
      source.getValue().family.requireComplete();
      List<TensorInfo> tensors =
          source.getValue().list().stream().filter(this::isWanted).map(this::converted).toList();
      if (!tensors.isEmpty()) {
        layout.add(
            source.getKey(),
            tensors,
            source.getValue().metadata(),
            tensor -> true,
            tensor -> false);
      }
    }
    if (layout.ownShards().isEmpty()) {
      throw new IllegalArgumentException(
          "No tensor of %s in %s is selected. Optimizer state is only if it is asked for"
              .formatted(family, checkpoint));
    }
    Progress progress =
        new Progress(
            listener,
            checkpoint.metadata().storageId(),
            layout.ownShards().stream().mapToLong(ShardLayout.Shard::dataBytes).sum());
    Buffers buffers = new Buffers(2, BATCH_BYTES);
    layout.writeTo(
        directory,
        (shard, out) ->
            stream(requireNonNull(sources.get(shard.family())), shard, out, buffers, progress));
  }

  private boolean isWanted(TensorInfo tensor) {
    return (withOptimizer || !Models.isOptimizerState(tensor.name()))
        && (only == null || only.test(tensor.name()));
  }

  private TensorInfo converted(TensorInfo tensor) {
    return dtype == null || FloatFormat.of(tensor.dtype()).isEmpty()
        ? tensor
        : new TensorInfo(tensor.name(), dtype, tensor.shape());
  }

  /** Reads each batch while the one before it is written. */
  private static void stream(
      Tensors source,
      ShardLayout.Shard shard,
      WritableByteChannel out,
      Buffers buffers,
      Progress progress)
      throws IOException {
    List<List<Batches.Chunk>> batches =
        new ArrayList<>(Batches.of(shard.tensors(), BATCH_BYTES, Batches::ownBytes));
    batches.add(List.of());
    ByteBuffer ready = ByteBuffer.allocate(0);
    for (int i = 0; i < batches.size(); i++) {
      List<Batches.Chunk> batch = batches.get(i);
      ByteBuffer next = buffers.get(i % 2, Batches.bytesOf(batch));
      ByteBuffer previous = ready;
      Parallel.both(
          () -> progress.add(out.write(previous)), () -> Batches.read(source.family, batch, next));
      ready = next;
    }
  }
}
