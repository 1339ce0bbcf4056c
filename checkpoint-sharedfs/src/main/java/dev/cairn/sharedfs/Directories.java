package dev.cairn.sharedfs;

import static java.nio.file.LinkOption.NOFOLLOW_LINKS;
import static java.util.Objects.requireNonNull;

import dev.cairn.spi.BlobInfo;
import dev.cairn.spi.LocalFiles;
import java.io.IOException;
import java.nio.channels.FileChannel;
import java.nio.file.DirectoryIteratorException;
import java.nio.file.DirectoryNotEmptyException;
import java.nio.file.DirectoryStream;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.FileSystemLoopException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.NotDirectoryException;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.nio.file.attribute.BasicFileAttributes;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/**
 * The tree under a root. Directories come with their first file and go with their last, as they do
 * in an object store, so everything here allows for one vanishing at any moment.
 */
final class Directories {
  private static final int CREATE_ATTEMPTS = 10;

  private final Path root;

  // The deepest directory, at or above the root, that this process did not create.
  private volatile Path settled;
  private volatile @Nullable String mountType;

  Directories(Path root) throws IOException {
    Path absolute = root.toAbsolutePath();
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
    Path rest =
        absolute.equals(existing)
            ? null
            : absolute.subpath(existing.getNameCount(), absolute.getNameCount());
    this.root = rest == null ? settled : settled.resolve(rest).normalize();
  }

  Path root() {
    return root;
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

  /** Creates a file that must not exist yet, with the directories above it. */
  FileChannel createFile(Path path) throws IOException {
    for (int attempt = 1; ; attempt++) {
      try {
        if (attempt > 1) {
          createDirectories(requireNonNull(path.getParent()));
        }
        return FileChannel.open(path, StandardOpenOption.CREATE_NEW, StandardOpenOption.WRITE);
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

  List<String> children(String prefix) throws IOException {
    List<String> names = new ArrayList<>();
    for (Path entry : entries(prefix)) {
      String name = entry.getFileName().toString();
      if (!name.startsWith(ExclusiveCreate.TEMPORARY)) {
        attributes(entry).ifPresent(found -> names.add(found.isDirectory() ? name + "/" : name));
      }
    }
    return names;
  }

  List<String> names(String prefix) throws IOException {
    List<String> names = new ArrayList<>();
    for (Path entry : entries(prefix)) {
      names.add(entry.getFileName().toString());
    }
    names.removeIf(name -> name.startsWith(ExclusiveCreate.TEMPORARY));
    return names;
  }

  private List<Path> entries(String prefix) throws IOException {
    try {
      return entries(resolve(prefix));
    } catch (FileSystemLoopException e) {
      return List.of();
    }
  }

  private List<Path> entries(Path directory) throws IOException {
    List<Path> entries = new ArrayList<>();
    try (DirectoryStream<Path> stream = Files.newDirectoryStream(directory)) {
      stream.forEach(entries::add);
    } catch (DirectoryIteratorException e) {
      allowAbsence(directory, requireNonNull(e.getCause()));
    } catch (IOException e) {
      allowAbsence(directory, e);
    }
    return entries;
  }

  /** Only a root that does not exist is empty. Any other trouble with it is an error. */
  private void allowAbsence(Path path, IOException e) throws IOException {
    boolean goneOrNoDirectory = e instanceof NotDirectoryException || LocalFiles.meansStale(e);
    if (!(e instanceof NoSuchFileException || (goneOrNoDirectory && !path.equals(root)))) {
      throw e;
    }
  }

  private Optional<BasicFileAttributes> attributes(Path path) throws IOException {
    try {
      return Optional.of(Files.readAttributes(path, BasicFileAttributes.class, NOFOLLOW_LINKS));
    } catch (IOException e) {
      allowAbsence(path, e);
      return Optional.empty();
    }
  }

  List<BlobInfo> walk(String prefix) throws IOException {
    List<BlobInfo> blobs = new ArrayList<>();
    try {
      Path top = resolve(prefix);
      if (Files.isDirectory(top, NOFOLLOW_LINKS)) {
        walk(top, blobs);
      }
    } catch (FileSystemLoopException e) {
      return List.of();
    }
    return blobs;
  }

  private void walk(Path path, List<BlobInfo> blobs) throws IOException {
    BasicFileAttributes found = attributes(path).orElse(null);
    if (found == null) {
      return;
    }
    List<Path> entries = found.isDirectory() ? entries(path) : List.of();
    for (Path entry : entries) {
      walk(entry, blobs);
    }
    if (entries.isEmpty() && !path.equals(root)) {
      String key = LocalFiles.nameOf(root, path) + (found.isDirectory() ? "/" : "");
      blobs.add(
          new BlobInfo(
              key, found.isDirectory() ? 0 : found.size(), found.lastModifiedTime().toInstant()));
    }
  }

  void delete(Collection<String> keys) throws IOException {
    Map<Path, List<String>> byDirectory = new HashMap<>();
    for (String key : keys) {
      int cut = key.lastIndexOf('/', key.length() - 2) + 1;
      // Only the directory is checked for links: a link itself is simply removed.
      byDirectory
          .computeIfAbsent(resolve(key.substring(0, cut)), d -> new ArrayList<>())
          .add(key.substring(cut));
    }
    IOException failure = null;
    Set<Path> changed = new HashSet<>();
    for (Map.Entry<Path, List<String>> group : byDirectory.entrySet()) {
      for (String name : group.getValue()) {
        try {
          deleteEntry(group.getKey(), name);
        } catch (IOException e) {
          failure = Objects.requireNonNullElse(failure, e);
        }
      }
      changed.add(prune(group.getKey()));
    }
    for (Path directory : changed) {
      sync(directory);
    }
    if (failure != null) {
      throw failure;
    }
  }

  private void deleteEntry(Path directory, String name) throws IOException {
    if (name.indexOf(0xFFFD) >= 0) {
      // A name that this locale cannot decode is reachable only through a listing's own path.
      for (Path entry : entries(directory)) {
        if (entry.getFileName().toString().equals(name.replace("/", ""))) {

          Files.deleteIfExists(entry);
        }
      }
      return;
    }
    Path path;
    try {
      path = LocalFiles.resolve(directory, name);
    } catch (FileSystemLoopException e) {
      path = directory.resolve(name);
    }
    try {
      Files.deleteIfExists(path);
    } catch (DirectoryNotEmptyException refilled) {
      return;
    }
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

  void syncTree(String prefix) throws IOException {
    Path top = resolve(prefix);
    syncBelow(top);
    syncUpwards(top);
  }

  private void syncBelow(Path directory) throws IOException {
    for (Path entry : entries(directory)) {
      if (Files.isDirectory(entry, NOFOLLOW_LINKS)) {
        syncBelow(entry);
        sync(entry);
      }
    }
  }

  /** Syncs a directory and all above it that may be new, whoever made them. */
  void syncUpwards(Path directory) throws IOException {
    Path top = settled;
    for (Path current = directory;
        current != null && current.startsWith(top);
        current = current.getParent()) {
      sync(current);
    }
    settled = root;
  }

  private static void sync(Path directory) throws IOException {
    try {
      LocalFiles.syncDirectory(directory);
    } catch (NoSuchFileException gone) {
      return;
    }
  }
}
