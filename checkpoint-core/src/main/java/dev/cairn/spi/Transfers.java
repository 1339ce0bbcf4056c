package dev.cairn.spi;

import dev.cairn.internal.request.Backoff;
import dev.cairn.internal.task.Workers;
import java.io.Closeable;
import java.io.IOException;
import java.io.InputStream;
import java.io.InterruptedIOException;
import java.nio.ByteBuffer;
import java.nio.channels.ReadableByteChannel;
import java.util.Base64;
import java.util.Collection;
import java.util.concurrent.Future;
import java.util.concurrent.Semaphore;
import java.util.zip.CRC32C;
import org.jspecify.annotations.Nullable;

/**
 * The data path that object-store backends share: uploads in parallel parts from a bounded, reused
 * set of buffers, and downloads that go on where they broke.
 */
public final class Transfers implements Closeable {
  /** The most parts that an upload may have. */
  public static final int MAX_PARTS = 10_000;

  private static final int MIB = 1 << 20;
  private static final int MAX_PART_BYTES = 1 << 30;
  private static final int PARTS_PER_DOUBLING = 1_000;

  /** One blob's requests. Either {@link #putWhole} is called, or {@link #begin} and the rest. */
  public interface Upload {
    /** Stores a blob that fits one part. The buffer has an array, and is at position 0. */
    void putWhole(ByteBuffer content, int crc32c) throws IOException;

    /** Starts an upload in parts. */
    void begin() throws IOException;

    /** Stores one part, numbered from 1. Several calls run at once, in any order. */
    void putPart(int number, ByteBuffer content, int crc32c) throws IOException;

    /** Joins the parts into the blob, which has this size and checksum. */
    void complete(long size, int crc32c) throws IOException;

    /** Frees what was stored of the parts. No other call is running. */
    void abort() throws IOException;

    /** Returns whether all parts but the last must have one size, even if the blob's is unknown. */
    default boolean needsEqualParts() {
      return false;
    }
  }

  /** Opens a range of one blob. */
  public interface Download {
    /**
     * Makes a request. The stream must throw, rather than end, if its connection is cut.
     *
     * @return the bytes, or null if the blob ends before the offset
     */
    @Nullable InputStream open(long offset, long length) throws IOException;

    /** Returns whether asking again might cure a failure of the stream. */
    default boolean isTransient(IOException failure) {
      return true;
    }
  }

  /** Work on one item. */
  public interface Task<T> {
    /** Does it. */
    void run(T item) throws IOException;
  }

  private final int partSize;
  private final Retries retries;
  private final Semaphore inFlight;
  private final Workers workers;
  final PartMemory memory = new PartMemory();

  /**
   * Starts no thread yet. The parts of all uploads in a process take at most a quarter of the heap.
   *
   * @param partSize the usual size of a part, up to 1 GiB
   * @param concurrency how many parts may be in flight
   * @param retries says for how long a broken download goes on. Closing this ends them
   */
  public Transfers(int partSize, int concurrency, Retries retries) {
    this.partSize = partSize;
    this.retries = retries;
    inFlight = new Semaphore(concurrency, true);
    workers = new Workers(concurrency);
  }

  /**
   * Returns the size of one part, so that a blob of up to 3 TiB fits {@link #MAX_PARTS}, or of up
   * to 9 TiB if its size is known. Otherwise parts double in size after every thousand.
   *
   * @param blobSize the size of the whole, or -1
   * @param number the part's number, from 1
   */
  public int partSize(long blobSize, int number) {
    long size =
        blobSize < 0
            ? (long) partSize << Math.min(30, (number - 1) / PARTS_PER_DOUBLING)
            : Math.max(partSize, blobSize / MAX_PARTS + 1);
    return (int) Math.min(size, MAX_PART_BYTES);
  }

  /** Returns a writer that drives an upload of this many bytes, or of -1 if that is unknown. */
  public BlobWriter writer(Upload upload, long size) {
    return new PartWriter(this, upload, size, partSize);
  }

  /**
   * Returns a writer that saves requests on a large blob of known size. It aims for this many
   * parts, of up to four times the usual size, as far as the heap still lets all of them be in
   * flight.
   */
  public BlobWriter writer(Upload upload, long size, int parts) {
    long most = Math.min(4L * partSize, PartMemory.BUDGET / workers.width() / MIB * MIB);
    long wanted = ((size - 1) / parts / MIB + 1) * MIB;
    return new PartWriter(
        this,
        upload,
        size,
        (int) Math.min(MAX_PART_BYTES, size <= partSize ? partSize : Math.min(most, wanted)));
  }

  /** Opens a range, as {@link Backend#read} must. */
  public ReadableByteChannel read(Download download, long offset, long length) throws IOException {
    return new ResumingChannel(download, offset, length, retries);
  }

  /**
   * Runs a task for every item, several at once. After a failure it starts no more, and throws it.
   */
  public <T> void forEach(Collection<T> items, Task<T> task) throws IOException {
    workers.forEach(items, task::run);
  }

  /**
   * Waits before another attempt: about 0.1 s after the first failure, and twice that each time, up
   * to 2 s.
   */
  public static void backOff(int failures) throws InterruptedIOException {
    Backoff.pauseForServer(failures);
  }

  /** Returns a checksum as both S3 and GCS want it: its four bytes, big-endian, in Base64. */
  public static String base64(int crc32c) {
    return Base64.getEncoder().encodeToString(ByteBuffer.allocate(4).putInt(crc32c).array());
  }

  /** Returns the checksum of a buffer's remaining bytes, without moving its position. */
  public static int crc32c(ByteBuffer bytes) {
    CRC32C crc = new CRC32C();
    crc.update(bytes.duplicate());
    return (int) crc.getValue();
  }

  /** Waits for its turn, and then sends a buffer from another thread, which gives it back. */
  Future<?> send(PartMemory.Lease content, Task<ByteBuffer> task) throws InterruptedIOException {
    try {
      inFlight.acquire();
    } catch (InterruptedException e) {
      content.close();
      Thread.currentThread().interrupt();
      throw new InterruptedIOException("Interrupted during an upload");
    }
    return workers.start(
        () -> {
          try (content) {
            task.run(content.buffer());
            return null;
          } finally {
            inFlight.release();
          }
        });
  }

  @Override
  public void close() {
    retries.close();
    workers.close();
    memory.close();
  }
}
