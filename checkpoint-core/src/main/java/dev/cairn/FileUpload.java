package dev.cairn;

import dev.cairn.spi.BlobWriter;
import dev.cairn.spi.LocalFiles;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.ClosedChannelException;
import java.nio.channels.WritableByteChannel;
import java.nio.file.FileAlreadyExistsException;
import org.jspecify.annotations.Nullable;

/** One file on its way to the backend, checksummed as it passes. */
final class FileUpload implements WritableByteChannel {
  private final Root root;
  private final String id;
  private final String name;
  private final long expectedSize;
  private final boolean shared;
  private final BlockChecksums checksums = new BlockChecksums();

  // Null once it has ended, and while another rank is writing the same name.
  private @Nullable BlobWriter writer;
  private @Nullable StoredFile result;
  private @Nullable IOException failure;
  private boolean open = true;

  /**
   * Opens the file.
   *
   * @param shared whether another rank may write the same name. Only one copy is then stored, and
   *     the chief compares everybody's checksums.
   */
  FileUpload(Root root, String id, String name, long expectedSize, boolean shared) {
    this.root = root;
    this.id = id;
    this.name = name;
    this.expectedSize = expectedSize;
    this.shared = shared;
  }

  synchronized FileUpload open() throws IOException {
    try {
      writer = root.backend().write(Layout.file(id, name), expectedSize);
    } catch (IOException e) {
      fail(e);
    }
    return this;
  }

  @Override
  public synchronized int write(ByteBuffer bytes) throws IOException {
    if (!open) {
      throw new ClosedChannelException();
    }
    int count = bytes.remaining();
    if (expectedSize >= 0 && checksums.size() + count > expectedSize) {
      fail(wrongSize(checksums.size() + count));
    }
    while (bytes.hasRemaining()) {
      ByteBuffer piece = bytes.slice(bytes.position(), Math.min(bytes.remaining(), Scratch.SIZE));
      bytes.position(bytes.position() + piece.remaining());
      checksums.update(piece);
      try {
        if (writer != null) {
          writer.write(piece);
        }
      } catch (IOException | RuntimeException e) {
        fail(e);
      }
    }
    return count;
  }

  @Override
  public synchronized boolean isOpen() {
    return open;
  }

  @Override
  public synchronized void close() throws IOException {
    if (!open) {
      return;
    }
    if (expectedSize >= 0 && checksums.size() != expectedSize) {
      fail(wrongSize(checksums.size()));
    }
    StoredFile file = checksums.finish(name);
    try {
      if (writer != null) {
        writer.finish(file.checksum());
      }
      release();
    } catch (IOException | RuntimeException e) {
      fail(e);
    }
    open = false;
    result = file;
  }

  private IOException wrongSize(long size) {
    return new IOException("it was to have " + expectedSize + " bytes, but got " + size);
  }

  private void fail(Exception cause) throws IOException {
    try {
      release();
    } catch (IOException e) {
      cause.addSuppressed(e);
    }
    if (!(shared && cause instanceof FileAlreadyExistsException)) {
      open = false;
      failure =
          new IOException(
              "Cannot write %s in %s: %s"
                  .formatted(name, root.describe(id), LocalFiles.reason(cause)),
              cause);
      throw failure;
    }
  }

  private void release() throws IOException {
    BlobWriter ending = writer;
    writer = null;
    if (ending != null) {
      ending.close();
    }
  }

  /** Ends the file without storing it. Does nothing to one that is complete. */
  synchronized void abandon() throws IOException {
    open = false;
    release();
  }

  synchronized StoredFile result() throws IOException {
    if (failure != null) {
      throw new IOException(failure.getMessage(), failure);
    } else if (result == null) {
      throw new IOException(
          "Cannot commit "
              + root.describe(id)
              + ": "
              + name
              + (open ? " is still open" : " was not written whole"));
    }
    return result;
  }
}
