package dev.cairn.tensors.internal;

import dev.cairn.tensors.MalformedTensorsException;
import java.io.BufferedInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.NoSuchFileException;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The tensors of one family of files, known by their headers. It is thread-safe. */
public final class Family {
  private static final Logger log = LoggerFactory.getLogger(Family.class);
  private static final int MOST_LISTED = 10;

  public final TensorFiles files;
  private final Set<String> names;

  /** Each tensor's shard, if there is an index. It spares a reader the other shards' headers. */
  private final Map<String, String> index;

  private final Map<String, SliceHeader> headers = new ConcurrentHashMap<>();
  private final Map<String, StoredTensor> early = new HashMap<>();
  private @Nullable Map<String, StoredTensor> all;

  private Family(TensorFiles files, Collection<String> names, Map<String, String> index) {
    this.files = files;
    this.names = new TreeSet<>(names);
    this.index = index;
  }

  /** Opens one safetensors file, or the shards that an index names. */
  public static Family ofFile(TensorFiles files, String name) throws IOException {
    if (name.endsWith(".json")) {
      Map<String, String> index = ShardIndex.read(files, name);
      return new Family(files, index.values(), index);
    }
    return new Family(files, List.of(name), Map.of()).loaded();
  }

  public static Family open(TensorFiles files, String family) throws IOException {
    FileNames own = new FileNames(family);
    Set<String> present = files.namesIn(FileNames.directoryOf(family));
    Map<String, String> index =
        present.contains(own.index()) ? ShardIndex.read(files, own.index()) : Map.of();
    Set<String> indexed = Set.copyOf(index.values());
    Map<FileNames.Parsed, List<String>> ways = waysOf(own, present, indexed);
    List<String> firsts = new ArrayList<>();
    ways.values().forEach(way -> firsts.add(way.get(0)));
    if (present.contains(own.index())) {
      firsts.add(own.index());
    }
    if (firsts.size() > 1) {
      throw new MalformedTensorsException(
          "%s has both %s and %s. One of them is left from an earlier save. Remove it, or give the path of the one to load"
              .formatted(files, firsts.get(0), firsts.get(1)));
    } else if (firsts.isEmpty()) {
      throw absent(files, own, present);
    } else if (ways.isEmpty()) {
      return new Family(files, indexed, index);
    }
    List<String> names = ways.values().iterator().next();
    FileNames.Parsed kind = FileNames.parse(names.get(0)).orElseThrow();
    for (int number = 1; !kind.slices() && number <= kind.count(); number++) {
      requirePresent(files, present, own.shard(number, kind.count()));
    }
    Family opened = new Family(files, names, Map.of());
    if (kind.slices() && present.contains(own.headers())) {
      opened.readBundle(own.headers(), present);
    } else if (kind.slices()) {
      warnOfMissingRanks(files, names);
    }
    return opened.loaded();
  }

  /** Returns the files of each way in which a family is stored, other than by its index. */
  private static Map<FileNames.Parsed, List<String>> waysOf(
      FileNames own, Set<String> present, Set<String> indexed) {
    String base = own.family().substring(FileNames.directoryOf(own.family()).length());
    Map<FileNames.Parsed, List<String>> ways = new LinkedHashMap<>();
    for (String name : present) {
      if (name.contains(base) && !indexed.contains(name)) {
        FileNames.parse(name)
            .filter(file -> file.family().equals(own.family()))
            .ifPresent(file -> ways.computeIfAbsent(file, key -> new ArrayList<>()).add(name));
      }
    }
    // Shards beside an index, and some of a set beside a whole file, are only litter.
    ways.entrySet()
        .removeIf(
            way ->
                !way.getKey().slices()
                    && way.getKey().count() > 0
                    && (present.contains(own.index())
                        || (present.contains(own.single())
                            && way.getValue().size() < way.getKey().count())));
    return ways;
  }

  /** A rank of DCP that has nothing to write leaves no file, so a gap proves nothing. */
  private static void warnOfMissingRanks(TensorFiles files, List<String> names) {
    Set<Integer> ranks = names.stream().map(FileNames::rankOf).collect(Collectors.toSet());
    IntStream.range(0, ranks.size())
        .filter(rank -> !ranks.contains(rank))
        .findFirst()
        .ifPresent(
            rank ->
                log.warn(
                    "{} has no shard-{} of rank {}. Unless that rank had nothing to write, tensors are missing",
                    files,
                    String.format(Locale.ROOT, "%05d", rank + 1),
                    rank));
  }

  private static void requirePresent(TensorFiles files, Set<String> present, String name)
      throws MalformedTensorsException {
    if (!present.contains(name)) {
      throw new MalformedTensorsException("The shard " + name + " is missing from " + files);
    }
  }

  private static NoSuchFileException absent(TensorFiles files, FileNames own, Set<String> present) {
    List<String> others =
        present.stream()
            .flatMap(name -> FileNames.familyOf(name).stream())
            .distinct()
            .limit(MOST_LISTED)
            .toList();
    List<String> pickles = present.stream().filter(FileNames::isPickle).limit(MOST_LISTED).toList();
    String advice = "";
    if (!others.isEmpty()) {
      advice = ". Name one of the families that it has: " + String.join(", ", others);
    } else if (!pickles.isEmpty()) {
      advice =
          ". Of those, %s looks like a pickle, which can run code and is never opened. Load the model in PyTorch, and save it as safetensors"
              .formatted(String.join(" or ", pickles));
    }
    return new NoSuchFileException(
        files.toString(),
        null,
        "it has no %s and no index of shards, only %s%s%s"
            .formatted(
                own.single(),
                present.stream().limit(MOST_LISTED).toList(),
                present.size() > MOST_LISTED ? " and more" : "",
                advice));
  }

  /** Files in a directory can be replaced, so there the bundle only says which must be present. */
  private void readBundle(String bundle, Set<String> present) throws IOException {
    try (InputStream in = new BufferedInputStream(files.open(bundle))) {
      Map<String, SliceHeader> copies =
          HeaderBundle.read(
              in,
              bundle,
              files,
              (file, size) -> {
                requirePresent(files, present, file);
                if (files.size(file) != size) {
                  throw new MalformedTensorsException(
                      "%s in %s has %s bytes, but had %s when %s was written"
                          .formatted(file, files, files.size(file), size, bundle));
                }
              });
      if (!copies.keySet().equals(names)) {
        throw new MalformedTensorsException(
            "%s has the slices of more than one save: %s lists only %s of its %s files"
                .formatted(files, bundle, copies.size(), names.size()));
      } else if (files instanceof TensorFiles.InCheckpoint) {
        headers.putAll(copies);
      }
    }
  }

  private Family loaded() throws IOException {
    all();
    return this;
  }

  private SliceHeader header(String name) throws IOException {
    SliceHeader header = headers.get(name);
    if (header == null) {
      try (InputStream in = files.open(name)) {
        header = SliceHeader.read(in, name, files.size(name), files);
      }
      headers.put(name, header);
    }
    return header;
  }

  /** Returns every tensor, in the order of the files. */
  public synchronized Map<String, StoredTensor> all() throws IOException {
    if (all == null) {
      Parallel.forEach(names, this::header);
      Map<String, List<Slice>> slices = new LinkedHashMap<>();
      for (String name : names) {
        for (Slice slice : header(name).slices()) {
          List<Slice> others = slices.computeIfAbsent(slice.name(), key -> new ArrayList<>(1));
          checkPlace(slice, others);
          others.add(slice);
        }
      }
      Map<String, StoredTensor> tensors = new LinkedHashMap<>();
      for (Map.Entry<String, List<Slice>> named : slices.entrySet()) {
        tensors.put(named.getKey(), StoredTensor.of(named.getValue(), files));
      }
      all = tensors;
    }
    return all;
  }

  /**
   * Throws if the index lists a tensor that no shard has, and warns if nothing says how large the
   * tensors should be. A reader that asks for tensors by name and shape need not mind either.
   */
  public void requireComplete() throws IOException {
    if (all().values().stream()
        .flatMap(tensor -> tensor.pieces().stream())
        .anyMatch(piece -> piece.slice().globalShape() == null)) {
      log.warn(
          "The slices in {} do not record their tensors' shapes, so those are taken from its {} files. If the last rank's is missing, the tensors are too short",
          files,
          names.size());
    }
    for (Map.Entry<String, String> listed : index.entrySet()) {
      if (!all().containsKey(listed.getKey())) {
        throw new MalformedTensorsException(
            "The index in %s puts %s in %s, which lacks it"
                .formatted(files, listed.getKey(), listed.getValue()));
      }
    }
  }

  private void checkPlace(Slice slice, List<Slice> others) throws IOException {
    String listed = index.getOrDefault(slice.name(), slice.file());
    if (!others.isEmpty() && !header(slice.file()).sliced()) {
      throw new MalformedTensorsException(slice.name() + " is in more than one shard in " + files);
    } else if (!listed.equals(slice.file())) {
      throw new MalformedTensorsException(
          "The index in %s puts %s in %s, but it is in %s. The index and the shards are from different saves"
              .formatted(files, slice.name(), listed, slice.file()));
    }
  }

  public synchronized Optional<StoredTensor> find(String name) throws IOException {
    String shard = all == null ? index.get(name) : null;
    if (shard != null && !early.containsKey(name)) {
      for (Slice slice : header(shard).slices()) {
        if (shard.equals(index.get(slice.name()))) {
          early.put(slice.name(), StoredTensor.of(List.of(slice), files));
        }
      }
    }
    return Optional.ofNullable(
        shard != null && early.containsKey(name) ? early.get(name) : all().get(name));
  }

  /** Returns the files' {@code __metadata__}. Where they differ, the first file's stands. */
  public Map<String, String> metadata() throws IOException {
    all();
    Map<String, String> metadata = new TreeMap<>();
    for (String name : names) {
      header(name).metadata().forEach(metadata::putIfAbsent);
    }
    return metadata;
  }
}
