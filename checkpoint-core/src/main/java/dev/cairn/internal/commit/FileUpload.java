package dev.cairn.internal.commit;

import dev.cairn.internal.format.BlockChecksums;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.StoredFile;
import dev.cairn.internal.io.PooledBuffer;
import dev.cairn.internal.io.Progress;
import dev.cairn.internal.request.NoAnswerException;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.task.Io;
import dev.cairn.spi.BlobWriter;
import java.io.Closeable;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.nio.ByteBuffer;
import java.nio.channels.ClosedChannelException;
import java.nio.channels.ReadableByteChannel;
import java.nio.channels.WritableByteChannel;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.attribute.PosixFilePermission;
import java.util.Optional;
import java.util.Set;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** One file on its way to the backend, checksummed as it passes. */
public final class FileUpload implements WritableByteChannel {
  private final OpenStore store;
  private final String id;
  private final String name;
  private final long expectedSize;
  private final boolean shared;
  private final BlockChecksums checksums;

  // Null once it has ended, and while another rank is writing the same name.
  private @Nullable BlobWriter writer;
  private @Nullable StoredFile result;
  private @Nullable IOException failure;
  private boolean open = true;
  private Optional<Set<PosixFilePermission>> mode = Optional.empty();
  private Consumer<ByteBuffer> watcher = Divergence.UNWATCHED;

  /**
   * Opens the file.
   *
   * @param shared whether another rank may write the same name. Only one copy is then stored, and
   *     the chief compares everybody's checksums.
   */
  public FileUpload(OpenStore store, String id, String name, long expectedSize, boolean shared) {
    this(store, id, name, expectedSize, shared, StoredFile.BLOCK_SIZE);
  }

  FileUpload(
      OpenStore store, String id, String name, long expectedSize, boolean shared, int blockSize) {
    this.checksums = new BlockChecksums(blockSize);
    this.store = store;
    this.id = id;
    this.name = name;
    this.expectedSize = expectedSize;
    this.shared = shared;
  }

  /** Sets the most that the file may allow, before it is opened. */
  synchronized FileUpload withMode(Optional<Set<PosixFilePermission>> most) {
    mode = most;
    return this;
  }

  /** Sets who sees the bytes as they pass. */
  synchronized FileUpload watchedBy(Consumer<ByteBuffer> newWatcher) {
    watcher = newWatcher;
    return this;
  }

  public synchronized FileUpload open() throws IOException {
    String key = Layout.file(id, name);
    try {
      writer =
          mode.isPresent()
              ? store.backend().write(key, expectedSize, mode.get())
              : store.backend().write(key, expectedSize);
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
      ByteBuffer piece =
          bytes.slice(bytes.position(), Math.min(bytes.remaining(), PooledBuffer.SIZE));
      bytes.position(bytes.position() + piece.remaining());
      watcher.accept(piece);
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
    StoredFile file = checksums.finish(name).withMode(mode);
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

  /** Completes the file with content that came about in the store. */
  synchronized void adopt(StoredFile file) {
    open = false;
    result = file;
  }

  /** Fails the file and throws, unless another rank has merely taken its name. */
  synchronized void fail(Exception cause) throws IOException {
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
                  .formatted(name, store.describe(id), LocalFiles.reason(cause)),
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

  public synchronized StoredFile result() throws IOException {
    if (failure != null) {
      throw new IOException(failure.getMessage(), failure);
    } else if (result == null) {
      throw new IOException(
          "Cannot commit %s: %s %s"
              .formatted(
                  store.describe(id), name, open ? "is still open" : "was not written whole"));
    }
    return result;
  }

  /** Opens the file, fills it from a source and completes it. */
  void copy(Io.Call<ReadableByteChannel> opener, Progress progress) throws IOException {
    try (ReadableByteChannel source = opener.call();
        Closeable unused = this::abandon;
        PooledBuffer pooled = new PooledBuffer()) {
      open();
      ByteBuffer buffer = pooled.take(PooledBuffer.SIZE);
      while (source.read(buffer.clear()) >= 0) {
        progress.add(write(buffer.flip()));
      }
      close();
    }
  }

  /**
   * A local write that fails has ended, unless it was left behind. A remote one may be on its way.
   */
  synchronized boolean mayStillLand() throws IOException {
    return failure != null
        && (failure.getCause() instanceof InterruptedIOException
            || failure.getCause() instanceof NoAnswerException
            || store.backend().localPath(Layout.directory(id)).isEmpty());
  }
}
