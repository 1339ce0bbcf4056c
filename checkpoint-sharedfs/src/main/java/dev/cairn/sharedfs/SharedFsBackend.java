package dev.cairn.sharedfs;

import dev.cairn.spi.Backend;
import dev.cairn.spi.BlobInfo;
import dev.cairn.spi.BlobWriter;
import java.io.IOException;
import java.nio.channels.FileChannel;
import java.nio.channels.ReadableByteChannel;
import java.nio.file.FileSystemException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.nio.file.attribute.BasicFileAttributes;
import java.util.Collection;
import java.util.List;
import java.util.Optional;

/** Blobs as ordinary files. It never renames, and follows no symbolic link below the root. */
final class SharedFsBackend implements Backend {
  private final Directories directories;
  private final ExclusiveCreate exclusive;
  private final String location;

  SharedFsBackend(Path root) throws IOException {
    directories = new Directories(root);
    location = directories.root().toUri().toString().replaceFirst("/$", "");
    exclusive = new ExclusiveCreate(directories, location);
  }

  @Override
  public String location() {
    return location;
  }

  @Override
  public BlobWriter write(String key, long size) throws IOException {
    return new FileBlobWriter(directories.createFile(directories.resolve(key)), this::maySyncEarly);
  }

  /** On a mount of an object store, a sync uploads the whole file, or ends it for good. */
  private boolean maySyncEarly() {
    return !directories.mountType().matches("fuse.*|unknown");
  }

  @Override
  public boolean createIfAbsent(String key, byte[] content) throws IOException {
    return exclusive.create(directories.resolve(key), content);
  }

  @Override
  public ReadableByteChannel read(String key, long offset, long length) throws IOException {
    Path path = directories.resolve(key);
    try {
      // Opening a named pipe would block for ever.
      if (!Files.readAttributes(path, BasicFileAttributes.class).isRegularFile()) {
        throw new NoSuchFileException(path.toString(), null, "not a regular file");
      }
    } catch (FileSystemException e) {
      throw directories.isBelowFile(path) ? new NoSuchFileException(path.toString()) : e;
    }
    return new FileRange(FileChannel.open(path, StandardOpenOption.READ), offset, length);
  }

  @Override
  public List<String> children(String prefix) throws IOException {
    return directories.children(prefix);
  }

  @Override
  public List<String> names(String prefix) throws IOException {
    return directories.names(prefix);
  }

  @Override
  public List<BlobInfo> walk(String prefix) throws IOException {
    return directories.walk(prefix);
  }

  @Override
  public void delete(Collection<String> keys) throws IOException {
    directories.delete(keys);
  }

  @Override
  public void sync(String prefix) throws IOException {
    directories.syncTree(prefix);
  }

  @Override
  public Optional<Path> localPath(String key) throws IOException {
    return Optional.of(directories.resolve(key));
  }

  @Override
  public List<String> caveats() {
    return exclusive.caveat().stream().toList();
  }

  @Override
  public void close() {}
}
