package dev.cairn;

import static java.nio.file.LinkOption.NOFOLLOW_LINKS;
import static java.util.Objects.requireNonNull;

import dev.cairn.spi.LocalFiles;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import java.util.Set;

/**
 * Copies files of a checkpoint into a local directory. It overwrites nothing, gives a file its name
 * only once all files have passed, and removes what it made if it fails.
 */
final class Download {
  private final Root root;
  private final BlockReader reader;
  private final Path target;
  private final Deque<Path> created = new ArrayDeque<>();

  Download(Root root, BlockReader reader, Path target) {
    this.root = root;
    this.reader = reader;
    this.target = target.toAbsolutePath();
  }

  /** Fills a directory that nobody else can see yet, and that is removed whole on failure. */
  void intoPrivate(Set<String> directories, List<StoredFile> files) throws IOException {
    for (String directory : directories) {
      Files.createDirectories(LocalFiles.resolve(target, directory));
    }
    fetch(target, files);
  }

  /** Fills a directory of the caller's. */
  void intoShared(Set<String> directories, List<StoredFile> files) throws IOException {
    for (StoredFile file : files) {
      Path path = LocalFiles.resolve(target, file.name());
      if (Files.exists(path, NOFOLLOW_LINKS)) {
        throw new FileAlreadyExistsException(path.toString(), null, "a restore overwrites nothing");
      }
    }
    Path partial = target.resolve(".cairn-partial-" + Root.newNonce());
    try {
      create(partial);
      new Download(root, reader, partial).intoPrivate(directories, files);
      for (String directory : directories) {
        create(LocalFiles.resolve(target, directory));
      }
      for (StoredFile file : files) {
        created.push(
            Files.move(
                LocalFiles.resolve(partial, file.name()), LocalFiles.resolve(target, file.name())));
      }
      Stage.deleteTree(partial);
    } catch (IOException | RuntimeException e) {
      try {
        Stage.deleteTree(partial);
        for (Path path : created) {
          Files.deleteIfExists(path);
        }
      } catch (IOException alsoFailed) {
        e.addSuppressed(alsoFailed);
      }
      throw e;
    }
  }

  private void create(Path directory) throws IOException {
    if (!Files.isDirectory(directory)) {
      create(requireNonNull(directory.getParent()));
      created.push(Files.createDirectory(directory));
    }
  }

  private void fetch(Path directory, List<StoredFile> files) throws IOException {
    List<BlockReader.Span> spans = reader.spans(files);
    Progress progress = reader.progressOf(spans);
    root.workers()
        .forEachFile(
            spans,
            span -> span.file().size(),
            span -> {
              Path path = LocalFiles.resolve(directory, span.file().name());
              try (FileChannel out =
                  FileChannel.open(path, StandardOpenOption.CREATE, StandardOpenOption.WRITE)) {
                reader.read(span, new FileSink(out), progress);
              }
            });
  }

  private record FileSink(FileChannel out) implements BlockReader.Sink {
    @Override
    public ByteBuffer room(long position, int most, Scratch scratch) {
      return scratch.take(most);
    }

    @Override
    public void filled(long position, ByteBuffer bytes) throws IOException {
      while (bytes.hasRemaining()) {
        out.write(bytes, position + bytes.position());
      }
    }
  }
}
