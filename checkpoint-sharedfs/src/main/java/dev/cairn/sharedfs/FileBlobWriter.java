package dev.cairn.sharedfs;

import dev.cairn.spi.BlobWriter;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;

/** Writes one file in place, from front to back, as even object-store mounts allow. */
final class FileBlobWriter implements BlobWriter {
  private final FileChannel channel;

  FileBlobWriter(FileChannel channel) {
    this.channel = channel;
  }

  @Override
  public void write(ByteBuffer bytes) throws IOException {
    while (bytes.hasRemaining()) {
      channel.write(bytes);
    }
  }

  @Override
  public void finish(int crc32c) throws IOException {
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
