package dev.cairn.sharedfs.internal;

import static java.util.Objects.requireNonNull;

import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.task.Workers;
import dev.cairn.spi.BlobWriter;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import java.util.function.BooleanSupplier;
import org.jspecify.annotations.Nullable;

/** Writes one file in place, from front to back, as even object-store mounts allow. */
final class FileBlobWriter implements BlobWriter {
  private static final long EARLY_SYNC_BYTES = 16 << 20;

  private final FileChannel channel;
  private final BooleanSupplier maySyncEarly;
  private long unsynced;
  private @Nullable FutureTask<Boolean> earlySync;

  /**
   * Takes over a channel.
   *
   * @param maySyncEarly whether the mount lets a file be written to after a sync
   */
  FileBlobWriter(FileChannel channel, BooleanSupplier maySyncEarly) {
    this.channel = channel;
    this.maySyncEarly = maySyncEarly;
  }

  @Override
  public void write(ByteBuffer bytes) throws IOException {
    while (bytes.hasRemaining()) {
      unsynced += channel.write(bytes);
    }
    // Left to itself, the kernel keeps gigabytes in memory, and the disk idles until the last sync.
    if (unsynced >= EARLY_SYNC_BYTES && (earlySync == null || earlySync.isDone())) {
      awaitEarlySync();
      unsynced = 0;
      if (maySyncEarly.getAsBoolean()) {
        earlySync =
            new FutureTask<>(
                () -> {
                  channel.force(false);
                  return true;
                });
        Workers.inBackground(earlySync);
      }
    }
  }

  /** Linux reports a failed write to one sync only, so no sync's failure may be dropped. */
  private void awaitEarlySync() throws IOException {
    try {
      if (earlySync != null) {
        earlySync.get();
      }
    } catch (ExecutionException e) {
      throw new IOException(LocalFiles.reason(requireNonNull(e.getCause())), e.getCause());
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new InterruptedIOException("Interrupted during a sync");
    }
  }

  @Override
  public void finish(int crc32c) throws IOException {
    awaitEarlySync();
    // On NFS, a full disk may show only here or in the close.
    channel.force(true);
    channel.close();
  }

  /** An abandoned file stays until its checkpoint is discarded; no manifest refers to it. */
  @Override
  public void close() throws IOException {
    channel.close();
  }
}
