package dev.cairn.azure.internal;

import com.azure.core.http.HttpHeaderName;
import com.azure.storage.blob.models.BlobProperties;
import dev.cairn.internal.shared.EmptiedDirectories;
import java.io.IOException;
import java.nio.file.AccessDeniedException;
import java.util.Collection;
import java.util.Map;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/**
 * The directories of an account with a hierarchical namespace. They are listed as blobs with a
 * flag, and outlive their files, so each is removed with its last file.
 */
final class Directories {
  static final String FLAG = "hdi_isfolder";

  private final Container container;
  private volatile @Nullable Boolean mayExist;

  Directories(Container container) {
    this.container = container;
  }

  static boolean isDirectory(@Nullable Map<String, String> metadata) {
    return metadata != null
        && metadata.entrySet().stream()
            .anyMatch(
                entry ->
                    entry.getKey().equalsIgnoreCase(FLAG)
                        && Boolean.parseBoolean(entry.getValue()));
  }

  private boolean mayExist() throws IOException {
    Boolean known = mayExist;
    if (known == null) {
      try {
        // The SDK's model of this reply leaves the header out.
        known =
            !"false"
                .equalsIgnoreCase(
                    container
                        .call(
                            "describe the account of",
                            "",
                            context -> container.client().getAccountInfoWithResponse(null, context))
                        .getHeaders()
                        .getValue(HttpHeaderName.fromString("x-ms-is-hns-enabled")));
      } catch (AccessDeniedException e) {
        // Credentials for one container may not ask. Looking for directories in vain does no harm.
        known = true;
      }
      mayExist = known;
    }
    return known;
  }

  /** Removes the directories that the deletion of these keys has left empty. */
  void prune(Collection<String> keys) throws IOException {
    // Other tools leave such blobs in a flat account too, and then a listing has shown them.
    boolean listed = keys.stream().anyMatch(key -> key.endsWith("/"));
    EmptiedDirectories.prune(keys, directory -> (listed || mayExist()) && remove(directory));
  }

  private boolean remove(String directory) throws IOException {
    Optional<BlobProperties> found = container.properties(directory);
    return found.isEmpty()
        || (isDirectory(found.get().getMetadata())
            && container.delete(directory, found.get().getETag()));
  }
}
