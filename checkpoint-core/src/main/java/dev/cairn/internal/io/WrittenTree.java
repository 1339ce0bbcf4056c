package dev.cairn.internal.io;

import static java.nio.file.LinkOption.NOFOLLOW_LINKS;
import static java.nio.file.attribute.PosixFilePermission.GROUP_EXECUTE;
import static java.nio.file.attribute.PosixFilePermission.OTHERS_EXECUTE;
import static java.nio.file.attribute.PosixFilePermission.OWNER_EXECUTE;
import static java.nio.file.attribute.PosixFilePermission.OWNER_WRITE;

import dev.cairn.internal.format.Names;
import dev.cairn.internal.shared.LocalFiles;
import java.io.IOException;
import java.io.InputStream;
import java.nio.channels.Channels;
import java.nio.channels.FileChannel;
import java.nio.file.DirectoryStream;
import java.nio.file.FileSystemException;
import java.nio.file.FileSystems;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermission;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Takes over a directory that a save has written, so that its script can no longer change it. */
public final class WrittenTree {
  private static final Logger log = LoggerFactory.getLogger(WrittenTree.class);
  private static final Optional<Set<PosixFilePermission>> PRIVATE =
      Optional.of(PosixFilePermissions.fromString("rw-------"));
  private static final Set<String> USUAL_MODES = Set.of("rw-r--r--", "rw-rw-r--", "rw-rw-rw-");

  private WrittenTree() {}

  /**
   * Replaces each link by a copy, and returns the files. Those with a usual mode have none, so that
   * they follow the umask wherever they go.
   *
   * @throws IllegalArgumentException if a name breaks the format's rules, or the writer still has a
   *     file open
   */
  public static LocalTree settle(Path directory, long writer) throws IOException {
    Path top = directory.toRealPath();
    checkClosed(top, writer);
    LocalTree tree = LocalTree.scan(top);
    Names.checkResources(tree.names());
    List<LocalTree.Source> files = new ArrayList<>();
    for (LocalTree.Source file : tree.files()) {
      boolean linked = file.isLink() || linksTo(file.path()) > 1;
      if (linked) {
        replaceByCopy(file);
      } else if (file.name().endsWith(".safetensors") && file.mode().equals(PRIVATE)) {
        followUmask(file.path());
      }
      files.add(
          new LocalTree.Source(
              file.name(),
              file.path(),
              file.path(),
              linked ? Files.size(file.path()) : file.size(),
              LocalTree.modeOf(file.path())
                  .filter(mode -> !USUAL_MODES.contains(PosixFilePermissions.toString(mode)))));
    }
    return new LocalTree(tree.directories(), files);
  }

  /** What is still in a stream's buffer would be missing. Only Linux lists a process's files. */
  private static void checkClosed(Path top, long writer) throws IOException {
    Path descriptors = Path.of("/proc", Long.toString(writer), "fd");
    if (!top.getFileSystem().equals(FileSystems.getDefault()) || !Files.isReadable(descriptors)) {
      return;
    }
    try (DirectoryStream<Path> all = Files.newDirectoryStream(descriptors)) {
      for (Path descriptor : all) {
        try {
          Path file = Files.readSymbolicLink(descriptor);
          // A descriptor's link is writable if the descriptor is.
          if (file.startsWith(top)
              && Files.getPosixFilePermissions(descriptor, NOFOLLOW_LINKS).contains(OWNER_WRITE)
              && Files.isRegularFile(file)) {
            throw new IllegalArgumentException(
                Names.quote(LocalFiles.nameOf(top, file))
                    + " is still open for writing. Close every file before the save ends");
          }
        } catch (FileSystemException e) {
          // It has been closed since the listing.
        }
      }
    }
  }

  private static int linksTo(Path file) throws IOException {
    return file.getFileSystem().supportedFileAttributeViews().contains("unix")
        ? (int) Files.getAttribute(file, "unix:nlink")
        : 1;
  }

  /** Not every mount can rename, so the old content is held open while its name is reused. */
  private static void replaceByCopy(LocalTree.Source link) throws IOException {
    try (InputStream content = Files.newInputStream(link.content())) {
      Files.delete(link.path());
      try (FileChannel copy = LocalFiles.create(link.path(), link.mode())) {
        content.transferTo(Channels.newOutputStream(copy));
      }
    }
  }

  /**
   * The safetensors library writes through a private temporary file, whose mode nobody chose. Java
   * cannot ask for the umask, but a new directory shows it.
   */
  private static void followUmask(Path file) throws IOException {
    Path probe = Files.createDirectory(file.resolveSibling("." + Names.newNonce()));
    try {
      Set<PosixFilePermission> mode = Files.getPosixFilePermissions(probe);
      mode.removeAll(Set.of(OWNER_EXECUTE, GROUP_EXECUTE, OTHERS_EXECUTE));
      Files.setPosixFilePermissions(file, mode);
    } catch (FileSystemException e) {
      log.debug("Cannot change the mode of {}", file, e);
    } finally {
      Files.delete(probe);
    }
  }
}
