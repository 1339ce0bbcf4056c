package dev.cairn.s3;

import static java.util.Objects.requireNonNull;

import dev.cairn.StorageManager;
import dev.cairn.StorageOptions;
import dev.cairn.internal.shared.Settings;
import dev.cairn.s3.internal.S3Settings;
import dev.cairn.spi.Backend;
import dev.cairn.spi.StoreUri;
import java.io.IOException;
import java.net.URI;
import java.time.Duration;
import java.util.Locale;
import software.amazon.awssdk.auth.credentials.AwsCredentialsProvider;
import software.amazon.awssdk.regions.Region;
import software.amazon.awssdk.services.s3.S3Client;

/**
 * Checkpoints under a prefix of an S3 bucket. Credentials and the region come from the SDK's usual
 * chains.
 *
 * <pre>{@code
 * try (StorageManager storage =
 *     S3StorageManager.builder("bucket", "exp-7").region("eu-west-1").build()) {
 *   String id = storage.store(Path.of("model")).storageId();
 *   storage.checkpoint(id).restoreTo(Path.of("restored"));
 * }
 * }</pre>
 *
 * <p>{@code StorageManager.open("s3://bucket/exp-7?region=eu-west-1")} reaches the same settings.
 */
public final class S3StorageManager extends StorageManager {
  private S3StorageManager(Backend backend, StorageOptions options) {
    super(backend, options);
  }

  /**
   * Starts a store under a prefix, which may be empty, of a bucket that exists.
   *
   * @throws IllegalArgumentException if the bucket's name is not valid, or a segment of the prefix
   *     is {@code .} or {@code ..}
   */
  public static Builder builder(String bucket, String prefix) {
    return new Builder(StoreUri.of("s3", bucket, prefix));
  }

  /** Settings for a store on S3. A value out of range is an {@link IllegalArgumentException}. */
  public static final class Builder {
    private final StoreUri uri;
    final S3Settings settings = new S3Settings();
    private StorageOptions options = StorageOptions.defaults();

    Builder(StoreUri uri) {
      this.uri = uri;
    }

    /** Uses your own client, with its retries and time-outs, and never closes it. */
    public Builder client(S3Client client) {
      settings.client = requireNonNull(client);
      return this;
    }

    /**
     * Uses another server, with path-style addresses. The default is {@code $AWS_ENDPOINT_URL_S3},
     * then {@code $AWS_ENDPOINT_URL}, then AWS.
     *
     * @throws IllegalArgumentException unless it is an HTTP or HTTPS address without credentials or
     *     a query
     */
    public Builder endpoint(URI endpoint) {
      settings.endpoint = Settings.endpoint(endpoint.toString());
      return this;
    }

    /**
     * Sets the bucket's region.
     *
     * @throws IllegalArgumentException if it is blank
     */
    public Builder region(String region) {
      settings.region = Region.of(region.strip());
      return this;
    }

    /** Sets the credentials. */
    public Builder credentials(AwsCredentialsProvider credentials) {
      settings.credentials = requireNonNull(credentials);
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
     * Sets the size of a part, from 5 MiB to 1 GiB. The default is 8 MiB, and up to 32 MiB for a
     * large file if the heap has room. Huge files always get more.
     *
     * @throws IllegalArgumentException if it is outside that range
     */
    public Builder partSize(long bytes) {
      settings.partsGrow = false;
      settings.partSize = Settings.within("The part size", bytes, 5 << 20, 1 << 30);
      return this;
    }

    /**
     * Sets the storage class of the files, such as {@code STANDARD_IA}. Manifests keep the default.
     *
     * @throws IllegalArgumentException for {@code GLACIER} and {@code DEEP_ARCHIVE}, which cannot
     *     be read back
     */
    public Builder storageClass(String storageClass) {
      String name = storageClass.strip().toUpperCase(Locale.ROOT);
      if (name.equals("GLACIER") || name.equals("DEEP_ARCHIVE")) {
        throw new IllegalArgumentException(
            "A job cannot resume from "
                + name
                + ", whose objects take hours to restore. Use GLACIER_IR, or archive old checkpoints with a lifecycle rule");
      }
      settings.storageClass = name;
      return this;
    }

    /**
     * Keeps all parts of a stream at one size, which limits it to 10,000 times that. It is always
     * so for Cloudflare R2's own addresses.
     */
    public Builder equalParts(boolean equal) {
      settings.equalParts = equal;
      return this;
    }

    /** Agrees to pay for the requests to a bucket whose owner does not. */
    public Builder requesterPays(boolean pays) {
      settings.requesterPays = pays;
      return this;
    }

    /** Has the server encrypt every object with this KMS key, given by id, alias or ARN. */
    public Builder kmsKey(String key) {
      settings.kmsKey = key.strip();
      return this;
    }

    /**
     * For an older store that rejects the {@code x-amz-checksum} headers: has uploads checked by
     * {@code Content-MD5} instead, and deletes keys one by one.
     */
    public Builder legacyChecksums(boolean legacy) {
      settings.legacyChecksums = legacy;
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
     * @throws IOException if no region is set, and none can be found
     * @throws IllegalArgumentException if your own client is combined with an endpoint, a region,
     *     credentials or a time-out, or if the environment's endpoint is not valid
     */
    public Backend buildBackend() throws IOException {
      return settings.open(uri);
    }

    /**
     * Opens the store, which the caller closes. No request is made to it yet, so a missing bucket
     * or a refusal shows at the first use.
     *
     * @throws IOException if no region is set, and none can be found
     * @throws IllegalArgumentException if your own client is combined with an endpoint, a region,
     *     credentials or a time-out, or if the environment's endpoint is not valid
     */
    public S3StorageManager build() throws IOException {
      return new S3StorageManager(buildBackend(), options);
    }
  }
}
