package dev.cairn.gcs.internal;

import com.google.api.client.http.HttpResponseException;
import com.google.api.services.storage.Storage;
import com.google.cloud.storage.HttpStorageOptions;
import com.google.cloud.storage.spi.v1.HttpStorageRpc;
import java.io.IOException;
import java.util.Collection;
import java.util.Locale;
import java.util.NavigableSet;
import java.util.TreeSet;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The folders of a bucket with a hierarchical namespace. They outlive their objects, so each is
 * removed with its last one.
 */
final class Folders {
  private static final Logger log = LoggerFactory.getLogger(Folders.class);

  private final Bucket bucket;

  /** It is null once the bucket has shown that it has no folders, or does not let them go. */
  private volatile Storage.@Nullable Folders api;

  Folders(Bucket bucket) {
    this.bucket = bucket;
    // The SDK has folders only in its gRPC client, and in the generated one beneath this.
    this.api =
        bucket.client().getOptions() instanceof HttpStorageOptions http
            ? new HttpStorageRpc(http).getStorage().folders()
            : null;
  }

  /** Removes the folders below the root that these deletions have emptied, the deepest first. */
  void prune(Collection<String> deleted) {
    NavigableSet<String> left = new TreeSet<>();
    deleted.forEach(key -> left.add(key.substring(0, key.lastIndexOf('/') + 1)));
    for (String folder; (folder = left.pollLast()) != null && !folder.isEmpty(); ) {
      if (remove(folder)) {
        left.add(folder.substring(0, folder.lastIndexOf('/', folder.length() - 2) + 1));
      }
    }
  }

  /** Returns whether it is gone. One that stays costs nothing, so no failure is passed on. */
  private boolean remove(String folder) {
    Storage.Folders folders = api;
    try {
      return folders != null
          && bucket.retry("delete the folder", folder, sending -> request(folders, folder));
    } catch (IOException e) {
      log.debug("Cannot remove the folder {}", folder, e);
      return false;
    }
  }

  private boolean request(Storage.Folders folders, String folder) throws IOException {
    try {
      folders.delete(bucket.uri().bucket(), bucket.objectName(folder)).execute();
      return true;
    } catch (HttpResponseException e) {
      int status = e.getStatusCode();
      String said = String.valueOf(e.getContent()).toLowerCase(Locale.ROOT);
      if (status == 404 && said.contains("folder does not exist")) {
        return true;
      } else if (status != 429 && (status < 500 || status == 501) && !said.contains("not empty")) {
        log.debug("{} has no folders to remove", bucket.uri(), e);
        api = null;
      }
      return false;
    }
  }
}
