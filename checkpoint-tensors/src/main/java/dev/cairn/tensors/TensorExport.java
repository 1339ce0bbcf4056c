package dev.cairn.tensors;

import static java.util.Objects.requireNonNull;

import dev.cairn.Checkpoint;
import dev.cairn.ProgressListener;
import dev.cairn.Ranks;
import dev.cairn.tensors.internal.Batches;
import dev.cairn.tensors.internal.Buffers;
import dev.cairn.tensors.internal.ConfigFile;
import dev.cairn.tensors.internal.FileNames;
import dev.cairn.tensors.internal.FloatFormat;
import dev.cairn.tensors.internal.LoaderFiles;
import dev.cairn.tensors.internal.Models;
import dev.cairn.tensors.internal.NewFiles;
import dev.cairn.tensors.internal.Parallel;
import dev.cairn.tensors.internal.Precision;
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
import java.util.Set;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Writes a checkpoint's model as whole tensors in Hugging Face's layout, verified and streamed.
 *
 * <pre>{@code
 * TensorExport.of(checkpoint).dtype("BF16").writeTo(Path.of("model"));
 * }</pre>
 */
public final class TensorExport {
  private static final Logger log = LoggerFactory.getLogger(TensorExport.class);
  private static final int BATCH_BYTES = 32 << 20;

  private final Checkpoint checkpoint;
  private @Nullable String family;
  private @Nullable String prefix;
  private @Nullable Predicate<String> only;
  private @Nullable FloatFormat dtype;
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
   * Exports this family as the model, such as {@code critic.model}. The default is {@code model},
   * or else the only model.
   */
  public TensorExport family(String family) {
    this.family = requireNonNull(family);
    return this;
  }

  /**
   * Exports the tensors whose names start with this, without it. By default, the model in a state
   * dict of PyTorch DCP's loses its key, such as {@code app.model.}. An empty prefix keeps all
   * names.
   */
  public TensorExport prefix(String prefix) {
    this.prefix = requireNonNull(prefix);
    return this;
  }

  /** Exports only the tensors whose stored names match. */
  public TensorExport only(Predicate<String> names) {
    this.only = requireNonNull(names);
    return this;
  }

  /**
   * Converts the tensors of these four types to one of them. Any other keeps its type, and so does
   * one that 16 bits would spoil, such as a router's bias or a quantization's scale.
   *
   * @throws IllegalArgumentException unless it is {@code F64}, {@code F32}, {@code F16} or {@code
   *     BF16}
   */
  public TensorExport dtype(String dtype) {
    if (FloatFormat.of(dtype).isEmpty()) {
      throw new IllegalArgumentException(
          "Tensors can be converted to F64, F32, F16 or BF16, but not to " + dtype);
    }
    this.dtype = FloatFormat.valueOf(dtype);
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
    Set<String> families = Tensors.families(checkpoint);
    String model = family != null ? family : onlyModelOf(families);
    String name = Models.isNamedForLoader(model) ? FileNames.baseOf(model) : FileNames.MODEL;
    Map<String, Tensors> sources =
        new LinkedHashMap<>(Map.of(name, Tensors.model(checkpoint, model, prefix)));
    String optimizer = Models.optimizerOf(model);
    if (withOptimizer && families.contains(optimizer) && !model.equals(optimizer)) {
      sources.put(Models.optimizerOf(FileNames.MODEL), Tensors.model(checkpoint, optimizer, ""));
    } else if (withOptimizer
        && requireNonNull(sources.get(name)).list().stream()
            .map(TensorInfo::name)
            .noneMatch(Models::isOptimizerState)) {
      throw new IllegalArgumentException(
          "There is no optimizer state in the safetensors files of " + checkpoint);
    }
    ShardLayout layout =
        new ShardLayout(Ranks.single(), Models.isAdapter(model) ? Long.MAX_VALUE : maxShardBytes);
    for (Map.Entry<String, Tensors> source : sources.entrySet()) {
      List<TensorInfo> tensors = select(source.getValue());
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
              .formatted(model, checkpoint));
    }
    Progress progress =
        new Progress(
            listener,
            checkpoint.metadata().storageId(),
            layout.ownShards().stream().mapToLong(ShardLayout.Shard::dataBytes).sum());
    Buffers buffers = new Buffers(2, BATCH_BYTES);
    layout.writeTo(
        directory,
        files -> addLoaderFiles(model, files),
        (shard, out) ->
            stream(requireNonNull(sources.get(shard.family())), shard, out, buffers, progress));
  }

  private static String onlyModelOf(Set<String> families) {
    List<String> models = families.stream().filter(Models::isModel).toList();
    return models.size() == 1 ? models.get(0) : FileNames.MODEL;
  }

  /** Returns the tensors to write, each in the type that it is to have. */
  private List<TensorInfo> select(Tensors source) throws IOException {
    List<TensorInfo> wanted = new ArrayList<>();
    for (TensorInfo tensor : source.list()) {
      if ((withOptimizer || !Models.isOptimizerState(tensor.name()))
          && (only == null || only.test(source.storedName(tensor.name())))) {
        wanted.add(tensor);
      }
    }
    FloatFormat type = dtype;
    if (type == null) {
      return wanted;
    }
    Precision precision =
        new Precision(
            source.list().stream()
                .filter(tensor -> !Models.isOptimizerState(tensor.name()))
                .toList());
    List<String> kept =
        wanted.stream()
            .filter(tensor -> precision.keeps(tensor, type))
            .map(TensorInfo::name)
            .toList();
    if (!kept.isEmpty()) {
      log.warn(
          "{} tensors need their precision and keep their type, among them {}",
          kept.size(),
          kept.subList(0, Math.min(5, kept.size())));
    }
    return wanted.stream()
        .map(
            tensor ->
                FloatFormat.of(tensor.dtype()).isEmpty() || precision.keeps(tensor, type)
                    ? tensor
                    : new TensorInfo(tensor.name(), type.name(), tensor.shape()))
        .toList();
  }

  private void addLoaderFiles(String model, NewFiles files) throws IOException {
    for (String stored : LoaderFiles.of(checkpoint, model)) {
      String name = FileNames.baseOf(stored);
      if (files.has(name)) {
        log.warn("The directory has a {} already, which stays", name);
      } else if (dtype != null && name.equals(LoaderFiles.CONFIG) && !Models.isAdapter(model)) {
        byte[] config = ConfigFile.withType(checkpoint, stored, dtype);
        files.write(name, config.length, out -> out.write(ByteBuffer.wrap(config)));
      } else {
        files.write(
            name,
            requireNonNull(checkpoint.metadata().resources().get(stored)),
            out -> LoaderFiles.copy(checkpoint, stored, out));
      }
    }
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
