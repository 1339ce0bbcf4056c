package dev.cairn.spi;

import java.io.Closeable;
import java.io.IOException;
import java.nio.ByteBuffer;

/**
 * One blob being written, by one thread at a time. {@code close()} without {@link #finish} abandons
 * it, so that an exception in the caller never publishes a truncated blob.
 */
public interface BlobWriter extends Closeable {
  /** Appends all the remaining bytes. The buffer is the caller's again when this returns. */
  void write(ByteBuffer bytes) throws IOException;

  /**
   * Completes the blob and makes its content durable.
   *
   * @param crc32c the checksum of all that was written, for a server to check
   */
  void finish(int crc32c) throws IOException;
}
