package dev.cairn.internal.io;

import static java.nio.file.LinkOption.NOFOLLOW_LINKS;

import dev.cairn.internal.format.Names;
import dev.cairn.spi.LocalFiles;
import java.io.IOException;
import java.nio.file.DirectoryStream;
import java.nio.file.FileVisitResult;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.NotDirectoryException;
import java.nio.file.Path;
import java.nio.file.SimpleFileVisitor;
import java.nio.file.attribute.BasicFileAttributes;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;

/** What a local directory holds, as the names that it would be stored under. */
public record LocalTree(List<String> directories, List<LocalTree.Source> files) {

  /**
   * One file to store.
   *
   * @param name its name in the checkpoint
   * @param path where it was found
   * @param content where its bytes are, which differs from the path for a symbolic link
   * @param size its size when it was found
   */
  public record Source(String name, Path path, Path content, long size) {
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
          @Override
          public FileVisitResult preVisitDirectory(Path path, BasicFileAttributes attributes) {
            if (!path.equals(top)) {
              tree.directories.add(tree.admit(LocalFiles.nameOf(top, path) + "/"));
            }
            return FileVisitResult.CONTINUE;
          }

          @Override
          public FileVisitResult visitFile(Path path, BasicFileAttributes attributes)
              throws IOException {
            tree.files.add(source(tree.admit(LocalFiles.nameOf(top, path)), path, attributes));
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

  private static Source source(String name, Path path, BasicFileAttributes attributes)
      throws IOException {
    if (attributes.isRegularFile()) {
      return new Source(name, path, path, attributes.size());
    } else if (attributes.isSymbolicLink() && Files.isRegularFile(path)) {
      return new Source(name, path, path.toRealPath(), Files.size(path));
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
