package dev.cairn.s3.internal;

import dev.cairn.spi.PendingUpload;
import dev.cairn.spi.Transfers;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.time.Instant;
import java.util.Map;
import java.util.SortedMap;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;
import software.amazon.awssdk.services.s3.model.AbortMultipartUploadRequest;
import software.amazon.awssdk.services.s3.model.ChecksumAlgorithm;
import software.amazon.awssdk.services.s3.model.ChecksumType;
import software.amazon.awssdk.services.s3.model.CompleteMultipartUploadRequest;
import software.amazon.awssdk.services.s3.model.CompletedPart;
import software.amazon.awssdk.services.s3.model.CreateMultipartUploadRequest;
import software.amazon.awssdk.services.s3.model.CreateMultipartUploadResponse;
import software.amazon.awssdk.services.s3.model.HeadObjectRequest;
import software.amazon.awssdk.services.s3.model.MultipartUpload;
import software.amazon.awssdk.services.s3.model.PutObjectRequest;
import software.amazon.awssdk.services.s3.model.UploadPartCopyRequest;
import software.amazon.awssdk.services.s3.model.UploadPartRequest;

/** One object's upload, which the server checks against Cairn's own checksums. */
final class S3Upload implements Transfers.Upload {
  private final Bucket bucket;
  private final String key;
  private final SortedMap<Integer, CompletedPart> parts = new ConcurrentSkipListMap<>();
  private String uploadId = "";

  /**
   * Whether the server will keep a CRC32C of the whole object, which spares a copy from reading it.
   */
  private boolean wholeChecksum;

  /** A multipart upload that has not ended. */
  record Pending(Bucket bucket, MultipartUpload upload) implements PendingUpload {
    @Override
    public String key() {
      return upload.key().substring(bucket.objectKey("").length());
    }

    @Override
    public Instant started() {
      return upload.initiated();
    }

    @Override
    public void abort() throws IOException {
      S3Upload.abort(bucket, key(), upload.uploadId());
    }
  }

  S3Upload(Bucket bucket, String key) {
    this.bucket = bucket;
    this.key = key;
  }

  @Override
  public void putWhole(ByteBuffer content, int crc32c) throws IOException {
    PutObjectRequest request =
        bucket.put(key, content, crc32c).storageClass(bucket.storageClass()).build();
    bucket.send(
        "write", key, (s3, sending) -> s3.putObject(request, Bucket.body(content, sending)));
  }

  @Override
  public boolean needsEqualParts() {
    return bucket.equalParts();
  }

  @Override
  public void begin() throws IOException {
    begin(bucket.legacyChecksums() ? null : ChecksumAlgorithm.CRC32_C, Map.of());
  }

  void begin(@Nullable ChecksumAlgorithm checksums, Map<String, String> metadata)
      throws IOException {
    CreateMultipartUploadRequest request =
        CreateMultipartUploadRequest.builder()
            .bucket(bucket.name())
            .key(bucket.objectKey(key))
            .contentType("application/octet-stream")
            .storageClass(bucket.storageClass())
            .serverSideEncryption(bucket.encryption())
            .ssekmsKeyId(bucket.kmsKey())
            .checksumAlgorithm(checksums)
            .checksumType(checksums != null && bucket.isAmazon() ? ChecksumType.FULL_OBJECT : null)
            .metadata(metadata)
            .build();
    CreateMultipartUploadResponse reply =
        bucket.call("write", key, s3 -> s3.createMultipartUpload(request));
    uploadId = reply.uploadId();
    wholeChecksum =
        request.checksumType() != null && reply.checksumType() == ChecksumType.FULL_OBJECT;
  }

  @Override
  public void putPart(int number, ByteBuffer content, int crc32c) throws IOException {
    UploadPartRequest request =
        UploadPartRequest.builder()
            .bucket(bucket.name())
            .key(bucket.objectKey(key))
            .uploadId(uploadId)
            .partNumber(number)
            .checksumCRC32C(bucket.crc32cHeader(crc32c))
            .contentMD5(bucket.md5Header(content))
            .build();
    String tag =
        bucket
            .send(
                "write",
                key,
                (s3, sending) -> s3.uploadPart(request, Bucket.body(content, sending)))
            .eTag();
    CompletedPart.Builder part = CompletedPart.builder().partNumber(number).eTag(tag);
    parts.put(number, part.checksumCRC32C(request.checksumCRC32C()).build());
  }

  /** Takes a part from another object. */
  void copyPart(int number, String source, long start, long end) throws IOException {
    UploadPartCopyRequest request =
        UploadPartCopyRequest.builder()
            .sourceBucket(bucket.name())
            .sourceKey(bucket.objectKey(source))
            .copySourceRange("bytes=" + start + "-" + (end - 1))
            .destinationBucket(bucket.name())
            .destinationKey(bucket.objectKey(key))
            .uploadId(uploadId)
            .partNumber(number)
            .build();
    String tag =
        bucket.call("write", key, s3 -> s3.uploadPartCopy(request)).copyPartResult().eTag();
    parts.put(number, CompletedPart.builder().partNumber(number).eTag(tag).build());
  }

  @Override
  public void complete(long size, int crc32c) throws IOException {
    CompleteMultipartUploadRequest request =
        CompleteMultipartUploadRequest.builder()
            .bucket(bucket.name())
            .key(bucket.objectKey(key))
            .uploadId(uploadId)
            .multipartUpload(all -> all.parts(parts.values()))
            .checksumType(wholeChecksum ? ChecksumType.FULL_OBJECT : null)
            .checksumCRC32C(wholeChecksum ? Transfers.base64(crc32c) : null)
            .build();
    try {
      bucket.call("write", key, s3 -> s3.completeMultipartUpload(request));
    } catch (IOException e) {
      // If the first reply was lost, the retry finds that its own success has ended the upload.
      if (!Failures.code(e.getCause()).equals("NoSuchUpload") || !isStored(size)) {
        throw e;
      }
    }
  }

  private boolean isStored(long size) {
    HeadObjectRequest request =
        HeadObjectRequest.builder().bucket(bucket.name()).key(bucket.objectKey(key)).build();
    try {
      return bucket.call("read", key, s3 -> s3.headObject(request)).contentLength() == size;
    } catch (IOException e) {
      return false;
    }
  }

  @Override
  public void abort() throws IOException {
    abort(bucket, key, uploadId);
  }

  private static void abort(Bucket bucket, String key, String uploadId) throws IOException {
    Consumer<AbortMultipartUploadRequest.Builder> request =
        abort -> abort.bucket(bucket.name()).key(bucket.objectKey(key)).uploadId(uploadId);
    try {
      bucket.call("abort the upload of", key, s3 -> s3.abortMultipartUpload(request));
    } catch (IOException e) {
      if (!Failures.code(e.getCause()).equals("NoSuchUpload")) {
        throw e;
      }
    }
  }
}
