package dev.cairn.s3.internal;

import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.shared.Pages;
import dev.cairn.spi.Backend;
import dev.cairn.spi.BlobInfo;
import dev.cairn.spi.BlobWriter;
import dev.cairn.spi.CopySource;
import dev.cairn.spi.PendingUpload;
import dev.cairn.spi.Retries;
import dev.cairn.spi.Transfers;
import dev.cairn.spi.WriteRefusedException;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.nio.channels.ReadableByteChannel;
import java.nio.file.AccessDeniedException;
import java.nio.file.NoSuchFileException;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Function;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import software.amazon.awssdk.core.ResponseInputStream;
import software.amazon.awssdk.core.exception.SdkException;
import software.amazon.awssdk.services.s3.model.CommonPrefix;
import software.amazon.awssdk.services.s3.model.Delete;
import software.amazon.awssdk.services.s3.model.DeleteObjectRequest;
import software.amazon.awssdk.services.s3.model.DeleteObjectsRequest;
import software.amazon.awssdk.services.s3.model.DeleteObjectsResponse;
import software.amazon.awssdk.services.s3.model.EncodingType;
import software.amazon.awssdk.services.s3.model.GetObjectResponse;
import software.amazon.awssdk.services.s3.model.HeadObjectResponse;
import software.amazon.awssdk.services.s3.model.ListMultipartUploadsRequest;
import software.amazon.awssdk.services.s3.model.ListMultipartUploadsResponse;
import software.amazon.awssdk.services.s3.model.ListObjectsV2Request;
import software.amazon.awssdk.services.s3.model.ListObjectsV2Response;
import software.amazon.awssdk.services.s3.model.ObjectIdentifier;
import software.amazon.awssdk.services.s3.model.PutObjectRequest;
import software.amazon.awssdk.services.s3.model.PutObjectResponse;
import software.amazon.awssdk.services.s3.model.S3Error;
import software.amazon.awssdk.services.s3.model.S3Object;

/** Blobs as S3 objects. */
final class S3Backend implements Backend {
  private static final int KEYS_PER_DELETE = 1_000;

  private static final int KEY_ATTEMPTS = 6;

  /**
   * Tags a blob for which no key was chosen. The server names a bucket's default key as any other.
   */
  private static final String DEFAULT_KEY = "cairn-default-key";

  private final Bucket bucket;
  private final int concurrency;
  private final boolean partsGrow;
  private final Transfers transfers;
  private volatile boolean versioned;

  S3Backend(Bucket bucket, S3Settings settings) {
    this.bucket = bucket;
    this.concurrency = settings.concurrency;
    this.partsGrow = settings.partsGrow;
    this.transfers = new Transfers(settings.partSize, concurrency, bucket.retries());
  }

  @Override
  public String location() {
    return bucket.uri().toString();
  }

  @Override
  public BlobWriter write(String key, long size) {
    S3Upload upload = new S3Upload(bucket, key);
    return partsGrow
        ? transfers.writer(upload, size, 2 * concurrency)
        : transfers.writer(upload, size);
  }

  @Override
  public boolean copy(CopySource source, String key) throws IOException {
    return new S3Copy(bucket, transfers, source, key).run();
  }

  @Override
  public boolean createIfAbsent(String key, byte[] content) throws IOException {
    ByteBuffer bytes = ByteBuffer.wrap(content);
    PutObjectRequest.Builder request =
        bucket.put(key, bytes, Transfers.crc32c(bytes)).ifNoneMatch("*");
    if (bucket.kmsKey() == null) {
      request.metadata(Map.of(DEFAULT_KEY, "true"));
    }
    if (bucket.client().serviceClientConfiguration().endpointOverride().isPresent()) {
      // MinIO drops the connection of a lost race, which would fail the next request on it.
      request.overrideConfiguration(override -> override.putHeader("Connection", "close"));
    }
    PutObjectRequest put = request.build();
    AtomicInteger tries = new AtomicInteger();
    try {
      PutObjectResponse reply =
          bucket
              .retries()
              .call(
                  bucket.describe("write", key),
                  // With a 409, another conditional write is under way, and it may yet fail.
                  e ->
                      Failures.status(e.getCause()) == 409 ? Retries.Failure.BUSY : bucket.judge(e),
                  sending -> {
                    tries.incrementAndGet();
                    return bucket.once(
                        "write", key, s3 -> s3.putObject(put, Bucket.body(bytes, sending)));
                  });
      versioned = reply.versionId() != null && !reply.versionId().equals("null");
      return true;
    } catch (IOException e) {
      if (Failures.status(e.getCause()) == 412) {
        return false;
      }
      throw tries.get() == 1
              && e.getCause() instanceof SdkException cause
              && Failures.isCertain(cause)
          ? new WriteRefusedException(LocalFiles.reason(e), cause)
          : e;
    }
  }

  @Override
  public ReadableByteChannel read(String key, long offset, long length) throws IOException {
    return transfers.read((from, count) -> open(key, from, count), offset, length);
  }

  private @Nullable InputStream open(String key, long offset, long length) throws IOException {
    String range = "bytes=" + offset + "-" + (offset + length - 1);
    String object = bucket.objectKey(key);
    ResponseInputStream<GetObjectResponse> body;
    try {
      body =
          bucket.call(
              "read",
              key,
              s3 -> s3.getObject(get -> get.bucket(bucket.name()).key(object).range(range)));
    } catch (IOException e) {
      if (Failures.status(e.getCause()) == 416) {
        return null;
      }
      throw e;
    }
    String place = location() + "/" + key;
    GetObjectResponse reply = body.response();
    if (offset > 0 && reply.contentRange() == null && reply.contentLength() > 0) {
      body.abort();
      throw new IOException("Cannot read " + place + ": the server ignored the range");
    }
    return new ObjectStream(body, place);
  }

  @Override
  public List<String> children(String prefix) throws IOException {
    int skip = bucket.objectKey(prefix).length();
    return list(prefix, "/", Integer.MAX_VALUE, S3Backend::keysAndPrefixes).stream()
        .map(key -> key.substring(skip))
        .filter(name -> !name.isEmpty())
        .distinct()
        .toList();
  }

  private static Stream<String> keysAndPrefixes(ListObjectsV2Response page) {
    return Stream.concat(
        page.contents().stream().map(S3Object::key),
        page.commonPrefixes().stream().map(CommonPrefix::prefix));
  }

  @Override
  public List<BlobInfo> walk(String prefix) throws IOException {
    int skip = bucket.objectKey("").length();
    return list(prefix, null, Integer.MAX_VALUE, page -> page.contents().stream()).stream()
        .filter(object -> object.key().length() > skip)
        .map(each -> new BlobInfo(each.key().substring(skip), each.size(), each.lastModified()))
        .toList();
  }

  @Override
  public Optional<List<String>> keys(String start, int limit) throws IOException {
    int skip = bucket.objectKey("").length();
    try {
      List<String> keys =
          list(
              start,
              null,
              limit,
              page -> page.contents().stream().map(each -> each.key().substring(skip)));
      return keys.size() > limit ? Optional.empty() : Optional.of(keys);
    } catch (IOException e) {
      // A directory bucket takes only a prefix that ends in a slash.
      if (Failures.status(e.getCause()) == 400) {
        return Optional.empty();
      }
      throw e;
    }
  }

  /** Lists until the end, or until there are more entries than the limit. */
  private <T> List<T> list(
      String prefix,
      @Nullable String delimiter,
      int limit,
      Function<ListObjectsV2Response, Stream<T>> entries)
      throws IOException {
    ListObjectsV2Request request =
        ListObjectsV2Request.builder()
            .bucket(bucket.name())
            .prefix(bucket.objectKey(prefix))
            .delimiter(delimiter)
            // Somebody else's key may hold characters that XML cannot.
            .encodingType(EncodingType.URL)
            .build();
    try {
      return new Pages<ListObjectsV2Response>(
              previous -> {
                String token = previous == null ? null : previous.nextContinuationToken();
                ListObjectsV2Request next = request.toBuilder().continuationToken(token).build();
                return bucket.call("list", prefix, s3 -> s3.listObjectsV2(next));
              },
              page -> Pages.leadsOn(page.nextContinuationToken()))
          .list(limit, entries);
    } catch (NoSuchFileException e) {
      String reason = "the endpoint took the request for a read. Check the endpoint";
      throw new IOException("Cannot list " + location() + ": " + reason, e);
    }
  }

  @Override
  public void delete(Collection<String> keys) throws IOException {
    List<String> all = List.copyOf(keys);
    if (all.size() == 1 || bucket.legacyChecksums()) {
      transfers.forEach(all, this::deleteOne);
      return;
    }
    List<List<String>> batches = new ArrayList<>();
    for (int first = 0; first < all.size(); first += KEYS_PER_DELETE) {
      batches.add(all.subList(first, Math.min(all.size(), first + KEYS_PER_DELETE)));
    }
    transfers.forEach(batches, this::deleteBatch);
  }

  private void deleteOne(String key) throws IOException {
    DeleteObjectRequest request =
        DeleteObjectRequest.builder().bucket(bucket.name()).key(bucket.objectKey(key)).build();
    bucket.call("delete", key, s3 -> s3.deleteObject(request));
  }

  private void deleteBatch(List<String> keys) throws IOException {
    deleteBatch(keys, KEY_ATTEMPTS);
  }

  private void deleteBatch(List<String> keys, int attempts) throws IOException {
    List<ObjectIdentifier> objects =
        keys.stream()
            .map(key -> ObjectIdentifier.builder().key(bucket.objectKey(key)).build())
            .toList();
    Delete batch = Delete.builder().objects(objects).quiet(true).build();
    DeleteObjectsRequest request =
        DeleteObjectsRequest.builder().bucket(bucket.name()).delete(batch).build();
    DeleteObjectsResponse reply =
        bucket.call("delete", keys.get(0), s3 -> s3.deleteObjects(request));
    // The request succeeds even if every key in it fails.
    List<S3Error> errors =
        reply.errors().stream().filter(error -> !"NoSuchKey".equals(error.code())).toList();
    Optional<S3Error> lasting =
        errors.stream()
            .filter(error -> attempts == 1 || !Failures.isPassing(error.code()))
            .findFirst();
    if (lasting.isEmpty() && !errors.isEmpty()) {
      Transfers.backOff(KEY_ATTEMPTS - attempts + 1);
      Set<String> failed = errors.stream().map(S3Error::key).collect(Collectors.toSet());
      deleteBatch(
          keys.stream().filter(key -> failed.contains(bucket.objectKey(key))).toList(),
          attempts - 1);
    } else if (lasting.isPresent()) {
      S3Error first = lasting.get();
      String place = "s3://" + bucket.name() + "/" + first.key();
      String text =
          "Cannot delete %s: %s: %s (%s of %s keys failed)"
              .formatted(place, first.code(), first.message(), errors.size(), keys.size());
      throw "AccessDenied".equals(first.code()) || Failures.isLock(String.valueOf(first.code()))
          ? new AccessDeniedException(null, null, text)
          : new IOException(text);
    }
  }

  @Override
  public List<PendingUpload> pendingUploads() throws IOException {
    String root = bucket.objectKey("");
    // MinIO takes a prefix here for an exact key, so the whole bucket's uploads are filtered.
    return new Pages<>(this::uploadsAfter, page -> Boolean.TRUE.equals(page.isTruncated()))
        .list(
            Integer.MAX_VALUE,
            page ->
                page.uploads().stream()
                    .filter(upload -> upload.key().startsWith(root))
                    .map(upload -> new S3Upload.Pending(bucket, upload)));
  }

  private ListMultipartUploadsResponse uploadsAfter(@Nullable ListMultipartUploadsResponse previous)
      throws IOException {
    ListMultipartUploadsRequest.Builder request =
        ListMultipartUploadsRequest.builder().bucket(bucket.name()).encodingType(EncodingType.URL);
    if (previous != null) {
      request.keyMarker(previous.nextKeyMarker()).uploadIdMarker(previous.nextUploadIdMarker());
    }
    return bucket.call("list the uploads in", "", s3 -> s3.listMultipartUploads(request.build()));
  }

  @Override
  public List<String> hiddenCosts() {
    // Object Lock needs versioning, and so refuses no delete of Cairn's, which names no version.
    return versioned
        ? List.of(
            "the bucket has versioning, so what retention removes stays billed. Expire noncurrent versions with a lifecycle rule. With Object Lock, they stay until their lock ends")
        : List.of();
  }

  @Override
  public Optional<String> kmsKey() {
    return Optional.ofNullable(bucket.kmsKey());
  }

  @Override
  public Optional<String> kmsKeyOf(String key) throws IOException {
    HeadObjectResponse head;
    try {
      head =
          bucket.call(
              "read",
              key,
              s3 -> s3.headObject(get -> get.bucket(bucket.name()).key(bucket.objectKey(key))));
    } catch (IOException e) {
      if (Failures.status(e.getCause()) == 404 || e instanceof NoSuchFileException) {
        return Optional.empty();
      }
      throw e;
    }
    return head.metadata().containsKey(DEFAULT_KEY)
        ? Optional.empty()
        : Optional.ofNullable(head.ssekmsKeyId());
  }

  @Override
  public int parallelism() {
    return concurrency;
  }

  @Override
  public void close() {
    transfers.close();
    if (!bucket.usersClient()) {
      bucket.client().close();
    }
  }
}
