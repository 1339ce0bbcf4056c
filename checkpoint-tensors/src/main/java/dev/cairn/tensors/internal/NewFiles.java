package dev.cairn.tensors.internal;

import static java.util.Objects.requireNonNull;

import dev.cairn.spi.LocalFiles;
import java.io.Closeable;
import java.io.IOException;
import java.nio.channels.WritableByteChannel;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Set;
import java.util.UUID;

/**
 * Files that are added to a directory together. Each has a hidden name until all are written and
 * synced, and closing this before then removes them.
 */
public final class NewFiles implements Closeable {

  private final Path directory;
  private final Map<Path, Path> hidden = new LinkedHashMap<>();

  /** Writes one file. */
  public interface Content {
    void writeTo(WritableByteChannel out) throws IOException;
  }

  public NewFiles(Path directory) throws IOException {
    this.directory = Files.createDirectories(directory);
  }

  /** An old shard beside new ones would be taken for one of them, so that is refused too. */
  public void refuseIfAny(Set<String> families) throws IOException {
    for (String family : families) {
      String below = FileNames.directoryOf(family);
      if (Files.isDirectory(LocalFiles.resolve(directory, below))) {
        for (String name : new TensorFiles.InDirectory(directory).namesIn(below)) {
          if (new FileNames(family).owns(name)) {
            throw new FileAlreadyExistsException(directory.resolve(name).toString());
          }
        }
      }
    }
  }

  public void write(String name, long size, Content content) throws IOException {
    Path target = LocalFiles.resolve(directory, name);
    Path temporary =
        Files.createDirectories(requireNonNull(target.getParent()))
            .resolve(".cairn-tmp-" + UUID.randomUUID());
    hidden.put(target, temporary);
    try (SyncedFile out = new SyncedFile(temporary)) {
      content.writeTo(out);
      if (out.size() != size) {
        throw new IOException(
            "%s was to have %s bytes, but got %s".formatted(target, size, out.size()));
      }
      out.sync();
    }
  }

  /** Gives the files their names, in the order in which they were written. None is overwritten. */
  public void publish() throws IOException {
    for (Map.Entry<Path, Path> file : hidden.entrySet()) {
      Files.move(file.getValue(), file.getKey());
      LocalFiles.syncDirectory(requireNonNull(file.getKey().getParent()));
    }
    hidden.clear();
  }

  @Override
  public void close() throws IOException {
    for (Path temporary : hidden.values()) {
      Files.deleteIfExists(temporary);
    }
  }
}
