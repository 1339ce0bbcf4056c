package dev.cairn.azure.internal;

import com.azure.core.http.HttpHeaderName;
import com.azure.core.http.rest.Response;
import com.azure.core.util.Context;
import com.azure.core.util.Contexts;
import com.azure.core.util.ProgressReporter;
import com.azure.storage.blob.BlobContainerClient;
import com.azure.storage.blob.models.BlobProperties;
import com.azure.storage.blob.models.BlobRequestConditions;
import com.azure.storage.blob.specialized.BlockBlobClient;
import dev.cairn.spi.Retries;
import dev.cairn.spi.StoreUri;
import java.io.IOException;
import java.nio.file.NoSuchFileException;
import java.util.Optional;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/**
 * A client and a place, through which every request goes.
 *
 * @param costs what its replies have shown of blobs that stay billed. To ask for the account's
 *     settings instead would take a permission that no job needs.
 */
record Container(
    BlobContainerClient client,
    boolean usersClient,
    Retries retries,
    StoreUri uri,
    String sasToken,
    Set<String> costs) {
  private static final HttpHeaderName PERMANENT =
      HttpHeaderName.fromString("x-ms-delete-type-permanent");

  /** One try of a request. */
  interface Request<T extends @Nullable Object> {
    T send(Context context) throws IOException;
  }

  String blobName(String key) {
    return uri.path().isEmpty() ? key : uri.path() + "/" + key;
  }

  BlockBlobClient blob(String key) {
    return client.getBlobClient(blobName(key)).getBlockBlobClient();
  }

  String describe(String key) {
    return uri + "/" + key;
  }

  /** Makes a request, with retries unless the user's client has its own. */
  <T extends @Nullable Object> T call(String action, String key, Request<T> request)
      throws IOException {
    return retries.call(
        action + " " + describe(key),
        failure -> usersClient ? Retries.Failure.FINAL : Refusal.of(failure).kind(),
        sending -> {
          sending.run();
          try {
            return request.send(
                Contexts.empty()
                    .setHttpRequestProgressReporter(
                        ProgressReporter.withProgressListener(bytes -> sending.run()))
                    .getContext());
          } catch (IOException | RuntimeException e) {
            throw Refusal.from(e).explain(this, action, key);
          }
        });
  }

  /** Returns what is known of a blob, or nothing if it is absent. */
  Optional<BlobProperties> properties(String key) throws IOException {
    try {
      return Optional.of(
          call(
              "read",
              key,
              context -> blob(key).getPropertiesWithResponse(null, null, context).getValue()));
    } catch (NoSuchFileException e) {
      return Optional.empty();
    }
  }

  /** Returns false if there is no such blob, or if it is not the version with this tag. */
  boolean delete(String key, @Nullable String version) throws IOException {
    BlobRequestConditions conditions = new BlobRequestConditions().setIfMatch(version);
    try {
      Response<Void> reply =
          call(
              "delete",
              key,
              context -> blob(key).deleteWithResponse(null, conditions, null, context));
      if ("false".equalsIgnoreCase(reply.getHeaders().getValue(PERMANENT))) {
        costs.add(
            "soft delete keeps what retention removes billed, for the days that the account has set");
      }
      return true;
    } catch (IOException e) {
      if (e instanceof NoSuchFileException
          || Refusal.of(e).status() == 412
          || Refusal.of(e).is("DirectoryIsNotEmpty")
          // With a hierarchical namespace, no name may end in a slash.
          || (key.endsWith("/") && Refusal.of(e).is("InvalidUri"))) {
        return false;
      }
      throw e;
    }
  }

  @Override
  public String toString() {
    return uri.toString();
  }
}
