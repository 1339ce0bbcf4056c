package dev.cairn.sharedfs.internal;

import static java.util.Objects.requireNonNull;

import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.spi.BlobWriter;
import dev.cairn.spi.WriteRefusedException;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.nio.channels.Channels;
import java.nio.channels.FileChannel;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.FileSystemException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.Arrays;
import java.util.UUID;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Creates a small file so that one of several racers wins. A hard link to a synced temporary file
 * does that in one step; a rename would replace the winner. Without links the file is created under
 * its own name, and Cairn's readers allow for finding it half-written.
 */
record ExclusiveCreate(RootDirectory root, DirectorySync directories, MountFeature links) {
  static final String TEMPORARY = ".cairn-tmp-";

  private static final Logger log = LoggerFactory.getLogger(ExclusiveCreate.class);

  boolean create(Path path, byte[] content) throws IOException {
    boolean created =
        links.isMissing() ? writeNew(path, content, true) : linkOrWrite(path, content);
    // Even a loser syncs: the winner may be its own earlier attempt, which failed just here.
    directories.syncUpwards(requireNonNull(path.getParent()));
    return created;
  }

  private boolean linkOrWrite(Path path, byte[] content) throws IOException {
    try {
      return link(path, content);
    } catch (FileSystemException | UnsupportedOperationException e) {
      // Two probes, so that a passing fault does not give up the one-winner guarantee for good.
      if (!links.confirmMissing(() -> cannotLink(path, 2))) {
        throw e;
      }
      return writeNew(path, content, true);
    }
  }

  private boolean link(Path path, byte[] content) throws IOException {
    // Not createTempFile, which ignores the umask, so that team-mates could not read the result.
    Path temporary = path.resolveSibling(TEMPORARY + UUID.randomUUID());
    writeNew(temporary, content, false);
    try {
      Files.createLink(path, temporary);
      links.worked();
      return true;
    } catch (FileAlreadyExistsException e) {
      return false;
    } finally {
      discard(temporary);
    }
  }

  /** Returns whether each of several new files beside this one can be created, but not linked. */
  private boolean cannotLink(Path beside, int probes) throws IOException {
    Path probe = beside.resolveSibling(TEMPORARY + UUID.randomUUID());
    try {
      link(probe, new byte[0]);
      return false;
    } catch (FileSystemException | UnsupportedOperationException e) {
      // A sweep that takes the file away says nothing about links.
      return !(e instanceof NoSuchFileException) && (probes == 1 || cannotLink(beside, probes - 1));
    } finally {
      discard(probe);
    }
  }

  private static void discard(Path temporary) {
    try {
      Files.deleteIfExists(temporary);
    } catch (IOException e) {
      log.debug("Cannot remove {}", temporary, e);
    }
  }

  /**
   * On a mount of a bucket, two machines can both create a file, and the second to flush it gets an
   * error. The name is then the winner's, whose content may even be the same as the loser's.
   */
  private static boolean isTakenAfter(IOException failure, Path path, byte[] content)
      throws IOException {
    try (InputStream in = Files.newInputStream(path)) {
      byte[] found = in.readNBytes(content.length + 1);
      int difference = Arrays.mismatch(found, content);
      if (difference < 0) {
        // It may be this very write, in the cache alone. After a failed sync, only a new write is
        // synced.
        try (FileChannel file = FileChannel.open(path, StandardOpenOption.WRITE)) {
          Channels.newOutputStream(file).write(content);
          file.force(true);
        }
      }
      return difference != found.length;
    } catch (NoSuchFileException e) {
      return false;
    } catch (IOException unreadable) {
      failure.addSuppressed(unreadable);
      throw failure;
    }
  }

  /**
   * Returns false if the name is taken.
   *
   * @param contested whether others may want the name too
   */
  private boolean writeNew(Path path, byte[] content, boolean contested) throws IOException {
    FileChannel channel;
    try {
      channel = root.createFile(path);
    } catch (FileAlreadyExistsException e) {
      return false;
    } catch (IOException e) {
      root.prune(requireNonNull(path.getParent()));
      throw new WriteRefusedException("Cannot create " + LocalFiles.reason(e), e);
    }
    try (BlobWriter writer = new FileBlobWriter(channel, () -> false)) {
      writer.write(ByteBuffer.wrap(content));
      writer.finish(0);
      return true;
    } catch (IOException e) {
      if (contested && isTakenAfter(e, path, content)) {
        return false;
      }
      try {
        Files.deleteIfExists(path);
        root.prune(requireNonNull(path.getParent()));
      } catch (IOException stillThere) {
        e.addSuppressed(stillThere);
        throw e;
      }
      throw new WriteRefusedException(
          "Cannot write in " + path.getParent() + ": " + LocalFiles.reason(e), e);
    }
  }
}
