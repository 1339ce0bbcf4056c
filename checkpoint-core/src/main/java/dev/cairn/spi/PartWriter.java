package dev.cairn.spi;

import static java.util.Objects.requireNonNull;

import dev.cairn.internal.task.Workers;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.Future;
import org.jspecify.annotations.Nullable;

/** Cuts a stream into parts, and sends each while the next one fills. */
final class PartWriter implements BlobWriter {
  private static final int FIRST_BUFFER_BYTES = 256 << 10;

  private final Transfers transfers;
  private final Transfers.Upload upload;
  private final long size;
  private final List<Future<?>> sent = new ArrayList<>();
  private @Nullable ByteBuffer buffer;
  private long written;
  private boolean begun;
  private boolean complete;
  private volatile boolean givenUp;

  PartWriter(Transfers transfers, Transfers.Upload upload, long size) {
    this.transfers = transfers;
    this.upload = upload;
    this.size = size;
  }

  @Override
  public void write(ByteBuffer bytes) throws IOException {
    while (bytes.hasRemaining()) {
      ByteBuffer room = room();
      int count = Math.min(room.remaining(), bytes.remaining());
      room.put(bytes.slice(bytes.position(), count));
      bytes.position(bytes.position() + count);
      written += count;
    }
  }

  /** A small blob takes a small buffer, so that thousands of them cost little. */
  private ByteBuffer room() throws IOException {
    if (buffer != null && buffer.hasRemaining()) {
      return buffer;
    }
    int partSize = transfers.partSize(size, sent.size() + 1);
    if (buffer == null) {
      buffer = transfers.borrow((int) Math.min(partSize, size > 0 ? size : FIRST_BUFFER_BYTES));
    } else if (buffer.capacity() < partSize) {
      buffer = transfers.borrow(partSize).put(buffer.flip());
    } else {
      sendPart();
      buffer = transfers.borrow(transfers.partSize(size, sent.size() + 1));
    }
    return buffer;
  }

  private void sendPart() throws IOException {
    if (givenUp) {
      awaitSent();
    } else if (sent.size() == Transfers.MAX_PARTS) {
      throw new IOException(
          "it needs more than " + Transfers.MAX_PARTS + " parts. Give its size, or split it");
    }
    if (!begun) {
      upload.begin();
      begun = true;
    }
    int number = sent.size() + 1;
    ByteBuffer full = requireNonNull(buffer).flip();
    buffer = null;
    sent.add(
        transfers.send(
            full,
            part -> {
              try {
                if (!givenUp) {
                  upload.putPart(number, part, Transfers.crc32c(part));
                }
              } catch (IOException | RuntimeException | Error e) {
                givenUp = true;
                throw e;
              }
            }));
  }

  @Override
  public void finish(int crc32c) throws IOException {
    if (begun) {
      sendPart();
      awaitSent();
      upload.complete(written, crc32c);
    } else {
      upload.putWhole(buffer == null ? ByteBuffer.allocate(0) : buffer.flip(), crc32c);
    }
    complete = true;
  }

  @Override
  public void close() throws IOException {
    givenUp = true;
    if (buffer != null) {
      transfers.giveBack(buffer);
      buffer = null;
    }
    if (begun && !complete) {
      complete = true;
      try {
        awaitSent();
      } catch (IOException e) {
        // The writer has been told already, or has lost interest.
      }
      // An interrupt must not stop the abort, or the parts would stay billed.
      Workers.despiteInterrupt(upload::abort);
    }
  }

  /** Waits for every part, whether or not one fails. Each request has its own time-out. */
  private void awaitSent() throws IOException {
    IOException failure = null;
    for (Future<?> part : sent) {
      try {
        Workers.await(part);
      } catch (IOException | RuntimeException | Error e) {
        failure =
            Objects.requireNonNullElse(
                failure, e instanceof IOException io ? io : new IOException(e));
      }
    }
    if (failure != null) {
      throw failure;
    }
  }
}
