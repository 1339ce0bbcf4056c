package dev.cairn.tensors.internal;

import dev.cairn.internal.shared.TensorFamilies;
import dev.cairn.tensors.MalformedTensorsException;
import dev.cairn.tensors.TensorInfo;
import java.io.BufferedInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.NoSuchFileException;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.concurrent.ConcurrentHashMap;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The tensors of one family of files, known by their headers. It is thread-safe. */
public final class Family {
  private static final Logger log = LoggerFactory.getLogger(Family.class);
  private static final int MOST_LISTED = 10;
  private static final TensorFamilies.Index NO_INDEX = new TensorFamilies.Index(Map.of(), 0);

  public final TensorFiles files;
  private final Set<String> names;

  /** Each tensor's shard, if there is an index. It spares a reader the other shards' headers. */
  private final Map<String, String> index;

  private final long indexedBytes;

  /** Whether these are files of slices, and nothing lists them. */
  private boolean unlisted;

  private final Map<String, SliceHeader> headers = new ConcurrentHashMap<>();
  private final Map<String, StoredTensor> early = new HashMap<>();
  private @Nullable Map<String, StoredTensor> all;

  private Family(TensorFiles files, Collection<String> names, TensorFamilies.Index index) {
    this.files = files;
    this.names = new TreeSet<>(names);
    this.index = index.shards();
    this.indexedBytes = index.totalBytes();
  }

  /** Opens one safetensors file, or the shards that an index names. */
  public static Family ofFile(TensorFiles files, String name) throws IOException {
    if (name.endsWith(".json")) {
      TensorFamilies.Index index = ShardIndex.read(files, name);
      return new Family(files, index.shards().values(), index);
    }
    return new Family(files, List.of(name), NO_INDEX).loaded();
  }

  public static Family open(TensorFiles files, String family) throws IOException {
    FileNames own = new FileNames(family);
    Set<String> present = new TreeSet<>(files.namesIn(FileNames.directoryOf(family)));
    if (present.contains(own.single())
        && present.contains(own.index())
        && ShardIndex.isOrphan(files, own.index())) {
      present.remove(own.index());
    }
    TensorFamilies.Index index =
        present.contains(own.index()) ? ShardIndex.read(files, own.index()) : NO_INDEX;
    Set<String> indexed = Set.copyOf(index.shards().values());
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
    Family opened = new Family(files, names, NO_INDEX);
    if (kind.slices() && present.contains(own.headers())) {
      opened.readBundle(own.headers(), present);
    } else {
      opened.unlisted = kind.slices();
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
          ". Of those, %s looks like a pickle, which can run code and is never opened. This converts it, and runs none of its code: cairn.torch.to_safetensors(PATH, DIRECTORY)"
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

  /**
   * Returns the tensors whose names start with a prefix, without that. The optimizer's stay as they
   * are.
   */
  public Family within(String prefix) throws IOException {
    if (prefix.isEmpty()) {
      return this;
    }
    Map<String, StoredTensor> tensors = new LinkedHashMap<>();
    all()
        .forEach(
            (name, tensor) -> {
              if (name.startsWith(prefix)) {
                TensorInfo info =
                    new TensorInfo(
                        name.substring(prefix.length()),
                        tensor.info().dtype(),
                        tensor.info().shape());
                tensors.put(
                    info.name(), new StoredTensor(info, tensor.pieces(), tensor.overlaps()));
              } else if (Models.isOptimizerState(name)) {
                tensors.put(name, tensor);
              }
            });
    Family part = new Family(files, names, NO_INDEX);
    part.headers.putAll(headers);
    part.all = tensors;
    return part;
  }

  /** Cairn's own slices record their tensors' shapes, and DCP's do not. */
  boolean isWrittenByDcp() throws IOException {
    return all().values().stream()
        .flatMap(tensor -> tensor.pieces().stream())
        .anyMatch(piece -> piece.slice().globalShape() == null);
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
      Map<String, StoredTensor> tensors = new LinkedHashMap<>();
      for (Map.Entry<String, List<Slice>> named : slices().entrySet()) {
        tensors.put(named.getKey(), StoredTensor.of(named.getValue(), files));
      }
      all = tensors;
    }
    return all;
  }

  private Map<String, List<Slice>> slices() throws IOException {
    Parallel.forEach(names, this::header);
    Map<String, List<Slice>> slices = new LinkedHashMap<>();
    for (String name : names) {
      for (Slice slice : header(name).slices()) {
        List<Slice> others = slices.computeIfAbsent(slice.name(), key -> new ArrayList<>(1));
        checkPlace(slice, others);
        others.add(slice);
      }
    }
    return slices;
  }

  /**
   * Throws on any sign that a tensor or a slice is missing. A reader that asks for tensors by name
   * and shape need not mind that.
   */
  public void requireComplete() throws IOException {
    if (unlisted) {
      new MissingSlices(files, names, slices().values()).refuse();
    }
    if (isWrittenByDcp()) {
      long bytes = all().values().stream().mapToLong(tensor -> tensor.info().bytes()).sum();
      if (bytes < indexedBytes) {
        throw new MalformedTensorsException(
            "The index in %s counts %s bytes of tensors, but the files have %s, so slices are missing. DCP's ranks overwrite each other's file unless its writer has save_distributed=True"
                .formatted(files, indexedBytes, bytes));
      } else if (indexedBytes == 0) {
        log.warn(
            "The slices in {} do not record their tensors' shapes, so those are taken from its {} files. If the last rank's is missing, the tensors are too short",
            files,
            names.size());
      }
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
