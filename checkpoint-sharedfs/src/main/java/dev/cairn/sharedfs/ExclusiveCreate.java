package dev.cairn.sharedfs;

import static java.util.Objects.requireNonNull;

import dev.cairn.spi.BlobWriter;
import dev.cairn.spi.LocalFiles;
import dev.cairn.spi.WriteRefusedException;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.FileSystemException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Optional;
import java.util.UUID;
import java.util.concurrent.atomic.AtomicReference;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Creates a small file so that one of several racers wins. A hard link to a synced temporary file
 * does that in one step; a rename would replace the winner. Without links the file is created under
 * its own name, and Cairn's readers allow for finding it half-written.
 */
final class ExclusiveCreate {
  static final String TEMPORARY = ".cairn-tmp-";

  private static final Logger log = LoggerFactory.getLogger(ExclusiveCreate.class);

  private final Directories directories;
  private final String location;
  private final AtomicReference<@Nullable String> caveat = new AtomicReference<>();

  ExclusiveCreate(Directories directories, String location) {
    this.directories = directories;
    this.location = location;
  }

  Optional<String> caveat() {
    return Optional.ofNullable(caveat.get());
  }

  boolean create(Path path, byte[] content) throws IOException {
    boolean created = caveat.get() == null ? link(path, content) : writeNew(path, content);
    // Even a loser syncs: the winner may be its own earlier attempt, which failed just here.
    directories.syncUpwards(requireNonNull(path.getParent()));
    return created;
  }

  private boolean link(Path path, byte[] content) throws IOException {
    // Not createTempFile, which ignores the umask, so that team-mates could not read the result.
    Path temporary = path.resolveSibling(TEMPORARY + UUID.randomUUID());
    writeNew(temporary, content);
    try {
      Files.createLink(path, temporary);
      return true;
    } catch (FileAlreadyExistsException e) {
      return false;
    } catch (UnsupportedOperationException e) {
      noteNoLinks();
      return writeNew(path, content);
    } catch (FileSystemException e) {
      if (!LocalFiles.meansUnsupported(e)) {
        throw e;
      }
      noteNoLinks();
      return writeNew(path, content);
    } finally {
      try {
        Files.deleteIfExists(temporary);
      } catch (IOException e) {
        log.debug("Cannot remove {}", temporary, e);
      }
    }
  }

  private boolean writeNew(Path path, byte[] content) throws IOException {
    FileChannel channel;
    try {
      channel = directories.createFile(path);
    } catch (FileAlreadyExistsException e) {
      return false;
    } catch (IOException e) {
      directories.prune(requireNonNull(path.getParent()));
      throw new WriteRefusedException("Cannot create " + LocalFiles.reason(e), e);
    }
    try (BlobWriter writer = new FileBlobWriter(channel, () -> false)) {
      writer.write(ByteBuffer.wrap(content));
      writer.finish(0);
      return true;
    } catch (IOException e) {
      try {
        Files.deleteIfExists(path);
        directories.prune(requireNonNull(path.getParent()));
      } catch (IOException stillThere) {
        e.addSuppressed(stillThere);
        throw e;
      }
      throw new WriteRefusedException(
          "Cannot write in " + path.getParent() + ": " + LocalFiles.reason(e), e);
    }
  }

  private void noteNoLinks() {
    String type = directories.mountType();
    String text =
        (location
            + " is on a mount ("
            + type
            + ") without hard links. Checkpoints are still all or nothing,"
            + " but two machines that take the same id or run at the same instant may both win");
    if (caveat.compareAndSet(null, text)) {
      log.warn(text);
    }
  }
}
