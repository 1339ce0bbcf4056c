package dev.cairn.s3.internal;

import dev.cairn.spi.CopySource;
import dev.cairn.spi.Transfers;
import java.io.IOException;
import java.util.Map;
import java.util.stream.IntStream;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import software.amazon.awssdk.core.exception.SdkException;
import software.amazon.awssdk.services.s3.model.ChecksumMode;
import software.amazon.awssdk.services.s3.model.CopyObjectRequest;
import software.amazon.awssdk.services.s3.model.HeadObjectRequest;
import software.amazon.awssdk.services.s3.model.HeadObjectResponse;
import software.amazon.awssdk.services.s3.model.MetadataDirective;

/**
 * One object's copy on the server.
 *
 * <p>Only Amazon's own servers are asked to keep a checksum of a whole object that is uploaded in
 * parts. Elsewhere such a source is read back. The copy is then tagged with its CRC32C. An
 * overwrite drops that tag, and the server guards the bytes of an object that it has, so a copy of
 * the copy needs no reading.
 */
record S3Copy(Bucket bucket, Transfers transfers, CopySource source, String key) {
  private static final Logger log = LoggerFactory.getLogger(S3Copy.class);
  private static final String TAG = "cairn-crc32c";

  /** One request copies at about the speed of one connection, so larger objects go in parts. */
  private static final long PART_BYTES = 128 << 20;

  boolean run() throws IOException {
    HeadObjectResponse head;
    try {
      head = describeSource();
    } catch (IOException e) {
      return refused(e);
    }
    String crc32c = Transfers.base64(source.crc32c());
    if (head.contentLength() != source.size()
        || !(crc32c.equals(head.checksumCRC32C()) || crc32c.equals(head.metadata().get(TAG)))) {
      source.verify();
    }
    try {
      if (source.size() <= PART_BYTES) {
        copyWhole(head.eTag(), Map.of(TAG, crc32c));
        return true;
      }
      return copyParts(head.eTag(), Map.of(TAG, crc32c));
    } catch (IOException e) {
      return refused(e);
    }
  }

  private HeadObjectResponse describeSource() throws IOException {
    HeadObjectRequest request =
        HeadObjectRequest.builder()
            .bucket(bucket.name())
            .key(bucket.objectKey(source.key()))
            .checksumMode(bucket.legacyChecksums() ? null : ChecksumMode.ENABLED)
            .build();
    return bucket.call("read", source.key(), s3 -> s3.headObject(request));
  }

  private boolean refused(IOException failure) throws IOException {
    if (!(failure.getCause() instanceof SdkException reply && Failures.isCertain(reply))) {
      throw failure;
    }
    log.debug("The server does not copy {}", source.key(), failure);
    return false;
  }

  private void copyWhole(String version, Map<String, String> tags) throws IOException {
    CopyObjectRequest request =
        CopyObjectRequest.builder()
            .sourceBucket(bucket.name())
            .sourceKey(bucket.objectKey(source.key()))
            .copySourceIfMatch(version)
            .destinationBucket(bucket.name())
            .destinationKey(bucket.objectKey(key))
            .metadataDirective(MetadataDirective.REPLACE)
            .metadata(tags)
            .contentType("application/octet-stream")
            .storageClass(bucket.storageClass())
            .serverSideEncryption(bucket.encryption())
            .ssekmsKeyId(bucket.kmsKey())
            .build();
    bucket.call("write", key, s3 -> s3.copyObject(request));
  }

  /**
   * Returns false if the source was replaced meanwhile. R2 takes no condition on a part's source.
   */
  private boolean copyParts(String version, Map<String, String> tags) throws IOException {
    long size = source.size();
    long partSize = Math.max(PART_BYTES, size / Transfers.MAX_PARTS + 1);
    S3Upload upload = new S3Upload(bucket, key);
    // Not every server gives the checksums of copied parts, which completing would then need.
    upload.begin(null, tags);
    try {
      transfers.forEach(
          IntStream.range(0, (int) ((size - 1) / partSize + 1)).boxed().toList(),
          index ->
              upload.copyPart(
                  index + 1,
                  source.key(),
                  index * partSize,
                  Math.min(size, (index + 1) * partSize)));
      boolean unchanged = version.equals(describeSource().eTag());
      if (unchanged) {
        upload.complete(size, source.crc32c());
      } else {
        upload.abort();
      }
      return unchanged;
    } catch (IOException e) {
      try {
        upload.abort();
      } catch (IOException stillThere) {
        e.addSuppressed(stillThere);
      }
      throw e;
    }
  }
}
