package dev.cairn.sharedfs.internal;

import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.spi.Backend;
import dev.cairn.spi.BlobInfo;
import dev.cairn.spi.BlobWriter;
import dev.cairn.spi.CopySource;
import java.io.IOException;
import java.nio.channels.FileChannel;
import java.nio.channels.ReadableByteChannel;
import java.nio.file.FileSystemException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.nio.file.attribute.BasicFileAttributes;
import java.nio.file.attribute.PosixFilePermission;
import java.util.Collection;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.function.BooleanSupplier;
import java.util.stream.Stream;

/** Blobs as ordinary files. It never renames, and follows no symbolic link below the root. */
public final class SharedFsBackend implements Backend {
  private static final String NO_LINKS =
      "%s is on a mount (%s) without hard links. Checkpoints are still all or nothing, but two machines that take the same id or run at the same instant may both win";
  private static final String NO_SYNCS =
      "%s is on a mount (%s) that cannot sync a directory. Files are still synced, but a power cut may undo a recent commit or delete, or leave that checkpoint damaged";

  private final RootDirectory root;
  private final String location;
  private final MountFeature links;
  private final MountFeature syncs;
  private final Listing listing;
  private final DirectorySync directories;

  /** Opens a directory, which need not exist yet. */
  public SharedFsBackend(Path path) throws IOException {
    root = new RootDirectory(path);
    location = root.path().toUri().toString().replaceFirst("/$", "");
    links = new MountFeature(() -> NO_LINKS.formatted(location, root.mountType()));
    syncs = new MountFeature(() -> NO_SYNCS.formatted(location, root.mountType()));
    listing = new Listing(root);
    directories = new DirectorySync(root, listing, syncs);
  }

  @Override
  public String location() {
    return location;
  }

  @Override
  public BlobWriter write(String key, long size) throws IOException {
    return writer(root.createFile(root.resolve(key)));
  }

  @Override
  public BlobWriter write(String key, long size, Set<PosixFilePermission> mode) throws IOException {
    return writer(
        root.create(root.resolve(key), file -> LocalFiles.create(file, Optional.of(mode))));
  }

  private BlobWriter writer(FileChannel file) {
    // On a mount of an object store, a sync uploads the whole file, or ends it for good.
    BooleanSupplier maySyncEarly = () -> !root.mountType().matches("fuse.*|unknown");
    return new FileBlobWriter(file, maySyncEarly);
  }

  @Override
  public boolean copy(CopySource source, String key) throws IOException {
    return !links.isMissing() && new HardLink(root).create(source, key);
  }

  @Override
  public boolean createIfAbsent(String key, byte[] content) throws IOException {
    return new ExclusiveCreate(root, directories, links).create(root.resolve(key), content);
  }

  @Override
  public ReadableByteChannel read(String key, long offset, long length) throws IOException {
    Path path = root.resolve(key);
    try {
      // Opening a named pipe would block for ever.
      if (!Files.readAttributes(path, BasicFileAttributes.class).isRegularFile()) {
        throw new NoSuchFileException(path.toString(), null, "not a regular file");
      }
    } catch (FileSystemException e) {
      throw root.isBelowFile(path) ? new NoSuchFileException(path.toString()) : e;
    }
    return new FileRange(FileChannel.open(path, StandardOpenOption.READ), offset, length);
  }

  @Override
  public List<String> children(String prefix) throws IOException {
    return listing.children(prefix);
  }

  @Override
  public List<String> names(String prefix) throws IOException {
    return listing.names(prefix);
  }

  @Override
  public List<BlobInfo> walk(String prefix) throws IOException {
    return listing.walk(prefix);
  }

  @Override
  public void delete(Collection<String> keys) throws IOException {
    new Deletion(root, listing, directories).delete(keys);
  }

  @Override
  public void sync(String prefix) throws IOException {
    directories.syncTree(root.resolve(prefix));
  }

  @Override
  public Optional<Path> localPath(String key) throws IOException {
    return Optional.of(root.resolve(key));
  }

  @Override
  public List<String> caveats() {
    return Stream.concat(links.caveat(), syncs.caveat()).toList();
  }

  @Override
  public void close() {}
}
