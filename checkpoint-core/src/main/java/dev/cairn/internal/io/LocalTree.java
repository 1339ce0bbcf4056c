package dev.cairn.internal.io;

import static java.nio.file.LinkOption.NOFOLLOW_LINKS;

import dev.cairn.internal.format.Names;
import dev.cairn.internal.shared.LocalFiles;
import java.io.IOException;
import java.nio.file.DirectoryStream;
import java.nio.file.FileVisitResult;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.NotDirectoryException;
import java.nio.file.Path;
import java.nio.file.SimpleFileVisitor;
import java.nio.file.attribute.BasicFileAttributes;
import java.nio.file.attribute.PosixFilePermission;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.EnumSet;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** What a local directory holds, as the names that it would be stored under. */
public record LocalTree(List<String> directories, List<LocalTree.Source> files) {

  /**
   * One file to store.
   *
   * @param name its name in the checkpoint
   * @param path where it was found
   * @param content where its bytes are, which differs from the path for a symbolic link
   * @param size its size when it was found
   * @param mode its permissions, less those of anyone whom a directory inside the tree keeps out
   */
  public record Source(
      String name, Path path, Path content, long size, Optional<Set<PosixFilePermission>> mode) {
    public boolean isLink() {
      return !path.equals(content);
    }
  }

  /**
   * Lists a directory, refusing by name whatever is neither a file, a link to one, nor a folder.
   */
  public static LocalTree scan(Path directory) throws IOException {
    Path top = directory.toRealPath();
    if (!Files.isDirectory(top)) {
      throw new NotDirectoryException(directory.toString());
    }
    LocalTree tree = new LocalTree(new ArrayList<>(), new ArrayList<>());
    Files.walkFileTree(
        top,
        new SimpleFileVisitor<>() {
          /** What each directory on the way here leaves to the files in it. */
          private final Deque<Set<PosixFilePermission>> allowed = new ArrayDeque<>();

          @Override
          public FileVisitResult preVisitDirectory(Path path, BasicFileAttributes attributes)
              throws IOException {
            if (path.equals(top)) {
              allowed.push(EnumSet.allOf(PosixFilePermission.class));
            } else {
              tree.directories.add(tree.admit(LocalFiles.nameOf(top, path) + "/"));
              allowed.push(behind(path, allowed.element()));
            }
            return FileVisitResult.CONTINUE;
          }

          @Override
          public FileVisitResult postVisitDirectory(Path path, @Nullable IOException failure)
              throws IOException {
            allowed.pop();
            return super.postVisitDirectory(path, failure);
          }

          @Override
          public FileVisitResult visitFile(Path path, BasicFileAttributes attributes)
              throws IOException {
            tree.files.add(
                source(
                    tree.admit(LocalFiles.nameOf(top, path)), path, attributes, allowed.element()));
            return FileVisitResult.CONTINUE;
          }
        });
    return tree;
  }

  private String admit(String name) {
    Names.checkResource(name);
    Names.checkCount(directories.size() + files.size() + 1);
    return name;
  }

  public static Optional<Set<PosixFilePermission>> modeOf(Path path) throws IOException {
    return path.getFileSystem().supportedFileAttributeViews().contains("posix")
        ? Optional.of(Files.getPosixFilePermissions(path))
        : Optional.empty();
  }

  private static Set<PosixFilePermission> behind(Path directory, Set<PosixFilePermission> above)
      throws IOException {
    Set<PosixFilePermission> mode = modeOf(directory).orElse(above);
    Set<PosixFilePermission> left = EnumSet.copyOf(above);
    if (!mode.contains(PosixFilePermission.GROUP_EXECUTE)) {
      left.removeAll(PosixFilePermissions.fromString("---rwx---"));
    }
    if (!mode.contains(PosixFilePermission.OTHERS_EXECUTE)) {
      left.removeAll(PosixFilePermissions.fromString("------rwx"));
    }
    return left;
  }

  private static Source source(
      String name, Path path, BasicFileAttributes attributes, Set<PosixFilePermission> allowed)
      throws IOException {
    boolean link = attributes.isSymbolicLink() && Files.isRegularFile(path);
    if (link || attributes.isRegularFile()) {
      Optional<Set<PosixFilePermission>> mode = modeOf(path);
      mode.ifPresent(permissions -> permissions.retainAll(allowed));
      // The copy belongs to this user, who could read the source through its group, perhaps.
      mode.ifPresent(permissions -> permissions.add(PosixFilePermission.OWNER_READ));
      return link
          ? new Source(name, path, path.toRealPath(), Files.size(path), mode)
          : new Source(name, path, path, attributes.size(), mode);
    }
    String kind =
        !attributes.isSymbolicLink()
            ? "a special file"
            : Files.isDirectory(path)
                ? "a link to a directory"
                : Files.exists(path) ? "a link to a special file" : "a broken link";
    throw new IOException(
        Names.quote(name)
            + " is "
            + kind
            + ". Only files, directories and links to files can be stored");
  }

  public List<String> names() {
    return Stream.concat(directories.stream(), files.stream().map(Source::name)).toList();
  }

  public long totalBytes() {
    return files.stream().mapToLong(Source::size).sum();
  }

  /** Removes a file or a directory with all in it, whatever its permissions, following no link. */
  public static void delete(Path top) throws IOException {
    if (Files.isDirectory(top, NOFOLLOW_LINKS)) {
      LocalFiles.grantOwnerAccess(top);
      try (DirectoryStream<Path> entries = Files.newDirectoryStream(top)) {
        for (Path entry : entries) {
          delete(entry);
        }
      } catch (NoSuchFileException e) {
        // Somebody else has removed it.
      }
    }
    Files.deleteIfExists(top);
  }
}
