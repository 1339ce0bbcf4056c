package dev.cairn.sharedfs.internal;

import static java.nio.file.LinkOption.NOFOLLOW_LINKS;
import static java.util.Objects.requireNonNull;

import dev.cairn.internal.shared.LocalFiles;
import java.io.IOException;
import java.nio.channels.FileChannel;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/**
 * The directory of a store. Directories come with their first file and go with their last, as they
 * do in an object store, so everything in this package allows for one vanishing at any moment.
 */
final class RootDirectory {
  private static final int CREATE_ATTEMPTS = 10;

  /** The directories, two levels down, that {@code localPath} lends to callers to write in. */
  private static final Set<String> LENT = Set.of("files", "ranks");

  private final Path root;

  private volatile Path settled;
  private volatile @Nullable String mountType;

  RootDirectory(Path root) throws IOException {
    Path absolute = root.toAbsolutePath();
    LocalFiles.refuseUri(absolute.toString());
    Path existing = absolute;
    while (existing.getParent() != null && !Files.exists(existing, NOFOLLOW_LINKS)) {
      existing = existing.getParent();
    }
    if (!Files.isDirectory(existing)) {
      throw new IOException(
          "Cannot keep checkpoints in " + root + ": " + existing + " is not a directory");
    }
    // One spelling for every process, because marks name the root that they were made in.
    this.settled = existing.toRealPath();
    int depth = existing.getNameCount();
    Path rest = absolute.equals(existing) ? null : absolute.subpath(depth, absolute.getNameCount());
    this.root = rest == null ? settled : settled.resolve(rest).normalize();
  }

  Path path() {
    return root;
  }

  /** Returns the deepest directory, at or above the root, whose own name needs no sync. */
  Path settled() {
    return settled;
  }

  void markSettled() {
    settled = root;
  }

  /**
   * Returns the kind of filesystem, such as {@code ext4} or {@code fuse.s3fs}. The root must exist.
   */
  String mountType() {
    if (mountType == null) {
      try {
        mountType = Files.getFileStore(root).type();
      } catch (IOException | UnsupportedOperationException e) {
        mountType = "unknown";
      }
    }
    return mountType;
  }

  Path resolve(String key) throws IOException {
    return LocalFiles.resolve(root, key);
  }

  /**
   * Takes back the permissions that a caller removed from the directories on the way to a path. Any
   * directory that was not lent keeps its own, since somebody may have set them to protect it.
   *
   * @return false if the path leads through a link, which a locked directory may have hidden
   */
  boolean regainAccess(Path path) {
    Path below = root.relativize(path);
    if (below.getNameCount() < 2 || !LENT.contains(below.getName(1).toString())) {
      return true;
    }
    Path current = root.resolve(below.getName(0));
    for (int depth = 1; depth < below.getNameCount() && !Files.isSymbolicLink(current); depth++) {
      current = current.resolve(below.getName(depth));
      LocalFiles.grantOwnerAccess(current);
    }
    return !Files.isSymbolicLink(current);
  }

  /** Creates a file that must not exist yet, with the directories above it. */
  FileChannel createFile(Path path) throws IOException {
    return create(
        path,
        file -> FileChannel.open(file, StandardOpenOption.CREATE_NEW, StandardOpenOption.WRITE));
  }

  interface Creation<T> {
    T create(Path path) throws IOException;
  }

  <T> T create(Path path, Creation<T> creation) throws IOException {
    for (int attempt = 1; ; attempt++) {
      try {
        if (attempt > 1) {
          createDirectories(requireNonNull(path.getParent()));
        }
        return creation.create(path);
      } catch (NoSuchFileException e) {
        if (attempt == CREATE_ATTEMPTS) {
          throw e;
        }
      }
    }
  }

  private static void createDirectories(Path directory) throws IOException {
    try {
      Files.createDirectories(directory);
    } catch (FileAlreadyExistsException e) {
      // A racer made it and another removed it. Callers would take this for their own file's name.
      throw new NoSuchFileException(directory.toString(), null, "cannot create this directory");
    }
  }

  /** Returns whether a path cannot exist because something above it, within the root, is a file. */
  boolean isBelowFile(Path path) {
    for (Path above = path.getParent();
        above != null && above.getNameCount() > root.getNameCount();
        above = above.getParent()) {
      if (Files.isRegularFile(above, NOFOLLOW_LINKS)) {
        return true;
      }
    }
    return false;
  }

  /**
   * Removes a directory and those above it while they are empty, and returns the first that stays.
   */
  Path prune(Path directory) {
    Path current = directory;
    while (!current.equals(root)) {
      try {
        if (Files.isDirectory(current, NOFOLLOW_LINKS)) {
          Files.deleteIfExists(current);
        }
      } catch (IOException notEmpty) {
        break;
      }
      current = requireNonNull(current.getParent());
    }
    return current;
  }
}
