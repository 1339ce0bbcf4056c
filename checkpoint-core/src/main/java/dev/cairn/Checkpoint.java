package dev.cairn;

import dev.cairn.spi.LocalFiles;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.ReadableByteChannel;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.FileSystemLoopException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.TreeSet;
import java.util.function.Predicate;

/**
 * A committed checkpoint, open for reading. It is thread-safe and holds no resources.
 *
 * <p>Every method checks sizes and checksums. Damage is a {@link CorruptCheckpointException} that
 * names the file. A checkpoint that is deleted meanwhile gives {@link CheckpointNotFoundException}.
 * A name that is not among the files gives {@link NoSuchFileException}.
 */
public final class Checkpoint {
  private final Root root;
  private final Manifest manifest;
  private final Catalog.Entry entry;
  private final BlockReader reader;

  private Checkpoint(Root root, Manifest manifest, Catalog.Entry entry) {
    this.root = root;
    this.manifest = manifest;
    this.entry = entry;
    this.reader = new BlockReader(root, manifest);
  }

  static Checkpoint open(Root root, String id) throws IOException {
    Catalog catalog = new Catalog(root);
    Manifest manifest = catalog.manifest(id);
    return new Checkpoint(root, manifest, catalog.withNotes(manifest.metadata()));
  }

  /** Returns the metadata, as it was when the checkpoint was opened. */
  public StorageMetadata metadata() {
    return entry.metadata();
  }

  /** Streams a file. No byte is handed out before it is verified, and no local disk is used. */
  public ReadableByteChannel newChannel(String name) throws IOException {
    return newChannel(name, 0, file(name).size());
  }

  /**
   * Streams part of a file, fetching only the 4 MiB blocks that the range touches.
   *
   * @throws IndexOutOfBoundsException if the range is not inside the file
   */
  public ReadableByteChannel newChannel(String name, long offset, long length) throws IOException {
    StoredFile file = file(name);
    Objects.checkFromIndexSize(offset, length, file.size());
    return new VerifiedChannel(root.workers(), reader, file, offset, offset + length);
  }

  /** Returns the whole of a small file. */
  public byte[] readAllBytes(String name) throws IOException {
    long size = file(name).size();
    if (size > Integer.MAX_VALUE - 8) {
      throw new IOException(name + " in " + this + " is too large for an array. Stream it instead");
    }
    byte[] bytes = new byte[(int) size];
    read(name, 0, List.of(ByteBuffer.wrap(bytes)));
    return bytes;
  }

  /**
   * Fills buffers, one after the other, with a file's bytes from an offset on. This is the fastest
   * way to read: blocks arrive in parallel and are checked where they land. So if it throws, the
   * buffers hold unverified bytes. Their positions do not move.
   *
   * @throws IndexOutOfBoundsException if the buffers have room for more than the rest of the file
   */
  public void read(String name, long offset, List<ByteBuffer> buffers) throws IOException {
    StoredFile file = file(name);
    Scatter scatter = new Scatter(offset, buffers);
    Objects.checkFromToIndex(offset, scatter.end(), file.size());
    if (offset < scatter.end() || file.size() == 0) {
      int endBlock = file.blockAt(Math.max(0, scatter.end() - 1)) + 1;
      root.workers()
          .forEach(
              reader.spans(file, file.blockAt(offset), endBlock),
              span -> reader.read(span, scatter, Progress.NONE));
    }
  }

  /** Reads everything. The exception's message has a line for each damaged file. */
  public void verify() throws IOException {
    verify(name -> true);
  }

  /** Reads the files whose names match, as {@link #verify()} does. */
  public void verify(Predicate<String> include) throws IOException {
    reader.verify(reader.spans(files(include)));
  }

  /** Verifies all files and presents them as a directory. */
  public RestoreScope restorePath() throws IOException {
    return restorePath(name -> true);
  }

  /**
   * Verifies the files whose names match, and presents them as a directory. On a filesystem the
   * other files are visible there too, unverified.
   */
  public RestoreScope restorePath(Predicate<String> include) throws IOException {
    List<StoredFile> files = files(include);
    Set<String> directories = directories(include, files);
    Optional<Path> lent = lend(directories);
    if (lent.isPresent()) {
      reader.verify(reader.spans(files));
      return new RestoreScope(metadata(), lent.get(), null);
    }
    Stage stage = Stage.open(root.options().stagingDirectory());
    boolean filled = false;
    try {
      new Download(root, reader, stage.path()).intoPrivate(directories, files);
      filled = true;
      return new RestoreScope(metadata(), stage.path(), stage);
    } finally {
      if (!filled) {
        stage.close();
      }
    }
  }

  /** Returns the stored directory, unless a copy by another tool lost empty directories in it. */
  private Optional<Path> lend(Set<String> directories) throws IOException {
    try {
      Optional<Path> stored = root.backend().localPath(Layout.files(entry.id()));
      if (stored.isEmpty() || !Files.isDirectory(stored.get())) {
        return Optional.empty();
      }
      for (String directory : directories) {
        if (!Files.isDirectory(LocalFiles.resolve(stored.get(), directory))) {
          return Optional.empty();
        }
      }
      return stored;
    } catch (FileSystemLoopException e) {
      // Reading the files reports the link as damage.
      return Optional.empty();
    }
  }

  /**
   * Copies all files into a directory, which is created if need be and may hold other things. A
   * file gets its name only when all are verified, and a failure leaves the directory as it was.
   *
   * @throws FileAlreadyExistsException if a file would be overwritten
   */
  public void restoreTo(Path directory) throws IOException {
    restoreTo(directory, name -> true);
  }

  /** Copies the files whose names match, as {@link #restoreTo(Path)} does. */
  public void restoreTo(Path directory, Predicate<String> include) throws IOException {
    List<StoredFile> files = files(include);
    new Download(root, reader, directory).intoShared(directories(include, files), files);
  }

  List<StoredFile> files(Predicate<String> include) {
    return manifest.files().values().stream().filter(file -> include.test(file.name())).toList();
  }

  private Set<String> directories(Predicate<String> include, List<StoredFile> files) {
    Set<String> directories = new TreeSet<>();
    for (String directory : manifest.directories()) {
      if (include.test(directory)) {
        Names.addParents(directory + "*", directories);
      }
    }
    files.forEach(file -> Names.addParents(file.name(), directories));
    return directories;
  }

  private StoredFile file(String name) throws NoSuchFileException {
    StoredFile file = manifest.files().get(name);
    if (file == null) {
      throw new NoSuchFileException(name, null, "there is no such file in " + this);
    }
    return file;
  }

  Manifest manifest() {
    return manifest;
  }

  Notes notes() {
    return entry.notes();
  }

  BlockReader reader() {
    return reader;
  }

  /** Returns the checkpoint's URI. */
  @Override
  public String toString() {
    return root.describe(entry.id());
  }
}
