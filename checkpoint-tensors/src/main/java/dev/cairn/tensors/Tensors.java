package dev.cairn.tensors;

import static java.util.Objects.requireNonNull;

import dev.cairn.Checkpoint;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.tensors.internal.BatchRead;
import dev.cairn.tensors.internal.Family;
import dev.cairn.tensors.internal.FileNames;
import dev.cairn.tensors.internal.FloatFormat;
import dev.cairn.tensors.internal.StateDict;
import dev.cairn.tensors.internal.StoredTensor;
import dev.cairn.tensors.internal.TensorFiles;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.SortedSet;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/**
 * Named tensors in a checkpoint or a directory, whether they are in one file, in Hugging Face's
 * shards, or in the slices of PyTorch DCP or {@link Slices}. Any part of any tensor can be read, at
 * the cost of the blocks that it lies in.
 *
 * <pre>{@code
 * Optional<TensorPart> mine = run.resumeOnAllRanks(checkpoint -> {
 *   Tensors model = Tensors.of(checkpoint);
 *   Region rows = model.get("table").whole().split(0, ranks.rank(), ranks.worldSize());
 *   return model.read("table", rows, "F32");
 * });
 * }</pre>
 *
 * <p>A <em>family</em> is the files that share a name, such as {@code model} or {@code optimizer}.
 * This is thread-safe and holds no resources. All that is read from a checkpoint is verified, so
 * any method may throw {@link CorruptCheckpointException}, and a resume then falls back. A
 * directory has no checksums. Any may throw {@link MalformedTensorsException}.
 */
public final class Tensors {
  final Family family;

  private Tensors(Family family) {
    this.family = family;
  }

  /** Opens a checkpoint's family {@code model}, as {@link #of(Checkpoint, String)} does. */
  public static Tensors of(Checkpoint checkpoint) throws IOException {
    return of(checkpoint, FileNames.MODEL);
  }

  /**
   * Opens one family of a checkpoint.
   *
   * @throws NoSuchFileException if it has no such family. The message lists what it has.
   */
  public static Tensors of(Checkpoint checkpoint, String family) throws IOException {
    return new Tensors(Family.open(new TensorFiles.InCheckpoint(checkpoint), family));
  }

  /**
   * Opens a safetensors file, the shards that an index file names, or a directory's family {@code
   * model}.
   *
   * @throws NoSuchFileException if there is no such file or family
   */
  public static Tensors of(Path path) throws IOException {
    LocalFiles.refuseUri(path.toString());
    Path absolute = path.toAbsolutePath();
    return Files.isDirectory(path)
        ? of(path, FileNames.MODEL)
        : new Tensors(
            Family.ofFile(
                new TensorFiles.InDirectory(requireNonNull(absolute.getParent())),
                absolute.getFileName().toString()));
  }

  /**
   * Opens one family of a directory.
   *
   * @throws NoSuchFileException if there is no such directory or family
   */
  public static Tensors of(Path directory, String family) throws IOException {
    LocalFiles.refuseUri(directory.toString());
    return new Tensors(
        Family.open(new TensorFiles.InDirectory(directory.toAbsolutePath()), family));
  }

  /**
   * Opens a family that must be complete, and finds the model in it unless a prefix says where that
   * is.
   */
  static Tensors model(Checkpoint checkpoint, String name, @Nullable String prefix)
      throws IOException {
    Family family = of(checkpoint, name).family;
    family.requireComplete();
    return new Tensors(family.within(prefix == null ? StateDict.prefixOfModel(family) : prefix));
  }

  /** Returns the names of a checkpoint's families. */
  public static SortedSet<String> families(Checkpoint checkpoint) throws IOException {
    return FileNames.families(new TensorFiles.InCheckpoint(checkpoint));
  }

  /** Returns every tensor, in the order in which they are stored. */
  public List<TensorInfo> list() throws IOException {
    return family.all().values().stream().map(StoredTensor::info).toList();
  }

  /**
   * Returns one tensor.
   *
   * @throws IllegalArgumentException if there is none of this name
   */
  public TensorInfo get(String name) throws IOException {
    return stored(name).info();
  }

  private StoredTensor stored(String name) throws IOException {
    return family
        .find(name)
        .orElseThrow(
            () -> new IllegalArgumentException("There is no tensor " + name + " in " + this));
  }

  /** Returns the name that a tensor has in its files, with any prefix. */
  String storedName(String name) throws IOException {
    return stored(name).pieces().get(0).slice().name();
  }

  /** Returns the names of the files that a tensor is read from. */
  public Set<String> filesOf(String name) throws IOException {
    return stored(name).pieces().stream()
        .map(piece -> piece.slice().file())
        .collect(Collectors.toUnmodifiableSet());
  }

  /** Returns the files' {@code __metadata__}, without the places of slices. */
  public Map<String, String> metadata() throws IOException {
    return Collections.unmodifiableMap(family.metadata());
  }

  /** Reads a region in a type, as {@link #read(List)} does, into a new buffer on the heap. */
  public TensorPart read(String name, Region region, String dtype) throws IOException {
    TensorPart part = TensorPart.allocate(new TensorInfo(name, dtype, get(name).shape()), region);
    read(List.of(part));
    return part;
  }

  /**
   * Fills the parts' buffers. Ask for all that you need in one call: blocks are fetched in
   * parallel, and parts that lie in the same block share it. If this throws, the buffers hold
   * unverified bytes.
   *
   * <p>{@code F64}, {@code F32}, {@code F16} and {@code BF16} are converted into each other, and
   * rounded as PyTorch does. Any other type is read as it is, and only whole if its elements are
   * not whole bytes.
   *
   * @throws IllegalArgumentException before anything is read, if a tensor is not stored, is stored
   *     with another shape, or cannot be converted
   * @throws IOException naming the tensor, if a finite value is too large for the wanted type
   */
  public void read(List<TensorPart> parts) throws IOException {
    BatchRead batch = new BatchRead(family.files);
    for (TensorPart part : parts) {
      TensorInfo wanted = part.tensor();
      StoredTensor stored = stored(wanted.name());
      TensorInfo found = stored.info();
      boolean converts =
          wanted.dtype().equals(found.dtype())
              || (FloatFormat.of(wanted.dtype()).isPresent()
                  && FloatFormat.of(found.dtype()).isPresent());
      if (!converts || !wanted.shape().equals(found.shape())) {
        throw new IllegalArgumentException(
            "%s is %s %s in %s, and cannot be read as %s %s"
                .formatted(
                    found.name(),
                    found.dtype(),
                    found.shape(),
                    this,
                    wanted.dtype(),
                    wanted.shape()));
      } else if (found.elementBits() % Byte.SIZE == 0) {
        batch.add(stored, part);
      } else if (part.region().equals(found.whole())) {
        StoredTensor bytes = stored.addressable();
        batch.add(bytes, new TensorPart(bytes.info(), bytes.info().whole(), part.buffer()));
      } else {
        throw new IllegalArgumentException(
            "%s is of %s, whose elements are not whole bytes, so it can only be read whole"
                .formatted(found.name(), found.dtype()));
      }
    }
    batch.run();
  }

  /** Returns where the files are. */
  @Override
  public String toString() {
    return family.files.toString();
  }
}
