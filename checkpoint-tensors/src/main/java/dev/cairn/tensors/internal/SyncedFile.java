package dev.cairn.tensors.internal;

import dev.cairn.internal.task.Workers;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.channels.WritableByteChannel;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;

/**
 * A new file that is synced while it is written, so that the disk works while the rest is produced.
 * Each write takes all that it is given, as a draft's does.
 */
final class SyncedFile implements WritableByteChannel {
  private static final long BYTES_BETWEEN_SYNCS = 16 << 20;

  /** The JDK writes a heap buffer through a native one of the same size, which it keeps. */
  private static final int BYTES_AT_ONCE = 1 << 20;

  private final FileChannel file;
  private CompletableFuture<?> syncing = CompletableFuture.completedFuture(true);
  private long size;
  private long sizeAtLastSync;

  SyncedFile(Path path) throws IOException {
    file = FileChannel.open(path, StandardOpenOption.CREATE_NEW, StandardOpenOption.WRITE);
  }

  long size() {
    return size;
  }

  @Override
  public int write(ByteBuffer bytes) throws IOException {
    int count = bytes.remaining();
    while (bytes.hasRemaining()) {
      int written =
          file.write(bytes.slice(bytes.position(), Math.min(BYTES_AT_ONCE, bytes.remaining())));
      bytes.position(bytes.position() + written);
      size += written;
      if (size - sizeAtLastSync >= BYTES_BETWEEN_SYNCS && syncing.isDone()) {
        awaitSync();
        sizeAtLastSync = size;
        syncing = CompletableFuture.runAsync(this::syncData, Workers::inBackground);
      }
    }
    return count;
  }

  private void syncData() {
    try {
      file.force(false);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  /** The system reports a lost write only once, so no sync's failure may go unheard. */
  private void awaitSync() throws IOException {
    try {
      syncing.join();
    } catch (CompletionException e) {
      throw e.getCause() instanceof UncheckedIOException failure
          ? failure.getCause()
          : new IOException(e);
    }
  }

  void sync() throws IOException {
    awaitSync();
    file.force(true);
  }

  @Override
  public boolean isOpen() {
    return file.isOpen();
  }

  @Override
  public void close() throws IOException {
    file.close();
  }
}
