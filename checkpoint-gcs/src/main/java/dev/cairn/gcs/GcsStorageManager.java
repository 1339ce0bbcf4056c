package dev.cairn.gcs;

import static java.util.Objects.requireNonNull;

import com.google.cloud.storage.Storage;
import dev.cairn.StorageManager;
import dev.cairn.StorageOptions;
import dev.cairn.gcs.internal.GcsSettings;
import dev.cairn.internal.shared.Settings;
import dev.cairn.spi.Backend;
import dev.cairn.spi.StoreUri;
import java.io.IOException;
import java.net.URI;
import java.time.Duration;
import java.util.Locale;

/**
 * Checkpoints under a prefix of a Cloud Storage bucket, with Application Default Credentials.
 *
 * <pre>{@code
 * try (StorageManager storage =
 *     GcsStorageManager.builder("bucket", "exp-7").partSize(16 << 20).build()) {
 *   String id = storage.store(Path.of("model")).storageId();
 *   storage.checkpoint(id).restoreTo(Path.of("restored"));
 * }
 * }</pre>
 *
 * <p>{@code StorageManager.open("gs://bucket/exp-7?part_size=16MiB")} reaches the same settings.
 */
public final class GcsStorageManager extends StorageManager {
  private GcsStorageManager(Backend backend, StorageOptions options) {
    super(backend, options);
  }

  /**
   * Starts a store under a prefix, which may be empty, of a bucket that exists.
   *
   * @throws IllegalArgumentException if the bucket's name is not valid, or a segment of the prefix
   *     is {@code .} or {@code ..}
   */
  public static Builder builder(String bucket, String prefix) {
    return new Builder(StoreUri.of("gs", bucket, prefix));
  }

  /** Settings for a store on GCS. A value out of range is an {@link IllegalArgumentException}. */
  public static final class Builder {
    private final StoreUri uri;
    final GcsSettings settings = new GcsSettings();
    private StorageOptions options = StorageOptions.defaults();

    Builder(StoreUri uri) {
      this.uri = uri;
    }

    /** Uses your own client, with its retries and time-outs, and never closes it. */
    public Builder client(Storage client) {
      settings.client = requireNonNull(client);
      return this;
    }

    /**
     * Uses another server. The default is {@code $STORAGE_EMULATOR_HOST}, then Google. Credentials
     * are sent neither to that emulator nor over plain HTTP.
     *
     * @throws IllegalArgumentException unless it is an HTTP or HTTPS address without credentials or
     *     a query
     */
    public Builder endpoint(URI endpoint) {
      settings.endpoint = Settings.endpoint(endpoint.toString());
      return this;
    }

    /**
     * Sets how long a connection may be silent. The default is a minute.
     *
     * @throws IllegalArgumentException unless it is from a millisecond to a day
     */
    public Builder timeout(Duration timeout) {
      settings.limits.timeout(timeout);
      return this;
    }

    /**
     * Sets for how long a failing store is tried again. The default is a minute. After that,
     * requests fail within seconds until one succeeds. So do those to a store that has never
     * answered. Zero allows one try.
     *
     * @throws IllegalArgumentException unless it is from zero to a day
     */
    public Builder retryFor(Duration time) {
      settings.limits.retryFor(time);
      return this;
    }

    /**
     * Sets how often a request is tried in all, however long that takes. If {@link #retryFor} is
     * set too, the first limit that is reached ends the tries. By default there is no count.
     *
     * @throws IllegalArgumentException unless it is from 1 to 100
     */
    public Builder attempts(int attempts) {
      settings.limits.attempts(attempts);
      return this;
    }

    /**
     * Sets how many parts, ranges or small files move at once. The default is 16.
     *
     * @throws IllegalArgumentException unless it is from 1 to 256
     */
    public Builder concurrency(int concurrency) {
      settings.concurrency = Settings.within("The concurrency", concurrency, 1, 256);
      return this;
    }

    /**
     * Sets the size of a part, from 256 KiB to 1 GiB. The default is 8 MiB, and up to 32 MiB for a
     * large file if the heap has room. Huge files always get more.
     *
     * @throws IllegalArgumentException if it is outside that range
     */
    public Builder partSize(long bytes) {
      settings.partsGrow = false;
      settings.partSize = Settings.within("The part size", bytes, 256 << 10, 1 << 30);
      return this;
    }

    /**
     * Sets whether a large file goes up as parallel temporary objects that are then composed, which
     * is the default, or as one resumable stream. Use the stream where deleting costs or is barred:
     * with soft delete, versioning or a retention policy on the bucket.
     */
    public Builder composite(boolean composite) {
      settings.composite = composite;
      return this;
    }

    /**
     * Sets the storage class of the files, such as {@code NEARLINE}. Manifests keep the default.
     * Large files then go up as single streams.
     */
    public Builder storageClass(String storageClass) {
      settings.storageClass = storageClass.strip().toUpperCase(Locale.ROOT);
      return this;
    }

    /**
     * Has the server encrypt every object with the Cloud KMS key of this resource name. Large files
     * then go up as single streams. A default key on the bucket does not have that cost.
     */
    public Builder kmsKey(String key) {
      settings.kmsKey = key.strip();
      return this;
    }

    /** Sets the options that all backends share. */
    public Builder options(StorageOptions options) {
      this.options = requireNonNull(options);
      return this;
    }

    /**
     * Returns the backend alone, to wrap or to test. The caller closes it.
     *
     * @throws IOException if credentials are needed, and none can be found
     * @throws IllegalArgumentException if your own client is combined with an endpoint or a
     *     time-out, or if the environment's emulator address is not valid
     */
    public Backend buildBackend() throws IOException {
      return settings.open(uri);
    }

    /**
     * Opens the store, which the caller closes. No request is made to it yet, so a missing bucket
     * or a refusal shows at the first use.
     *
     * @throws IOException if credentials are needed, and none can be found
     * @throws IllegalArgumentException if your own client is combined with an endpoint or a
     *     time-out, or if the environment's emulator address is not valid
     */
    public GcsStorageManager build() throws IOException {
      return new GcsStorageManager(buildBackend(), options);
    }
  }
}
