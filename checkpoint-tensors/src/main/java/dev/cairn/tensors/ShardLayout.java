package dev.cairn.tensors;

import static java.util.Objects.requireNonNull;

import dev.cairn.Draft;
import dev.cairn.Ranks;
import dev.cairn.internal.shared.SafetensorsHeader;
import dev.cairn.internal.task.Io;
import dev.cairn.tensors.internal.FileNames;
import dev.cairn.tensors.internal.NewFiles;
import dev.cairn.tensors.internal.ShardIndex;
import dev.cairn.tensors.internal.SliceHeader;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.WritableByteChannel;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.function.Predicate;

/**
 * Divides whole tensors into files as Hugging Face does, and writes them: {@code
 * model.safetensors}, or numbered shards with an index. The values come from a callback, so they
 * can be anywhere.
 *
 * <pre>{@code
 * ShardLayout layout = new ShardLayout(Ranks.single(), 5_000_000_000L).add("model", tensors);
 * run.save(step, draft -> layout.writeTo(draft, (shard, out) -> {
 *   for (TensorInfo tensor : shard.tensors()) {
 *     out.write(bytesOf(tensor));
 *   }
 * }));
 * }</pre>
 *
 * <p>With several ranks, each makes the same layout, and writes its own share of the files in a
 * sharded save. Add from one thread. It can then be written any number of times.
 */
public final class ShardLayout {
  /**
   * One file.
   *
   * @param family the name that it was added under
   * @param file its name
   * @param tensors its tensors, in the order of their bytes
   */
  public record Shard(String family, String file, List<TensorInfo> tensors) {
    /** Returns the size of its tensors. */
    public long dataBytes() {
      return tensors.stream().mapToLong(TensorInfo::bytes).sum();
    }
  }

  /** Gives the values. */
  @FunctionalInterface
  public interface Content {
    /**
     * Writes the bytes of a shard's tensors, one after the other. Each write takes all it is given.
     */
    void write(Shard shard, WritableByteChannel out) throws IOException;

    /**
     * Has a draft {@linkplain Draft#reuse reuse} a shard's file, or returns false to have it
     * written.
     */
    default boolean reuse(Shard shard, Draft draft) throws IOException {
      return false;
    }
  }

  private record Part(int writer, List<TensorInfo> tensors) {}

  private final Ranks writers;
  private final long maxShardBytes;
  private final long[] apartByWriter;
  private final long[] othersByWriter;
  private final List<Shard> ownShards = new ArrayList<>();
  private final Map<String, List<Shard>> families = new LinkedHashMap<>();
  private final Map<String, Map<String, String>> metadata = new HashMap<>();

  /**
   * Starts with no tensors.
   *
   * @param writers the ranks that write, and this process's place among them
   * @param maxShardBytes the size beyond which tensors go into a further file. A larger tensor has
   *     a file to itself.
   * @throws IllegalArgumentException if that size is zero or negative
   */
  public ShardLayout(Ranks writers, long maxShardBytes) {
    if (maxShardBytes <= 0) {
      throw new IllegalArgumentException(
          "The shard size must be positive, but is " + maxShardBytes);
    }
    this.writers = writers;
    this.maxShardBytes = maxShardBytes;
    this.apartByWriter = new long[writers.worldSize()];
    this.othersByWriter = new long[writers.worldSize()];
  }

  /**
   * Adds a family whose tensors every rank holds, with the {@code __metadata__} that PyTorch's
   * loaders expect.
   */
  public ShardLayout add(String family, List<TensorInfo> tensors) {
    return add(family, tensors, Map.of(), tensor -> true, tensor -> false);
  }

  /**
   * Adds a family.
   *
   * @param fileMetadata each file's {@code __metadata__}. If it is empty, the format is said to be
   *     {@code pt}.
   * @param replicated whether every rank holds the same values of a tensor. The chief writes the
   *     others.
   * @param apart whether a tensor seldom changes. These share no file with the others, so that
   *     their files can be reused.
   * @throws IllegalArgumentException if the family is there already or cannot name files, or two
   *     tensors have one name
   */
  public ShardLayout add(
      String family,
      List<TensorInfo> tensors,
      Map<String, String> fileMetadata,
      Predicate<TensorInfo> replicated,
      Predicate<TensorInfo> apart) {
    if (families.containsKey(FileNames.checkFamily(family))) {
      throw new IllegalArgumentException("The family " + family + " has been added already");
    }
    Map<String, Integer> chosen = chooseWriters(tensors, replicated, apart);
    List<Part> parts = new ArrayList<>(divide(tensors.stream().filter(apart).toList(), chosen));
    parts.addAll(divide(tensors.stream().filter(apart.negate()).toList(), chosen));
    if (parts.isEmpty()) {
      // A family with no tensors still has one file, which the chief writes.
      parts.add(new Part(0, tensors));
    }
    FileNames names = new FileNames(family);
    List<Shard> shards = new ArrayList<>();
    for (Part part : parts) {
      String file =
          parts.size() == 1 ? names.single() : names.shard(shards.size() + 1, parts.size());
      // Wider types come first, so that readers which map the file find every tensor aligned.
      Shard shard =
          new Shard(
              family,
              file,
              part.tensors().stream()
                  .sorted(Comparator.comparingInt(tensor -> -tensor.elementBits()))
                  .toList());
      shards.add(shard);
      if (part.writer() == writers.rank()) {
        ownShards.add(shard);
      }
    }
    families.put(family, shards);
    metadata.put(
        family, fileMetadata.isEmpty() ? Map.of("format", "pt") : Map.copyOf(fileMetadata));
    return this;
  }

  private List<Part> divide(List<TensorInfo> tensors, Map<String, Integer> chosen) {
    Map<Integer, List<TensorInfo>> byWriter = new TreeMap<>();
    tensors.forEach(
        tensor ->
            byWriter
                .computeIfAbsent(chosen.get(tensor.name()), writer -> new ArrayList<>())
                .add(tensor));
    List<Part> parts = new ArrayList<>();
    byWriter.forEach(
        (writer, own) -> {
          long room = -1;
          for (TensorInfo tensor : own) {
            if (tensor.bytes() > room) {
              parts.add(new Part(writer, new ArrayList<>()));
              room = maxShardBytes;
            }
            parts.get(parts.size() - 1).tensors().add(tensor);
            room -= tensor.bytes();
          }
        });
    return parts;
  }

  /** Gives each tensor, the largest first, to the rank that has the least of its kind so far. */
  private Map<String, Integer> chooseWriters(
      List<TensorInfo> tensors, Predicate<TensorInfo> replicated, Predicate<TensorInfo> apart) {
    Map<String, Integer> chosen = new HashMap<>();
    for (TensorInfo tensor :
        tensors.stream().sorted(Comparator.comparingLong(each -> -each.bytes())).toList()) {
      long[] bytesByWriter = apart.test(tensor) ? apartByWriter : othersByWriter;
      int writer = 0;
      int candidates =
          bytesByWriter.length > 1 && replicated.test(tensor) ? bytesByWriter.length : 1;
      for (int other = 1; other < candidates; other++) {
        writer = bytesByWriter[other] < bytesByWriter[writer] ? other : writer;
      }
      bytesByWriter[writer] += tensor.bytes();
      if (chosen.put(tensor.name(), writer) != null) {
        throw new IllegalArgumentException("Two tensors are named " + tensor.name());
      }
    }
    return chosen;
  }

  /** Returns the files that this rank writes. */
  public List<Shard> ownShards() {
    return List.copyOf(ownShards);
  }

  /** Writes this rank's files into a draft, and on the chief the indexes. */
  public void writeTo(Draft draft, Content content) throws IOException {
    List<Shard> rest = new ArrayList<>();
    for (Shard shard : ownShards) {
      if (!content.reuse(shard, draft)) {
        rest.add(shard);
      }
    }
    write(
        rest,
        (name, size, file) -> {
          try (WritableByteChannel out = draft.newChannel(name, size)) {
            file.writeTo(out);
          }
        },
        content);
  }

  /**
   * Writes the files into a directory, which is created if need be and may hold other things. They
   * get their names only when all are written and synced.
   *
   * @throws FileAlreadyExistsException if the directory has a file of one of the families
   * @throws IllegalStateException if the layout is for several ranks
   */
  public void writeTo(Path directory, Content content) throws IOException {
    writeTo(directory, files -> {}, content);
  }

  /** Lets the caller add files, which get their names before the tensors' files do. */
  void writeTo(Path directory, Io.Task<NewFiles> others, Content content) throws IOException {
    if (writers.worldSize() > 1) {
      throw new IllegalStateException("Several ranks can write only into a draft");
    }
    try (NewFiles files = new NewFiles(directory)) {
      files.makeWayFor(families.keySet());
      others.run(files);
      write(ownShards, files::write, content);
      files.publish();
    }
  }

  private interface Target {
    void write(String name, long size, NewFiles.Content file) throws IOException;
  }

  private void write(List<Shard> own, Target target, Content content) throws IOException {
    for (Shard shard : own) {
      byte[] header =
          SafetensorsHeader.encode(
              SliceHeader.entries(shard.tensors()), requireNonNull(metadata.get(shard.family())));
      target.write(
          shard.file(),
          header.length + shard.dataBytes(),
          out -> {
            out.write(ByteBuffer.wrap(header));
            content.write(shard, out);
          });
    }
    for (Map.Entry<String, List<Shard>> family : families.entrySet()) {
      if (writers.isChief() && family.getValue().size() > 1) {
        Map<String, String> shards = new LinkedHashMap<>();
        family
            .getValue()
            .forEach(
                shard ->
                    shard.tensors().forEach(tensor -> shards.put(tensor.name(), shard.file())));
        byte[] index =
            ShardIndex.encode(shards, family.getValue().stream().mapToLong(Shard::dataBytes).sum());
        target.write(
            new FileNames(family.getKey()).index(),
            index.length,
            out -> out.write(ByteBuffer.wrap(index)));
      }
    }
  }
}
