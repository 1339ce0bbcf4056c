package dev.cairn.gcs.internal;

import com.google.cloud.ReadChannel;
import com.google.cloud.storage.Blob;
import com.google.cloud.storage.Storage;
import com.google.cloud.storage.Storage.BlobField;
import com.google.cloud.storage.Storage.BlobListOption;
import com.google.cloud.storage.Storage.BlobSourceOption;
import com.google.cloud.storage.StorageException;
import dev.cairn.spi.Backend;
import dev.cairn.spi.BlobInfo;
import dev.cairn.spi.BlobWriter;
import dev.cairn.spi.LocalFiles;
import dev.cairn.spi.Transfers;
import dev.cairn.spi.WriteRefusedException;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.nio.channels.ReadableByteChannel;
import java.nio.file.NoSuchFileException;
import java.time.Instant;
import java.util.Collection;
import java.util.List;
import java.util.Objects;
import java.util.stream.Stream;

/** Blobs as Cloud Storage objects. */
final class GcsBackend implements Backend {
  private final Bucket bucket;
  private final Storage once;
  private final boolean composite;
  private final int concurrency;
  private final int attempts;
  private final Transfers transfers;
  private volatile boolean bucketExists;

  GcsBackend(Bucket bucket, GcsSettings settings) {
    this.bucket = bucket;
    this.once = Clients.withoutRetries(bucket.client());
    // The SDK drops the key from a compose request, and the result would not be encrypted with it.
    // A composed object also takes its parts' class, and cold classes bill every part for a month.
    this.composite = settings.composite && bucket.kmsKey() == null && bucket.storageClass() == null;
    this.concurrency = settings.concurrency;
    this.attempts = settings.attempts;
    this.transfers = new Transfers(settings.partSize, concurrency, attempts);
  }

  @Override
  public String location() {
    return bucket.uri().toString();
  }

  @Override
  public BlobWriter write(String key, long size) throws IOException {
    int partSize = transfers.partSize(size, 1);
    return composite || (size >= 0 && size <= partSize)
        ? transfers.writer(new CompositeUpload(bucket, key, transfers, this::delete), size)
        : new ResumableUpload(bucket, key, partSize);
  }

  @Override
  public boolean createIfAbsent(String key, byte[] content) throws IOException {
    ByteBuffer bytes = ByteBuffer.wrap(content);
    try {
      return bucket.create(key, null, bytes, Transfers.crc32c(bytes));
    } catch (IOException e) {
      // After a retry, the SDK lists the failures before the last, any of which may still land.
      boolean retried =
          e.getCause() != null
              && Stream.of(e.getCause().getSuppressed())
                  .anyMatch(history -> history.getSuppressed().length > 0);
      throw Failures.isTransient(e) || retried
          ? e
          : new WriteRefusedException(LocalFiles.reason(e), e);
    }
  }

  @Override
  public ReadableByteChannel read(String key, long offset, long length) throws IOException {
    Transfers.Download download =
        new Transfers.Download() {
          @Override
          public InputStream open(long from, long count) throws IOException {
            ReadChannel channel =
                once.reader(bucket.id(key), BlobSourceOption.shouldReturnRawInputStream(true));
            channel.setChunkSize(0);
            channel.seek(from);
            return new ObjectStream(key, channel.limit(from + count));
          }

          @Override
          public boolean isTransient(IOException failure) {
            return Failures.isTransient(failure);
          }
        };
    return transfers.read(download, offset, length);
  }

  /** The SDK makes its request at the first read. */
  private final class ObjectStream extends InputStream {
    private final String key;
    private final ReadChannel channel;

    ObjectStream(String key, ReadChannel channel) {
      this.key = key;
      this.channel = channel;
    }

    @Override
    public int read() throws IOException {
      byte[] one = new byte[1];
      return read(one, 0, 1) < 0 ? -1 : Byte.toUnsignedInt(one[0]);
    }

    @Override
    public int read(byte[] bytes, int offset, int length) throws IOException {
      ByteBuffer target = ByteBuffer.wrap(bytes, offset, length);
      try {
        int count;
        do {
          count = channel.read(target);
        } while (count == 0 && length > 0);
        return count;
      } catch (IOException | StorageException e) {
        if (Failures.status(e) == 404) {
          requireBucket();
          throw new NoSuchFileException(location() + "/" + key);
        }
        throw bucket.explain("read", key, e);
      }
    }

    @Override
    public void close() {
      channel.close();
    }
  }

  /** A 404 for an object does not say whether it is the bucket that is missing. A listing does. */
  private void requireBucket() throws IOException {
    if (!bucketExists) {
      children("_probe/");
    }
  }

  @Override
  public List<String> children(String prefix) throws IOException {
    int skip = bucket.objectName(prefix).length();
    return list(prefix, BlobListOption.fields(BlobField.NAME), BlobListOption.currentDirectory())
        .stream()
        .map(blob -> blob.getName().substring(skip))
        .filter(name -> !name.isEmpty())
        .distinct()
        .toList();
  }

  @Override
  public List<BlobInfo> walk(String prefix) throws IOException {
    int skip = bucket.objectName("").length();
    return list(prefix, BlobListOption.fields(BlobField.NAME, BlobField.SIZE, BlobField.UPDATED))
        .stream()
        .filter(blob -> blob.getName().length() > skip)
        .map(blob -> new BlobInfo(blob.getName().substring(skip), sizeOf(blob), updated(blob)))
        .toList();
  }

  private static Instant updated(Blob blob) {
    return blob.getUpdateTimeOffsetDateTime().toInstant();
  }

  /** Google's testbench leaves a size of 0 out. */
  static long sizeOf(Blob blob) {
    return Objects.requireNonNullElse(blob.getSize(), 0L);
  }

  private List<Blob> list(String prefix, BlobListOption... more) throws IOException {
    BlobListOption[] options =
        Stream.concat(Stream.of(BlobListOption.prefix(bucket.objectName(prefix))), Stream.of(more))
            .toArray(BlobListOption[]::new);
    try {
      List<Blob> blobs = bucket.client().list(bucket.uri().bucket(), options).streamAll().toList();
      bucketExists = true;
      return blobs;
    } catch (StorageException e) {
      throw bucket.explain("list", prefix, e);
    }
  }

  /** One request for each key, because the SDK's batch turns every error into "not found". */
  @Override
  public void delete(Collection<String> keys) throws IOException {
    transfers.forEach(keys, this::delete);
  }

  private void delete(String key) throws IOException {
    for (int attempt = 1; ; attempt++) {
      try {
        once.delete(bucket.id(key));
        return;
      } catch (StorageException e) {
        if (attempt >= attempts || !Failures.isTransient(e)) {
          throw bucket.explain("delete", key, e);
        }
        Transfers.backOff(attempt);
      }
    }
  }

  @Override
  public int parallelism() {
    return concurrency;
  }

  @Override
  public void close() {
    transfers.close();
  }
}
