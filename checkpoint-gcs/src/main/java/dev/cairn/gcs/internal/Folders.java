package dev.cairn.gcs.internal;

import com.google.api.client.http.HttpResponseException;
import com.google.api.services.storage.Storage;
import com.google.cloud.storage.HttpStorageOptions;
import com.google.cloud.storage.spi.v1.HttpStorageRpc;
import dev.cairn.internal.shared.EmptiedDirectories;
import java.io.IOException;
import java.util.Collection;
import java.util.Locale;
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

  private Storage.@Nullable Folders api;

  /** It is false once the bucket has shown that it has no folders, or does not let them go. */
  private volatile boolean mayExist;

  Folders(Bucket bucket) {
    this.bucket = bucket;
    this.mayExist = bucket.client().getOptions() instanceof HttpStorageOptions;
  }

  /** The SDK has folders only in its gRPC client, and in the generated one beneath this. */
  private synchronized Storage.Folders api() {
    if (api == null) {
      api =
          new HttpStorageRpc((HttpStorageOptions) bucket.client().getOptions())
              .getStorage()
              .folders();
    }
    return api;
  }

  /** Removes the folders that the deletion of these keys has left empty. */
  void prune(Collection<String> deleted) throws IOException {
    EmptiedDirectories.prune(deleted, folder -> mayExist && remove(folder + "/"));
  }

  /** Returns whether it is gone. One that stays costs nothing, so no failure is passed on. */
  private boolean remove(String folder) {
    try {
      return bucket.retry("delete the folder", folder, sending -> request(folder));
    } catch (IOException e) {
      log.debug("Cannot remove the folder {}", folder, e);
      return false;
    }
  }

  private boolean request(String folder) throws IOException {
    try {
      api().delete(bucket.uri().bucket(), bucket.objectName(folder)).execute();
      return true;
    } catch (HttpResponseException e) {
      int status = e.getStatusCode();
      String said = String.valueOf(e.getContent()).toLowerCase(Locale.ROOT);
      if (status == 404 && said.contains("folder does not exist")) {
        return true;
      } else if (status != 429 && (status < 500 || status == 501) && !said.contains("not empty")) {
        log.debug("{} has no folders to remove", bucket.uri(), e);
        mayExist = false;
      }
      return false;
    }
  }
}
