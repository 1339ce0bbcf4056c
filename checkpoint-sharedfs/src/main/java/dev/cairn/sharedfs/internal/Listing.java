package dev.cairn.sharedfs.internal;

import static java.nio.file.LinkOption.NOFOLLOW_LINKS;
import static java.util.Objects.requireNonNull;

import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.spi.BlobInfo;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.AccessDeniedException;
import java.nio.file.FileSystemLoopException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.NotDirectoryException;
import java.nio.file.Path;
import java.nio.file.attribute.BasicFileAttributes;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.stream.Stream;

/** Lists what lies under a root, while other processes add to it and remove from it. */
record Listing(RootDirectory root) {
  private interface Look<T> {
    T take() throws IOException;
  }

  List<String> children(String prefix) throws IOException {
    List<String> names = new ArrayList<>();
    for (Path entry : visibleEntries(prefix)) {
      String name = entry.getFileName().toString();
      attributes(entry).ifPresent(found -> names.add(found.isDirectory() ? name + "/" : name));
    }
    return names;
  }

  List<String> names(String prefix) throws IOException {
    return visibleEntries(prefix).stream().map(entry -> entry.getFileName().toString()).toList();
  }

  private List<Path> visibleEntries(String prefix) throws IOException {
    try {
      return entries(root.resolve(prefix)).stream()
          .filter(entry -> !entry.getFileName().toString().startsWith(ExclusiveCreate.TEMPORARY))
          .toList();
    } catch (FileSystemLoopException e) {
      return List.of();
    }
  }

  List<Path> entries(Path directory) throws IOException {
    return ifPresent(directory, directory, () -> read(directory), true).orElse(List.of());
  }

  private static List<Path> read(Path directory) throws IOException {
    try (Stream<Path> entries = Files.list(directory)) {
      return entries.toList();
    } catch (UncheckedIOException e) {
      throw requireNonNull(e.getCause());
    }
  }

  private Optional<BasicFileAttributes> attributes(Path path) throws IOException {
    return ifPresent(
        path,
        Objects.requireNonNullElse(path.getParent(), path),
        () -> Files.readAttributes(path, BasicFileAttributes.class, NOFOLLOW_LINKS),
        true);
  }

  /**
   * Looks at a path that may be gone. On NFS, what another machine has removed fails once with a
   * stale handle, and a second look finds it absent or replaced. The root gets no second look: to
   * take its trouble for an empty store would start a job afresh.
   *
   * @param directory the directory whose permissions the look needs
   */
  private <T> Optional<T> ifPresent(Path path, Path directory, Look<T> look, boolean first)
      throws IOException {
    try {
      return Optional.of(look.take());
    } catch (NoSuchFileException e) {
      return Optional.empty();
    } catch (IOException e) {
      boolean noDirectory = e instanceof NotDirectoryException;
      if (path.equals(root.path()) || !(first || noDirectory)) {
        throw e;
      }
      if (e instanceof AccessDeniedException && !root.regainAccess(directory)) {
        throw e;
      }
      return noDirectory ? Optional.empty() : ifPresent(path, directory, look, false);
    }
  }

  List<BlobInfo> walk(String prefix) throws IOException {
    List<BlobInfo> blobs = new ArrayList<>();
    try {
      Path top = root.resolve(prefix);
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
    if (entries.isEmpty() && !path.equals(root.path())) {
      String key = LocalFiles.nameOf(root.path(), path) + (found.isDirectory() ? "/" : "");
      long size = found.isDirectory() ? 0 : found.size();
      blobs.add(new BlobInfo(key, size, found.lastModifiedTime().toInstant()));
    }
  }
}
