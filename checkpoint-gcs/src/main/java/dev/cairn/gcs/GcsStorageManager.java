package dev.cairn.gcs;

import static java.util.Objects.requireNonNull;

import com.google.cloud.storage.Storage;
import dev.cairn.StorageManager;
import dev.cairn.StorageOptions;
import dev.cairn.spi.Backend;
import dev.cairn.spi.Settings;
import dev.cairn.spi.StoreUri;
import java.io.IOException;
import java.net.URI;
import java.time.Duration;
import java.util.Locale;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/**
 * Checkpoints under a prefix of a Cloud Storage bucket, with Application Default Credentials.
 * {@code StorageManager.open("gs://bucket/prefix?part_size=16MiB")} reaches the same settings.
 */
public final class GcsStorageManager extends StorageManager {
  private GcsStorageManager(Backend backend, StorageOptions options) {
    super(backend, options);
  }

  /** Starts a store under a prefix, which may be empty, of a bucket that exists. */
  public static Builder builder(String bucket, String prefix) {
    return new Builder(StoreUri.of("gs", bucket, prefix));
  }

  /** Settings for a store on GCS. A value out of range is an {@link IllegalArgumentException}. */
  public static final class Builder {
    private final StoreUri uri;
    private StorageOptions options = StorageOptions.defaults();
    private @Nullable Storage client;
    private @Nullable URI endpoint;
    private @Nullable Duration timeout;
    private @Nullable String storageClass;
    private @Nullable String kmsKey;
    private boolean composite = true;
    private int attempts = 8;
    private int concurrency = 16;
    private int partSize = 8 << 20;

    Builder(StoreUri uri) {
      this.uri = uri;
    }

    /** Uses your own client, with its retries and time-outs, and never closes it. */
    public Builder client(Storage client) {
      this.client = requireNonNull(client);
      return this;
    }

    /**
     * Uses another server. The default is {@code $STORAGE_EMULATOR_HOST}, then Google. Credentials
     * are sent neither to that emulator nor over plain HTTP.
     */
    public Builder endpoint(URI endpoint) {
      this.endpoint = Settings.endpoint(endpoint.toString());
      return this;
    }

    /** Sets how long a connection may be silent. The default is a minute. */
    public Builder timeout(Duration timeout) {
      this.timeout =
          Duration.ofMillis(
              Settings.within("The time-out in ms", timeout.toMillis(), 1, 86_400_000));
      return this;
    }

    /** Sets how often a request is tried in all. The default is 8. */
    public Builder attempts(int attempts) {
      this.attempts = Settings.within("The number of attempts", attempts, 1, 100);
      return this;
    }

    /** Sets how many parts, ranges or small files move at once. The default is 16. */
    public Builder concurrency(int concurrency) {
      this.concurrency = Settings.within("The concurrency", concurrency, 1, 256);
      return this;
    }

    /**
     * Sets the size of a part, from 256 KiB to 1 GiB. The default is 8 MiB; huge files get more.
     */
    public Builder partSize(long bytes) {
      this.partSize = Settings.within("The part size", bytes, 256 << 10, 1 << 30);
      return this;
    }

    /**
     * Sets whether a large file goes up as parallel temporary objects that are then composed, which
     * is the default, or as one resumable stream. Use the stream where deleting costs or is barred:
     * with soft delete, versioning or a retention policy on the bucket.
     */
    public Builder composite(boolean composite) {
      this.composite = composite;
      return this;
    }

    /**
     * Sets the storage class of the files, such as {@code NEARLINE}. Manifests keep the default.
     * Large files then go up as single streams.
     */
    public Builder storageClass(String storageClass) {
      this.storageClass = storageClass.strip().toUpperCase(Locale.ROOT);
      return this;
    }

    /**
     * Has the server encrypt every object with the Cloud KMS key of this resource name. Large files
     * then go up as single streams. A default key on the bucket does not have that cost.
     */
    public Builder kmsKey(String key) {
      this.kmsKey = key.strip();
      return this;
    }

    /** Sets the options that all backends share. */
    public Builder options(StorageOptions options) {
      this.options = requireNonNull(options);
      return this;
    }

    /** Returns the backend alone, to wrap or to test. */
    public Backend buildBackend() throws IOException {
      if (client != null && (endpoint != null || timeout != null)) {
        throw new IllegalArgumentException(
            "With your own client, set the endpoint and time-out on that client");
      }
      Storage storage =
          client != null
              ? client
              : Clients.open(
                  uri,
                  endpoint,
                  Objects.requireNonNullElse(timeout, Duration.ofMinutes(1)),
                  attempts);
      return new GcsBackend(
          new Bucket(storage, uri, storageClass, kmsKey),
          composite,
          partSize,
          concurrency,
          attempts);
    }

    /** Opens the store. No request is made to it yet. */
    public GcsStorageManager build() throws IOException {
      return new GcsStorageManager(buildBackend(), options);
    }
  }
}
