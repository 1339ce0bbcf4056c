package dev.cairn.internal.read;

import static java.nio.file.LinkOption.NOFOLLOW_LINKS;
import static java.util.Objects.requireNonNull;

import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.Names;
import dev.cairn.internal.format.StoredFile;
import dev.cairn.internal.io.LocalTree;
import dev.cairn.internal.io.PooledBuffer;
import dev.cairn.internal.io.Progress;
import dev.cairn.internal.io.StagingDirectory;
import dev.cairn.internal.task.Io;
import dev.cairn.spi.LocalFiles;
import java.io.Closeable;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.FileSystemLoopException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.TreeSet;
import java.util.function.Predicate;

/** Brings some of a checkpoint's files, verified, into a local directory. */
public final class DirectoryRestore {
  /** A directory to read, and what gives it up. */
  public record Presented(Path path, Closeable release) {}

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

  /** Lends the stored directory where there is one, and otherwise makes a staged copy. */
  public Presented present() throws IOException {
    Optional<Path> lent = lend();
    if (lent.isPresent()) {
      reader.verify(reader.spans(files));
      return new Presented(lent.get(), () -> {});
    }
    StagingDirectory staging = checkpoint.store().openStaging();
    try {
      fetch(staging.path());
      return new Presented(staging.path(), staging);
    } catch (Throwable e) {
      try (staging) {
        throw e;
      }
    }
  }

  /** Returns the stored directory, unless a copy by another tool lost empty directories in it. */
  private Optional<Path> lend() throws IOException {
    try {
      Optional<Path> stored = checkpoint.store().backend().localPath(Layout.files(checkpoint.id()));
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

  /** Overwrites nothing, names a file only once all have passed, and undoes a failure. */
  public void copyTo(Path target) throws IOException {
    for (StoredFile file : files) {
      Path path = LocalFiles.resolve(target, file.name());
      if (Files.exists(path, NOFOLLOW_LINKS)) {
        throw new FileAlreadyExistsException(path.toString(), null, "a restore overwrites nothing");
      }
    }
    Path partial = target.resolve(".cairn-partial-" + Names.newNonce());
    try {
      create(partial);
      fetch(partial);
      for (String directory : directories) {
        create(LocalFiles.resolve(target, directory));
      }
      for (StoredFile file : files) {
        Path whole = LocalFiles.resolve(partial, file.name());
        created.push(Files.move(whole, LocalFiles.resolve(target, file.name())));
      }
      LocalTree.delete(partial);
    } catch (IOException | RuntimeException e) {
      try (Closeable unused = () -> undo(partial)) {
        throw e;
      }
    }
  }

  private void undo(Path partial) throws IOException {
    LocalTree.delete(partial);
    for (Path path : created) {
      Files.deleteIfExists(path);
    }
  }

  private void fetch(Path target) throws IOException {
    for (String directory : directories) {
      Files.createDirectories(LocalFiles.resolve(target, directory));
    }
    List<BlockReader.Span> spans = reader.spans(files);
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
