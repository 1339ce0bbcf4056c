package dev.cairn.spi;

import static java.util.Objects.requireNonNull;

import java.io.Closeable;
import java.io.EOFException;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.StandardOpenOption;
import org.jspecify.annotations.Nullable;

/**
 * The part that a stream is filling: on the heap, or in a temporary file if there is no room there.
 */
final class Part implements Closeable {
  private static final int FIRST_BUFFER_BYTES = 256 << 10;

  private final PartMemory memory;
  private final int size;
  private PartMemory.@Nullable Lease lease;
  private @Nullable FileChannel file;
  private int length;

  /**
   * Starts empty. One that may stay small begins with a small buffer, so that thousands cost
   * little.
   */
  Part(PartMemory memory, int size, boolean mayStaySmall) throws IOException {
    this.memory = memory;
    this.size = size;
    grow(mayStaySmall ? Math.min(size, FIRST_BUFFER_BYTES) : size);
  }

  boolean isFull() {
    return length == size;
  }

  /** Takes some of the bytes, and returns how many. */
  int fill(ByteBuffer bytes) throws IOException {
    if (lease != null && !lease.buffer().hasRemaining()) {
      grow(size);
    }
    int room =
        lease != null ? lease.buffer().remaining() : Math.min(size - length, FIRST_BUFFER_BYTES);
    int count = Math.min(room, bytes.remaining());
    append(bytes.slice(bytes.position(), count));
    bytes.position(bytes.position() + count);
    length += count;
    return count;
  }

  private void append(ByteBuffer bytes) throws IOException {
    if (lease != null) {
      lease.buffer().put(bytes);
    }
    while (bytes.hasRemaining()) {
      requireNonNull(file).write(bytes);
    }
  }

  private void grow(int capacity) throws IOException {
    try (PartMemory.Lease small = lease) {
      lease = null;
      lease = memory.forFilling(capacity, length);
      if (lease == null) {
        file =
            FileChannel.open(
                Files.createTempFile("cairn-part-", ""),
                StandardOpenOption.READ,
                StandardOpenOption.WRITE,
                StandardOpenOption.DELETE_ON_CLOSE);
      }
      if (small != null) {
        append(small.buffer().flip());
      }
    }
  }

  /** Hands the content over, ready to be read. */
  PartMemory.Lease take() throws IOException {
    if (lease == null) {
      lease = memory.forSending(length);
      ByteBuffer buffer = lease.buffer();
      while (buffer.position() < length) {
        // The JDK reads through a direct buffer of the same size, which it keeps for the thread.
        buffer.limit(Math.min(length, buffer.position() + FIRST_BUFFER_BYTES));
        if (requireNonNull(file).read(buffer, buffer.position()) < 0) {
          throw new EOFException("the temporary file of a part was cut short");
        }
      }
    }
    PartMemory.Lease full = lease.send();
    lease = null;
    full.buffer().flip();
    return full;
  }

  @Override
  public void close() throws IOException {
    if (lease != null) {
      lease.close();
    }
    if (file != null) {
      file.close();
    }
  }
}
