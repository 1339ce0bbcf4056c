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

  private final Transfers transfers;
  private final Transfers.Upload upload;
  private final long size;
  private final int leastPartSize;
  private final List<Future<?>> sent = new ArrayList<>();
  private @Nullable Part part;
  private long written;
  private boolean begun;
  private boolean complete;
  private volatile boolean givenUp;

  PartWriter(Transfers transfers, Transfers.Upload upload, long size, int leastPartSize) {
    this.leastPartSize = leastPartSize;
    this.transfers = transfers;
    this.upload = upload;
    this.size = size;
  }

  @Override
  public void write(ByteBuffer bytes) throws IOException {
    while (bytes.hasRemaining()) {
      if (part != null && part.isFull()) {
        sendPart();
      }
      if (part == null) {
        int usual =
            Math.max(
                leastPartSize,
                transfers.partSize(size, upload.needsEqualParts() ? 1 : sent.size() + 1));
        boolean first = sent.isEmpty();
        part =
            new Part(
                transfers.memory,
                first && size > 0 ? (int) Math.min(size, usual) : usual,
                first && size <= 0);
      }
      written += part.fill(bytes);
    }
  }

  private PartMemory.Lease take() throws IOException {
    try (Part full = requireNonNull(part)) {
      PartMemory.Lease content = full.take();
      part = null;
      return content;
    }
  }

  private void sendPart() throws IOException {
    if (givenUp) {
      awaitSent();
    } else if (sent.size() == Transfers.MAX_PARTS) {
      throw new IOException(
          "it needs more than "
              + Transfers.MAX_PARTS
              + " parts. Give its size, split it, or raise part_size");
    }
    if (!begun) {
      upload.begin();
      begun = true;
    }
    int number = sent.size() + 1;

    sent.add(
        transfers.send(
            take(),
            content -> {
              try {
                if (!givenUp) {
                  upload.putPart(number, content, Transfers.crc32c(content));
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
    } else if (part == null) {
      upload.putWhole(ByteBuffer.allocate(0), crc32c);
    } else {
      try (PartMemory.Lease content = take()) {
        upload.putWhole(content.buffer(), crc32c);
      }
    }
    complete = true;
  }

  @Override
  public void close() throws IOException {
    givenUp = true;
    if (part != null) {
      part.close();
      part = null;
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
