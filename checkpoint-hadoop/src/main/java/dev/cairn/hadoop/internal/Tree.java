package dev.cairn.hadoop.internal;

import java.io.FileNotFoundException;
import java.io.IOException;
import java.nio.file.AccessDeniedException;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.NoSuchFileException;
import java.util.List;
import java.util.Optional;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.ParentNotDirectoryException;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.PathIsNotEmptyDirectoryException;
import org.apache.hadoop.security.AccessControlException;

/** The directory of a store. Directories come with their first file and go with their last. */
record Tree(FileSystem files, Path root) {
  /** Something that Hadoop is asked. */
  interface Call<T> {
    T make() throws IOException;
  }

  Path resolve(String key) throws IOException {
    if (key.contains(":")) {
      throw new IOException("Cannot keep " + describe(key) + ": HDFS allows no colon in a name");
    }
    // Path's other constructors would parse the key as a URI.
    return key.isEmpty() ? root : new Path(root, new Path(null, null, key));
  }

  String describe(String key) {
    return root.toString().replaceFirst("/$", "") + "/" + key;
  }

  /**
   * Makes a call, and shortens its failure, which holds the NameNode's stack trace, to one line.
   */
  <T> T call(String action, String key, Call<T> call) throws IOException {
    try {
      return call.make();
    } catch (NoSuchFileException | FileAlreadyExistsException e) {
      throw e;
    } catch (IOException e) {
      String text =
          "Cannot "
              + action
              + " "
              + describe(key)
              + ": "
              + String.valueOf(e.getMessage()).lines().findFirst().orElse("");
      IOException explained =
          e instanceof AccessControlException
              ? new AccessDeniedException(null, null, text)
              : new IOException(text);
      explained.initCause(e);
      throw explained;
    }
  }

  /**
   * Looks at a path, and returns nothing if it is absent. HDFS calls a path below a file forbidden.
   */
  <T> Optional<T> ifPresent(Path path, Call<T> look) throws IOException {
    try {
      return Optional.of(look.make());
    } catch (FileNotFoundException e) {
      return Optional.empty();
    } catch (AccessControlException | ParentNotDirectoryException e) {
      if (path.depth() > root.depth() + 1 && !isDirectory(path.getParent())) {
        return Optional.empty();
      }
      throw e;
    }
  }

  Optional<FileStatus> status(Path path) throws IOException {
    return ifPresent(path, () -> files.getFileStatus(path));
  }

  private boolean isDirectory(Path path) throws IOException {
    return status(path).filter(FileStatus::isDirectory).isPresent();
  }

  List<FileStatus> entries(Path directory) throws IOException {
    List<FileStatus> found =
        ifPresent(directory, () -> List.of(files.listStatus(directory))).orElse(List.of());
    // The listing of a file is that file.
    boolean isFile = found.size() == 1 && found.get(0).getPath().depth() == directory.depth();
    if (isFile && directory.equals(root)) {
      throw new IOException("it is not a directory");
    }
    return isFile ? List.of() : found;
  }

  /** Removes a file, or a directory if it is empty. */
  boolean remove(Path path) throws IOException {
    try {
      return ifPresent(path, () -> files.delete(path, false)).isPresent();
    } catch (PathIsNotEmptyDirectoryException e) {
      return false;
    }
  }

  /** Removes a directory and those above it, while they are empty. */
  void prune(Path directory) throws IOException {
    for (Path each = directory; each.depth() > root.depth(); each = each.getParent()) {
      if (isDirectory(each) && !remove(each)) {
        return;
      }
    }
  }
}
