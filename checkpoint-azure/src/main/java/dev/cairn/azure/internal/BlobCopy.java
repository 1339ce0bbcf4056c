package dev.cairn.azure.internal;

import com.azure.storage.blob.models.BlobBeginCopySourceRequestConditions;
import com.azure.storage.blob.models.BlobProperties;
import com.azure.storage.blob.models.CopyStatusType;
import com.azure.storage.blob.options.BlobBeginCopyOptions;
import dev.cairn.spi.CopySource;
import dev.cairn.spi.Retries;
import dev.cairn.spi.Transfers;
import java.io.IOException;
import java.nio.file.FileAlreadyExistsException;
import java.time.Duration;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * One blob's copy on the server. Within an account, Copy Blob takes any size and needs no token for
 * its source.
 */
record BlobCopy(Container container, CopySource source, String key) {
  private static final Logger log = LoggerFactory.getLogger(BlobCopy.class);
  private static final Duration STANDSTILL = Duration.ofMinutes(5);

  boolean run() throws IOException {
    BlobProperties found = container.properties(source.key()).orElse(null);
    if (found == null) {
      return false;
    } else if (!BlockUpload.holds(found, source.size(), source.crc32c())) {
      // Another tool wrote it, or it is damaged.
      source.verify();
    }
    String url =
        container.blob(source.key()).getBlobUrl()
            + (container.sasToken().isEmpty() ? "" : "?" + container.sasToken());
    BlobBeginCopyOptions options =
        new BlobBeginCopyOptions(url)
            .setMetadata(BlockUpload.metadata(source.crc32c()))
            .setDestinationRequestConditions(BlockUpload.ifAbsent())
            .setSourceRequestConditions(
                new BlobBeginCopySourceRequestConditions().setIfMatch(found.getETag()));
    try {
      container.call("write", key, context -> container.blob(key).beginCopy(options));
    } catch (IOException e) {
      if (Refusal.of(e).kind() != Retries.Failure.FINAL) {
        throw e;
      }
      // If the first reply was lost, the copy is there all the same.
      log.debug("The server refuses to copy {}", source.key(), e);
    }
    return awaitEnd();
  }

  private boolean awaitEnd() throws IOException {
    String progress = "";
    long moved = System.nanoTime();
    for (int looks = 1; ; looks++) {
      BlobProperties copy = container.properties(key).orElse(null);
      CopyStatusType status = copy == null ? null : copy.getCopyStatus();
      if (copy == null) {
        return false;
      } else if (status == CopyStatusType.FAILED || status == CopyStatusType.ABORTED) {
        container.delete(key, copy.getETag());
        return false;
      } else if (status != CopyStatusType.PENDING) {
        if (!BlockUpload.holds(copy, source.size(), source.crc32c())) {
          throw new FileAlreadyExistsException(
              container.describe(key), null, "it exists with other content");
        }
        return true;
      } else if (!progress.equals(String.valueOf(copy.getCopyProgress()))) {
        progress = String.valueOf(copy.getCopyProgress());
        moved = System.nanoTime();
      } else if (System.nanoTime() - moved > STANDSTILL.toNanos()) {
        container.call(
            "abort the copy to",
            key,
            context ->
                container
                    .blob(key)
                    .abortCopyFromUrlWithResponse(copy.getCopyId(), null, null, context));
      }
      Transfers.backOff(Math.min(looks, 4));
    }
  }
}
