package dev.cairn.azure;

import static java.util.Objects.requireNonNull;

import com.azure.storage.blob.BlobContainerClient;
import dev.cairn.StorageManager;
import dev.cairn.StorageOptions;
import dev.cairn.azure.internal.AzureSettings;
import dev.cairn.spi.Backend;
import dev.cairn.spi.StoreUri;

/**
 * Checkpoints under a prefix of an Azure container, through a client of your own.
 *
 * <pre>{@code
 * try (StorageManager storage = AzureStorageManager.builder(containerClient, "exp-7").build()) {
 *   String id = storage.store(Path.of("model")).storageId();
 * }
 * }</pre>
 *
 * <p>Without one, call {@code StorageManager.open("az://container@account/exp-7")}.
 */
public final class AzureStorageManager extends StorageManager {
  private AzureStorageManager(Backend backend, StorageOptions options) {
    super(backend, options);
  }

  /**
   * Starts a store under a prefix, which may be empty. The client keeps its own retries and
   * time-outs.
   *
   * @throws IllegalArgumentException if a segment of the prefix is {@code .} or {@code ..}
   */
  public static Builder builder(BlobContainerClient client, String prefix) {
    return new Builder(client, StoreUri.of("az", client.getBlobContainerName(), prefix));
  }

  /** Settings for a store on Azure. */
  public static final class Builder {
    private final BlobContainerClient client;
    private final AzureSettings settings;
    private StorageOptions options = StorageOptions.defaults();

    private Builder(BlobContainerClient client, StoreUri uri) {
      this.client = client;
      this.settings = new AzureSettings(uri);
    }

    /**
     * Sets how many blocks, ranges or small files move at once. The default is 16.
     *
     * @throws IllegalArgumentException unless it is from 1 to 256
     */
    public Builder concurrency(int concurrency) {
      settings.concurrency(concurrency);
      return this;
    }

    /** Sets the options that all backends share. */
    public Builder options(StorageOptions options) {
      this.options = requireNonNull(options);
      return this;
    }

    /** Returns the backend alone, to wrap or to test. The caller closes it. */
    public Backend buildBackend() {
      return settings.open(client);
    }

    /** Opens the store, which the caller closes. No request is made to it yet. */
    public AzureStorageManager build() {
      return new AzureStorageManager(buildBackend(), options);
    }
  }
}
