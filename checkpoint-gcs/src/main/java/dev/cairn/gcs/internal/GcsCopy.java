package dev.cairn.gcs.internal;

import com.google.cloud.storage.Blob;
import com.google.cloud.storage.CopyWriter;
import com.google.cloud.storage.Storage;
import dev.cairn.spi.CopySource;
import dev.cairn.spi.Transfers;
import java.io.IOException;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** One object's copy on the server, which knows the CRC32C of every object. */
record GcsCopy(Bucket bucket, CopySource source, String key) {
  private static final Logger log = LoggerFactory.getLogger(GcsCopy.class);

  boolean run() throws IOException {
    String crc32c = Transfers.base64(source.crc32c());
    Blob found =
        bucket.call("read", source.key(), () -> bucket.client().get(bucket.id(source.key())));
    if (found == null) {
      return false;
    } else if (GcsBackend.sizeOf(found) != source.size() || !crc32c.equals(found.getCrc32c())) {
      // This says what is wrong with it.
      source.verify();
      return false;
    }
    // The id has the generation, so no other object can have taken the source's place.
    Storage.CopyRequest request =
        Storage.CopyRequest.newBuilder()
            .setSource(found.getBlobId())
            .setTarget(bucket.describe(key, bucket.storageClass()).build(), bucket.onlyIfAbsent())
            .build();
    try {
      CopyWriter copy = bucket.call("write", key, () -> bucket.client().copy(request));
      while (!copy.isDone()) {
        bucket.call(
            "write",
            key,
            () -> {
              copy.copyChunk();
              return copy;
            });
      }
      if (!crc32c.equals(copy.getResult().getCrc32c())) {
        throw bucket.changedOnTheWay(key);
      }
    } catch (IOException e) {
      int status = Failures.status(e);
      if (status == Bucket.PRECONDITION_FAILED) {
        bucket.requireOwn(key, source.size(), source.crc32c());
      } else if (Failures.isTransient(e) && status != 501) {
        throw e;
      } else {
        log.debug("The server does not copy {}", source.key(), e);
        return false;
      }
    }
    return true;
  }
}
