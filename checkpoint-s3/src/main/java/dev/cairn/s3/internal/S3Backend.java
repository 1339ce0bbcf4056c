package dev.cairn.s3.internal;

import dev.cairn.spi.Backend;
import dev.cairn.spi.BlobInfo;
import dev.cairn.spi.BlobWriter;
import dev.cairn.spi.LocalFiles;
import dev.cairn.spi.PendingUpload;
import dev.cairn.spi.Transfers;
import dev.cairn.spi.WriteRefusedException;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.nio.channels.ReadableByteChannel;
import java.nio.file.NoSuchFileException;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.function.Function;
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
import software.amazon.awssdk.services.s3.model.ListObjectsV2Request;
import software.amazon.awssdk.services.s3.model.ListObjectsV2Response;
import software.amazon.awssdk.services.s3.model.ObjectIdentifier;
import software.amazon.awssdk.services.s3.model.PutObjectRequest;
import software.amazon.awssdk.services.s3.model.S3Error;
import software.amazon.awssdk.services.s3.model.S3Object;

/** Blobs as S3 objects. The SDK retries requests; only a broken download is retried here. */
final class S3Backend implements Backend {
  private static final int KEYS_PER_DELETE = 1_000;

  private final Bucket bucket;
  private final boolean ownsClient;
  private final int concurrency;
  private final int attempts;
  private final Transfers transfers;

  S3Backend(Bucket bucket, S3Settings settings) {
    this.bucket = bucket;
    this.ownsClient = settings.client == null;
    this.concurrency = settings.concurrency;
    this.attempts = settings.attempts;
    this.transfers = new Transfers(settings.partSize, concurrency, attempts);
  }

  @Override
  public String location() {
    return bucket.uri().toString();
  }

  @Override
  public BlobWriter write(String key, long size) {
    return transfers.writer(new S3Upload(bucket, key), size);
  }

  @Override
  public boolean createIfAbsent(String key, byte[] content) throws IOException {
    ByteBuffer bytes = ByteBuffer.wrap(content);
    PutObjectRequest.Builder request =
        bucket.put(key, bytes, Transfers.crc32c(bytes)).ifNoneMatch("*");
    if (bucket.client().serviceClientConfiguration().endpointOverride().isPresent()) {
      // MinIO drops the connection of a lost race, which would fail the next request on it.
      request.overrideConfiguration(override -> override.putHeader("Connection", "close"));
    }
    for (int attempt = 1; ; attempt++) {
      try {
        bucket.client().putObject(request.build(), Bucket.body(bytes));
        return true;
      } catch (SdkException e) {
        if (Failures.status(e) == 412) {
          return false;
        } else if (Failures.status(e) == 409 && attempt < attempts) {
          // Another conditional write is under way, and it may yet fail.
          Transfers.backOff(attempt);
          continue;
        }
        IOException failure = Failures.explain(bucket, "write", key, e);
        throw attempt == 1 && Failures.isCertain(e)
            ? new WriteRefusedException(LocalFiles.reason(failure), e)
            : failure;
      }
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
      body = bucket.client().getObject(get -> get.bucket(bucket.name()).key(object).range(range));
    } catch (SdkException e) {
      if (Failures.status(e) == 416) {
        return null;
      }
      throw Failures.explain(bucket, "read", key, e);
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
    return list(prefix, "/", S3Backend::keysAndPrefixes).stream()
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
    return list(prefix, null, page -> page.contents().stream()).stream()
        .filter(object -> object.key().length() > skip)
        .map(each -> new BlobInfo(each.key().substring(skip), each.size(), each.lastModified()))
        .toList();
  }

  private <T> List<T> list(
      String prefix, @Nullable String delimiter, Function<ListObjectsV2Response, Stream<T>> entries)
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
      return bucket.call(
          "list",
          prefix,
          s3 -> s3.listObjectsV2Paginator(request).stream().flatMap(entries).toList());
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
    if (!errors.isEmpty()) {
      S3Error first = errors.get(0);
      String place = "s3://" + bucket.name() + "/" + first.key();
      throw new IOException(
          "Cannot delete %s: %s: %s (%s of %s keys failed)"
              .formatted(place, first.code(), first.message(), errors.size(), keys.size()));
    }
  }

  @Override
  public List<PendingUpload> pendingUploads() throws IOException {
    String root = bucket.objectKey("");
    // MinIO takes a prefix here for an exact key, so the whole bucket's uploads are filtered.
    return bucket.call(
        "list the uploads in",
        "",
        s3 ->
            s3.listMultipartUploadsPaginator(list -> list.bucket(bucket.name())).uploads().stream()
                .filter(upload -> upload.key().startsWith(root))
                .<PendingUpload>map(upload -> new S3Upload.Pending(bucket, upload))
                .toList());
  }

  @Override
  public int parallelism() {
    return concurrency;
  }

  @Override
  public void close() {
    transfers.close();
    if (ownsClient) {
      bucket.client().close();
    }
  }
}
