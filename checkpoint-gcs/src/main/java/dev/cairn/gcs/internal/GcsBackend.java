package dev.cairn.gcs.internal;

import com.google.api.gax.paging.Page;
import com.google.cloud.ReadChannel;
import com.google.cloud.storage.Blob;
import com.google.cloud.storage.BucketInfo;
import com.google.cloud.storage.Storage;
import com.google.cloud.storage.Storage.BlobField;
import com.google.cloud.storage.Storage.BlobListOption;
import com.google.cloud.storage.Storage.BlobSourceOption;
import com.google.cloud.storage.StorageException;
import dev.cairn.internal.shared.Durations;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.shared.Pages;
import dev.cairn.spi.Backend;
import dev.cairn.spi.BlobInfo;
import dev.cairn.spi.BlobWriter;
import dev.cairn.spi.CopySource;
import dev.cairn.spi.Transfers;
import dev.cairn.spi.WriteRefusedException;
import java.io.IOException;
import java.io.InputStream;
import java.io.PushbackInputStream;
import java.nio.ByteBuffer;
import java.nio.channels.ReadableByteChannel;
import java.nio.file.NoSuchFileException;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;
import java.util.stream.StreamSupport;

/** Blobs as Cloud Storage objects. */
final class GcsBackend implements Backend {
  private final Bucket bucket;
  private final Storage once;
  private final boolean composite;
  private final int concurrency;
  private final boolean partsGrow;
  private final Transfers transfers;
  private final Folders folders;
  private volatile boolean bucketExists;

  GcsBackend(Bucket bucket, GcsSettings settings) {
    this.bucket = bucket;
    this.once = bucket.usersClient() ? Clients.withoutRetries(bucket.client()) : bucket.client();
    // The SDK drops the key from a compose request, and the result would not be encrypted with it.
    // A composed object also takes its parts' class, and cold classes bill every part for a month.
    this.composite = settings.composite && bucket.kmsKey() == null && bucket.storageClass() == null;
    this.folders = new Folders(bucket);
    this.concurrency = settings.concurrency;
    this.partsGrow = settings.partsGrow;
    this.transfers = new Transfers(settings.partSize, concurrency, bucket.retries());
  }

  @Override
  public String location() {
    return bucket.uri().toString();
  }

  @Override
  public BlobWriter write(String key, long size) throws IOException {
    int partSize = transfers.partSize(size, 1);
    if ((!composite || bucket.isCold().get() || bucket.isLocked().get())
        && (size < 0 || size > partSize)) {
      return new ResumableUpload(bucket, key, partSize);
    }
    CompositeUpload upload = new CompositeUpload(bucket, key, transfers, this::delete);
    return partsGrow ? transfers.writer(upload, size, concurrency) : transfers.writer(upload, size);
  }

  @Override
  public boolean copy(CopySource source, String key) throws IOException {
    return new GcsCopy(bucket, source, key).run();
  }

  @Override
  public boolean createIfAbsent(String key, byte[] content) throws IOException {
    ByteBuffer bytes = ByteBuffer.wrap(content);
    AtomicInteger tries = new AtomicInteger();
    try {
      return bucket.create(key, null, bytes, Transfers.crc32c(bytes), tries::incrementAndGet);
    } catch (IOException e) {
      // Any try before the last may still land. A user's client lists its own in the exception.
      boolean retried =
          e.getCause() != null
              && Stream.of(e.getCause().getSuppressed())
                  .anyMatch(history -> history.getSuppressed().length > 0);
      throw Failures.isTransient(e) || retried || tries.get() > 1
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
            try {
              return bucket.retry("read", key, sending -> request(key, from, count));
            } catch (IOException e) {
              throw explainMissing(key, e);
            }
          }

          @Override
          public boolean isTransient(IOException failure) {
            return Failures.isTransient(failure);
          }
        };
    return transfers.read(download, offset, length);
  }

  /** The SDK makes its request at the first read, so this reads one byte ahead. */
  private InputStream request(String key, long from, long count) throws IOException {
    ReadChannel channel =
        once.reader(bucket.id(key), BlobSourceOption.shouldReturnRawInputStream(true));
    channel.setChunkSize(0);
    channel.seek(from);
    PushbackInputStream in =
        new PushbackInputStream(new ObjectStream(key, channel.limit(from + count)));
    try {
      int first = in.read();
      if (first < 0) {
        in.close();
        return InputStream.nullInputStream();
      }
      in.unread(first);
      return in;
    } catch (IOException e) {
      channel.close();
      throw e;
    }
  }

  private IOException explainMissing(String key, IOException failure) throws IOException {
    if (Failures.status(failure) != 404) {
      return failure;
    }
    requireBucket();
    return new NoSuchFileException(location() + "/" + key);
  }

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
    return list(
            prefix,
            Integer.MAX_VALUE,
            BlobListOption.fields(BlobField.NAME),
            BlobListOption.currentDirectory())
        .stream()
        .map(blob -> blob.getName().substring(skip))
        .filter(name -> !name.isEmpty())
        .distinct()
        .toList();
  }

  @Override
  public List<BlobInfo> walk(String prefix) throws IOException {
    int skip = bucket.objectName("").length();
    return list(
            prefix,
            Integer.MAX_VALUE,
            BlobListOption.fields(BlobField.NAME, BlobField.SIZE, BlobField.UPDATED))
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

  @Override
  public Optional<List<String>> keys(String start, int limit) throws IOException {
    int skip = bucket.objectName("").length();
    List<Blob> blobs = list(start, limit, BlobListOption.fields(BlobField.NAME));
    return blobs.size() > limit
        ? Optional.empty()
        : Optional.of(blobs.stream().map(blob -> blob.getName().substring(skip)).toList());
  }

  /** Lists until the end, or until there are more objects than the limit. */
  private List<Blob> list(String prefix, int limit, BlobListOption... more) throws IOException {
    BlobListOption[] options =
        Stream.concat(Stream.of(BlobListOption.prefix(bucket.objectName(prefix))), Stream.of(more))
            .toArray(BlobListOption[]::new);
    Pages.Request<Page<Blob>> request =
        previous ->
            bucket.call(
                "list",
                prefix,
                () ->
                    previous == null
                        ? bucket.client().list(bucket.uri().bucket(), options)
                        : previous.getNextPage());
    List<Blob> blobs =
        new Pages<>(request, Page::hasNextPage)
            .list(limit, page -> StreamSupport.stream(page.getValues().spliterator(), false));
    bucketExists = true;
    return blobs;
  }

  /** One request for each key, because the SDK's batch turns every error into "not found". */
  @Override
  public void delete(Collection<String> keys) throws IOException {
    transfers.forEach(keys, this::delete);
    folders.prune(keys);
  }

  private void delete(String key) throws IOException {
    bucket.retry(
        "delete",
        key,
        sending -> {
          try {
            return once.delete(bucket.id(key));
          } catch (StorageException e) {
            throw bucket.explain("delete", key, e);
          }
        });
  }

  @Override
  public List<String> hiddenCosts() throws IOException {
    BucketInfo found =
        bucket.call("read the settings of", "", () -> bucket.client().get(bucket.uri().bucket()));
    List<String> costs = new ArrayList<>();
    if (found == null) {
      return costs;
    }
    Duration kept =
        found.getSoftDeletePolicy() == null
            ? null
            : found.getSoftDeletePolicy().getRetentionDuration();
    if (kept != null && !kept.isZero()) {
      costs.add(
          "soft delete keeps what retention removes billed for "
              + Durations.format(kept)
              + ". To end that: gcloud storage buckets update --clear-soft-delete");
    }
    if (Boolean.TRUE.equals(found.versioningEnabled())) {
      costs.add(
          "the bucket has versioning, so what retention removes stays billed. Expire noncurrent versions with a lifecycle rule");
    }
    if (bucket.isCold().get()) {
      costs.add(
          "the bucket's default class, "
              + found.getStorageClass()
              + ", bills each object for at least 30 days, however soon it is deleted");
    }
    return costs;
  }

  @Override
  public Optional<String> kmsKey() {
    return Optional.ofNullable(bucket.kmsKey());
  }

  @Override
  public Optional<String> kmsKeyOf(String key) throws IOException {
    return Optional.ofNullable(bucket.call("read", key, () -> bucket.client().get(bucket.id(key))))
        .filter(
            blob ->
                blob.getMetadata() == null || !blob.getMetadata().containsKey(Bucket.DEFAULT_KEY))
        .map(Blob::getKmsKeyName)
        .map(name -> name.replaceFirst("/cryptoKeyVersions/.*", ""));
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
