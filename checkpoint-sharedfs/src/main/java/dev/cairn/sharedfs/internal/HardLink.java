package dev.cairn.sharedfs.internal;

import static java.nio.file.LinkOption.NOFOLLOW_LINKS;
import static java.util.Objects.requireNonNull;

import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.spi.CopySource;
import java.io.File;
import java.io.IOException;
import java.nio.channels.FileChannel;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.FileSystemException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Gives a stored file a second name. */
record HardLink(RootDirectory root) {
  private static final Logger log = LoggerFactory.getLogger(HardLink.class);

  /**
   * Returns false if the source is gone, or the system refuses, as it may for another user's file.
   */
  boolean create(CopySource source, String key) throws IOException {
    Path link = root.resolve(key);
    Path original;
    try {
      original = root.resolve(source.key());
      if (!Files.isRegularFile(original, NOFOLLOW_LINKS)) {
        return false;
      }
      link(link, original);
    } catch (FileAlreadyExistsException e) {
      throw e;
    } catch (FileSystemException | UnsupportedOperationException e) {
      log.debug("Cannot link {} to {}", link, source.key(), e);
      // NFS can report a failure after a success.
      remove(link);
      return false;
    }
    boolean sound = false;
    try {
      source.verify();
      sound = isSame(original, link) && LocalFiles.freshen(link);
      if (sound) {
        sync(link);
      }
      return sound;
    } finally {
      if (!sound) {
        remove(link);
      }
    }
  }

  private void link(Path link, Path original) throws IOException {
    try {
      root.create(link, path -> Files.createLink(path, original));
    } catch (FileAlreadyExistsException e) {
      // NFS sends a request again if its reply is lost, and the second finds the work of the first.
      if (!isSame(original, link)) {
        throw e;
      }
    }
  }

  /** The name may have passed to another file since the link was made. */
  private static boolean isSame(Path original, Path link) throws IOException {
    try {
      return Files.isSameFile(original, link);
    } catch (NoSuchFileException e) {
      return false;
    }
  }

  /**
   * Another tool may have copied the source in without a sync. Windows syncs only what is open for
   * writing.
   */
  private static void sync(Path file) throws IOException {
    try (FileChannel channel =
        FileChannel.open(
            file,
            File.separatorChar == '\\' ? StandardOpenOption.WRITE : StandardOpenOption.READ)) {
      channel.force(true);
    }
  }

  private void remove(Path link) throws IOException {
    Files.deleteIfExists(link);
    root.prune(requireNonNull(link.getParent()));
  }
}
