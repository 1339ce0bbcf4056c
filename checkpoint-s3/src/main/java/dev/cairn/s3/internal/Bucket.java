package dev.cairn.s3.internal;

import dev.cairn.spi.Retries;
import dev.cairn.spi.StoreUri;
import dev.cairn.spi.Transfers;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.Base64;
import java.util.function.BiFunction;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;
import software.amazon.awssdk.core.sync.RequestBody;
import software.amazon.awssdk.services.s3.S3Client;
import software.amazon.awssdk.services.s3.model.PutObjectRequest;
import software.amazon.awssdk.services.s3.model.ServerSideEncryption;

/** A client, a place, and the way that objects are written there. */
record Bucket(
    S3Client client,
    boolean usersClient,
    Retries retries,
    StoreUri uri,
    @Nullable String storageClass,
    @Nullable String kmsKey,
    boolean legacyChecksums,
    boolean equalParts) {

  /**
   * Returns whether the server is Amazon's own. Not all others know a checksum of a whole upload.
   */
  boolean isAmazon() {
    return client
        .serviceClientConfiguration()
        .endpointOverride()
        .map(endpoint -> String.valueOf(endpoint.getHost()).matches(".*\\.amazonaws\\.com(\\.cn)?"))
        .orElse(true);
  }

  String name() {
    return uri.bucket();
  }

  String objectKey(String key) {
    return uri.path().isEmpty() ? key : uri.path() + "/" + key;
  }

  @Nullable ServerSideEncryption encryption() {
    return kmsKey == null ? null : ServerSideEncryption.AWS_KMS;
  }

  PutObjectRequest.Builder put(String key, ByteBuffer content, int crc32c) {
    return PutObjectRequest.builder()
        .bucket(name())
        .key(objectKey(key))
        .serverSideEncryption(encryption())
        .ssekmsKeyId(kmsKey)
        .checksumCRC32C(crc32cHeader(crc32c))
        .contentMD5(md5Header(content));
  }

  @Nullable String crc32cHeader(int crc32c) {
    return legacyChecksums ? null : Transfers.base64(crc32c);
  }

  @Nullable String md5Header(ByteBuffer content) {
    return legacyChecksums ? Base64.getEncoder().encodeToString(md5(content)) : null;
  }

  private static byte[] md5(ByteBuffer content) {
    try {
      MessageDigest digest = MessageDigest.getInstance("MD5");
      digest.update(content.duplicate());
      return digest.digest();
    } catch (NoSuchAlgorithmException e) {
      throw new IllegalStateException(
          "Legacy checksums need MD5, which this JVM does not allow", e);
    }
  }

  /** Returns a body that each retry reads afresh, without the copy that {@code fromBytes} makes. */
  static RequestBody body(ByteBuffer content, Runnable sending) {
    return RequestBody.fromContentProvider(
        () ->
            new ByteArrayInputStream(content.array(), content.arrayOffset(), content.limit()) {
              @Override
              public synchronized int read(byte[] bytes, int offset, int length) {
                sending.run();
                return super.read(bytes, offset, length);
              }
            },
        content.limit(),
        "application/octet-stream");
  }

  /** Makes a request that has no large body. */
  <T> T call(String action, String key, Function<S3Client, T> request) throws IOException {
    return send(action, key, (s3, sending) -> request.apply(s3));
  }

  /** Makes a request, with retries unless the user's client has its own. */
  <T> T send(String action, String key, BiFunction<S3Client, Runnable, T> request)
      throws IOException {
    return retries.call(
        describe(action, key),
        this::judge,
        sending -> once(action, key, s3 -> request.apply(s3, sending)));
  }

  String describe(String action, String key) {
    return action + " " + uri + "/" + key;
  }

  Retries.Failure judge(IOException failure) {
    return usersClient ? Retries.Failure.FINAL : Failures.judge(failure.getCause());
  }

  /** Makes one try, and explains its failure. */
  <T> T once(String action, String key, Function<S3Client, T> request) throws IOException {
    try {
      return request.apply(client);
    } catch (RuntimeException e) {
      throw Failures.explain(this, action, key, Failures.asSdkException(e));
    }
  }
}
