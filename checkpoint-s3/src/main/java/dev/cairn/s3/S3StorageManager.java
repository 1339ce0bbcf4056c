package dev.cairn.s3;

import static java.util.Objects.requireNonNull;

import dev.cairn.StorageManager;
import dev.cairn.StorageOptions;
import dev.cairn.spi.Backend;
import dev.cairn.spi.Settings;
import dev.cairn.spi.StoreUri;
import java.io.IOException;
import java.net.URI;
import java.time.Duration;
import java.util.Locale;
import org.jspecify.annotations.Nullable;
import software.amazon.awssdk.auth.credentials.AwsCredentialsProvider;
import software.amazon.awssdk.regions.Region;
import software.amazon.awssdk.services.s3.S3Client;

/**
 * Checkpoints under a prefix of an S3 bucket. Credentials and the region come from the SDK's usual
 * chains. {@code StorageManager.open("s3://bucket/prefix?part_size=16MiB")} reaches the same
 * settings.
 */
public final class S3StorageManager extends StorageManager {
  private S3StorageManager(Backend backend, StorageOptions options) {
    super(backend, options);
  }

  /** Starts a store under a prefix, which may be empty, of a bucket that exists. */
  public static Builder builder(String bucket, String prefix) {
    return new Builder(StoreUri.of("s3", bucket, prefix));
  }

  /** Settings for a store on S3. A value out of range is an {@link IllegalArgumentException}. */
  public static final class Builder {
    private final StoreUri uri;
    private final Connection connection = new Connection();
    private StorageOptions options = StorageOptions.defaults();
    private @Nullable S3Client client;
    private @Nullable String storageClass;
    private @Nullable String kmsKey;
    private boolean legacyChecksums;
    private int partSize = 8 << 20;

    Builder(StoreUri uri) {
      this.uri = uri;
    }

    /** Uses your own client, with its retries and time-outs, and never closes it. */
    public Builder client(S3Client client) {
      this.client = requireNonNull(client);
      return this;
    }

    /**
     * Uses another server, with path-style addresses. The default is {@code $AWS_ENDPOINT_URL_S3},
     * then {@code $AWS_ENDPOINT_URL}, then AWS.
     */
    public Builder endpoint(URI endpoint) {
      connection.endpoint = Settings.endpoint(endpoint.toString());
      return this;
    }

    /** Sets the bucket's region. */
    public Builder region(String region) {
      connection.region = Region.of(region.strip());
      return this;
    }

    /** Sets the credentials. */
    public Builder credentials(AwsCredentialsProvider credentials) {
      connection.credentials = requireNonNull(credentials);
      return this;
    }

    /** Sets how long a connection may be silent. The default is a minute. */
    public Builder timeout(Duration timeout) {
      connection.timeout =
          Duration.ofMillis(
              Settings.within("The time-out in ms", timeout.toMillis(), 1, 86_400_000));
      return this;
    }

    /** Sets how often a request is tried in all. The default is 8. */
    public Builder attempts(int attempts) {
      connection.attempts = Settings.within("The number of attempts", attempts, 1, 100);
      return this;
    }

    /** Sets how many parts, ranges or small files move at once. The default is 16. */
    public Builder concurrency(int concurrency) {
      connection.concurrency = Settings.within("The concurrency", concurrency, 1, 256);
      return this;
    }

    /** Sets the size of a part, from 5 MiB to 1 GiB. The default is 8 MiB; huge files get more. */
    public Builder partSize(long bytes) {
      this.partSize = Settings.within("The part size", bytes, 5 << 20, 1 << 30);
      return this;
    }

    /**
     * Sets the storage class of the files, such as {@code STANDARD_IA}. Manifests keep the default.
     */
    public Builder storageClass(String storageClass) {
      this.storageClass = storageClass.strip().toUpperCase(Locale.ROOT);
      return this;
    }

    /** Has the server encrypt every object with this KMS key, given by id, alias or ARN. */
    public Builder kmsKey(String key) {
      this.kmsKey = key.strip();
      return this;
    }

    /**
     * For an older store that rejects the {@code x-amz-checksum} headers: has uploads checked by
     * {@code Content-MD5} instead, and deletes keys one by one.
     */
    public Builder legacyChecksums(boolean legacy) {
      this.legacyChecksums = legacy;
      return this;
    }

    /** Sets the options that all backends share. */
    public Builder options(StorageOptions options) {
      this.options = requireNonNull(options);
      return this;
    }

    /** Returns the backend alone, to wrap or to test. */
    public Backend buildBackend() throws IOException {
      if (client != null && connection.isCustomised()) {
        throw new IllegalArgumentException(
            "With your own client, set the endpoint, region, credentials and time-out on that client");
      }
      Bucket bucket =
          new Bucket(
              client != null ? client : connection.open(uri),
              uri,
              storageClass,
              kmsKey,
              legacyChecksums);
      return new S3Backend(
          bucket, client == null, partSize, connection.concurrency, connection.attempts);
    }

    /** Opens the store. No request is made yet. */
    public S3StorageManager build() throws IOException {
      return new S3StorageManager(buildBackend(), options);
    }
  }
}
