package dev.cairn.internal.read;

import static java.nio.file.LinkOption.NOFOLLOW_LINKS;
import static java.util.Objects.requireNonNull;

import dev.cairn.internal.format.BlockChecksums;
import dev.cairn.internal.format.Names;
import dev.cairn.internal.format.StoredFile;
import dev.cairn.internal.io.PooledBuffer;
import dev.cairn.internal.io.Progress;
import dev.cairn.internal.io.StagingDirectory;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.task.Io;
import java.io.Closeable;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.DirectoryNotEmptyException;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.nio.file.attribute.PosixFilePermission;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Deque;
import java.util.EnumSet;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.TreeSet;
import java.util.function.Predicate;

/** Brings some of a checkpoint's files, verified, into a local directory. */
public final class DirectoryRestore {

  private final OpenCheckpoint checkpoint;
  private final BlockReader reader;
  private final List<StoredFile> files;
  private final Set<String> directories = new TreeSet<>();
  private final Deque<Path> created = new ArrayDeque<>();

  public DirectoryRestore(OpenCheckpoint checkpoint, Predicate<String> include) {
    this.checkpoint = checkpoint;
    this.reader = checkpoint.reader();
    this.files = checkpoint.files(include);
    checkpoint.manifest().directories().stream()
        .filter(include)
        .forEach(directory -> Names.addParents(directory + "*", directories));
    files.forEach(file -> Names.addParents(file.name(), directories));
  }

  /**
   * Overwrites nothing, names a file only once all have passed, and undoes a failure. It keeps the
   * whole files that a killed restore had fetched.
   *
   * @param skipWhole whether a file that is there already, with the right content, is no error
   */
  public void copyTo(Path target, boolean skipWhole) throws IOException {
    LocalFiles.refuseUri(target.toString());
    List<StoredFile> wanted = new ArrayList<>();
    for (StoredFile file : files) {
      Path path = LocalFiles.resolve(target, file.name());
      if (!Files.exists(path, NOFOLLOW_LINKS)) {
        wanted.add(file);
      } else if (!skipWhole || !holds(path, file)) {
        throw new FileAlreadyExistsException(
            path.toString(),
            null,
            (skipWhole ? "it has other content, and " : "") + "a restore overwrites nothing");
      }
    }
    try {
      create(target);
      fetchAndName(target, wanted, skipWhole);
    } catch (IOException | RuntimeException e) {
      try (Closeable unused = this::undo) {
        throw e;
      }
    }
  }

  private void fetchAndName(Path target, List<StoredFile> wanted, boolean skipWhole)
      throws IOException {
    Path hidden = target.resolve(".cairn-partial");
    Set<StoredFile> missing = new LinkedHashSet<>(wanted);
    try (Closeable unused = () -> deleteUnlessInUse(hidden);
        StagingDirectory partial =
            StagingDirectory.open(hidden, (abandoned, own) -> salvage(abandoned, own, missing))) {
      fetch(partial.path(), missing);
      for (String directory : directories) {
        create(LocalFiles.resolve(target, directory));
      }
      for (StoredFile file : wanted) {
        Path path = LocalFiles.resolve(target, file.name());
        // Another process may be restoring the same files.
        if (!(skipWhole && holds(path, file))) {
          created.push(Files.move(LocalFiles.resolve(partial.path(), file.name()), path));
        }
      }
    }
  }

  private static void salvage(Path abandoned, Path own, Set<StoredFile> missing)
      throws IOException {
    for (StoredFile file : List.copyOf(missing)) {
      Path found = LocalFiles.resolve(abandoned, file.name());
      if (holds(found, file)) {
        Path path = LocalFiles.resolve(own, file.name());
        Files.createDirectories(requireNonNull(path.getParent()));
        Files.move(found, path);
        missing.remove(file);
      }
    }
  }

  private static boolean holds(Path path, StoredFile file) throws IOException {
    if (!Files.isRegularFile(path, NOFOLLOW_LINKS) || Files.size(path) != file.size()) {
      return false;
    }
    BlockChecksums checksums = new BlockChecksums(file.blockSize());
    try (FileChannel in = FileChannel.open(path);
        PooledBuffer pooled = new PooledBuffer()) {
      for (ByteBuffer buffer = pooled.take(PooledBuffer.SIZE); in.read(buffer.clear()) >= 0; ) {
        checksums.update(buffer.flip());
      }
    }
    return checksums.finish(file.name()).sameContent(file);
  }

  private static void deleteUnlessInUse(Path path) throws IOException {
    try {
      Files.deleteIfExists(path);
    } catch (DirectoryNotEmptyException e) {
      // Another restore is at work there.
    }
  }

  private void undo() throws IOException {
    for (Path path : created) {
      deleteUnlessInUse(path);
    }
  }

  void fetch(Path target, Collection<StoredFile> wanted) throws IOException {
    for (String directory : directories) {
      Files.createDirectories(LocalFiles.resolve(target, directory));
    }
    List<StoredFile> withModes = wanted.stream().filter(file -> file.mode().isPresent()).toList();
    checkpoint
        .store()
        .workers()
        .forEachFile(withModes, file -> 0, file -> createWritable(target, file));
    List<BlockReader.Span> spans = reader.spans(wanted);
    Progress progress = reader.progressOf(spans);
    Io.Task<BlockReader.Span> fetch =
        span -> {
          Path path = LocalFiles.resolve(target, span.file().name());
          try (FileChannel out =
              FileChannel.open(path, StandardOpenOption.CREATE, StandardOpenOption.WRITE)) {
            reader.read(span, new FileSink(out), progress);
          }
        };
    checkpoint.store().workers().forEachFile(spans, span -> span.file().size(), fetch);
    for (StoredFile file : withModes) {
      if (!file.mode().orElseThrow().contains(PosixFilePermission.OWNER_WRITE)) {
        withdrawWrite(LocalFiles.resolve(target, file.name()));
      }
    }
  }

  /** Each span opens the file anew, so its owner may write to it until it is whole. */
  private static void createWritable(Path target, StoredFile file) throws IOException {
    Set<PosixFilePermission> mode = EnumSet.of(PosixFilePermission.OWNER_WRITE);
    mode.addAll(file.mode().orElseThrow());
    LocalFiles.create(LocalFiles.resolve(target, file.name()), Optional.of(mode)).close();
  }

  private static void withdrawWrite(Path path) {
    try {
      Set<PosixFilePermission> mode = Files.getPosixFilePermissions(path);
      mode.remove(PosixFilePermission.OWNER_WRITE);
      Files.setPosixFilePermissions(path, mode);
    } catch (IOException | UnsupportedOperationException e) {
      // Not every mount has modes, and this one only guards the owner against itself.
    }
  }

  private void create(Path directory) throws IOException {
    if (!Files.isDirectory(directory)) {
      create(requireNonNull(directory.getParent()));
      created.push(Files.createDirectory(directory));
    }
  }

  private record FileSink(FileChannel out) implements BlockReader.Sink {
    @Override
    public ByteBuffer room(long position, int most, PooledBuffer pooled) {
      return pooled.take(most);
    }

    @Override
    public void filled(long position, ByteBuffer bytes) throws IOException {
      while (bytes.hasRemaining()) {
        out.write(bytes, position + bytes.position());
      }
    }
  }
}
