package dev.cairn.gcs.internal;

import com.google.cloud.storage.Blob;
import com.google.cloud.storage.BlobId;
import com.google.cloud.storage.Storage;
import com.google.cloud.storage.StorageClass;
import com.google.cloud.storage.StorageException;
import dev.cairn.spi.Retries;
import dev.cairn.spi.StoreUri;
import dev.cairn.spi.Transfers;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.FileAlreadyExistsException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * A client, a place, and the way that objects are written there.
 *
 * @param isCold whether the bucket's default class bills for a month or more, as its replies have
 *     shown
 * @param isLocked whether they have shown that it keeps new objects from being deleted
 */
record Bucket(
    Storage client,
    boolean usersClient,
    Retries retries,
    StoreUri uri,
    @Nullable String storageClass,
    @Nullable String kmsKey,
    AtomicBoolean isCold,
    AtomicBoolean isLocked) {
  static final int PRECONDITION_FAILED = 412;

  /**
   * Tags a blob for which no key was chosen. The server names a bucket's default key as any other.
   */
  static final String DEFAULT_KEY = "cairn-default-key";

  String objectName(String key) {
    return uri.path().isEmpty() ? key : uri.path() + "/" + key;
  }

  BlobId id(String key) {
    return BlobId.of(uri.bucket(), objectName(key));
  }

  com.google.cloud.storage.BlobInfo.Builder describe(String key, @Nullable String inClass) {
    return com.google.cloud.storage.BlobInfo.newBuilder(id(key))
        .setContentType("application/octet-stream")
        .setStorageClass(inClass == null ? null : StorageClass.valueOf(inClass));
  }

  /** The precondition is also what makes a retry safe. */
  List<Storage.BlobTargetOption> onlyIfAbsent() {
    List<Storage.BlobTargetOption> options =
        new ArrayList<>(List.of(Storage.BlobTargetOption.doesNotExist()));
    if (kmsKey != null) {
      options.add(Storage.BlobTargetOption.kmsKeyName(kmsKey));
    }
    return options;
  }

  /** Creates an object in one request, which the server checks. Returns false if it exists. */
  boolean create(
      String key, @Nullable String inClass, ByteBuffer content, int crc32c, Runnable onTry)
      throws IOException {
    List<Storage.BlobTargetOption> options = onlyIfAbsent();
    options.add(Storage.BlobTargetOption.disableGzipContent());
    int length = content.limit();
    com.google.cloud.storage.BlobInfo.Builder info = describe(key, inClass);
    if (kmsKey == null) {
      info.setMetadata(Map.of(DEFAULT_KEY, "true"));
    }
    Blob stored;
    try {
      stored =
          call(
              "write",
              key,
              () -> {
                onTry.run();
                return client.create(
                    info.build(),
                    content.array(),
                    content.arrayOffset(),
                    length,
                    options.toArray(Storage.BlobTargetOption[]::new));
              });
    } catch (IOException e) {
      if (e.getCause() instanceof StorageException reply
          && reply.getCode() == PRECONDITION_FAILED
          && !Failures.isPolicy(reply)) {
        return false;
      }
      throw e;
    }
    isLocked.set(
        stored.getRetentionExpirationTimeOffsetDateTime() != null
            || Boolean.TRUE.equals(stored.getEventBasedHold()));
    if (inClass == null) {
      isCold.set(String.valueOf(stored.getStorageClass()).matches("NEARLINE|COLDLINE|ARCHIVE"));
    }
    // The SDK sends a CRC32C of its own, whatever it is given, so ours is compared afterwards.
    if (!Transfers.base64(crc32c).equals(stored.getCrc32c())) {
      throw changedOnTheWay(key);
    }
    return true;
  }

  /** Makes a request, with retries unless the user's client has its own. */
  <T extends @Nullable Object> T call(String action, String key, Supplier<T> request)
      throws IOException {
    Retries.Request<T> once =
        sending -> {
          Clients.SENDING.set(sending);
          try {
            return request.get();
          } catch (StorageException e) {
            throw explain(action, key, e);
          } finally {
            Clients.SENDING.remove();
          }
        };
    return retries.call(
        action + " " + uri + "/" + key,
        usersClient ? e -> Retries.Failure.FINAL : Failures::judge,
        once);
  }

  /** Retries a request that a client without retries makes. */
  <T> T retry(String action, String key, Retries.Request<T> request) throws IOException {
    return retries.call(action + " " + uri + "/" + key, Failures::judge, request);
  }

  /** Settles a failed precondition, which a retry gets from its own first attempt too. */
  void requireOwn(String key, long size, int crc32c) throws IOException {
    if (!holds(key, size, crc32c)) {
      throw new FileAlreadyExistsException(uri + "/" + key, null, "it exists with other content");
    }
  }

  IOException changedOnTheWay(String key) {
    return new IOException(
        uri + "/" + key + " was stored with another CRC32C than it was sent with");
  }

  boolean holds(String key, long size, int crc32c) throws IOException {
    Blob stored = call("read", key, () -> client.get(id(key)));
    if (stored == null) {
      throw new IOException(uri + "/" + key + " was deleted while it was being written");
    }
    return GcsBackend.sizeOf(stored) == size && Transfers.base64(crc32c).equals(stored.getCrc32c());
  }

  IOException explain(String action, String key, Exception e) {
    return Failures.explain(this, action, key, e);
  }
}
