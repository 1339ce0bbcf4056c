package dev.cairn.gcs.internal;

import com.google.api.client.http.HttpRequestInitializer;
import com.google.api.gax.retrying.BasicResultRetryAlgorithm;
import com.google.api.gax.retrying.ResultRetryAlgorithm;
import com.google.auth.oauth2.GoogleCredentials;
import com.google.cloud.NoCredentials;
import com.google.cloud.ServiceOptions;
import com.google.cloud.http.HttpTransportOptions;
import com.google.cloud.storage.HttpStorageOptions;
import com.google.cloud.storage.Storage;
import com.google.cloud.storage.StorageRetryStrategy;
import dev.cairn.spi.Settings;
import dev.cairn.spi.StoreUri;
import java.io.IOException;
import java.net.URI;
import java.time.Duration;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/** Builds HTTP clients, which hold nothing that needs closing. */
final class Clients {
  private Clients() {}

  static Storage open(StoreUri uri, @Nullable URI endpoint, Duration timeout, int attempts)
      throws IOException {
    Optional<URI> emulator =
        Settings.environment("STORAGE_EMULATOR_HOST")
            .map(host -> Settings.endpoint(host.contains("://") ? host : "http://" + host.strip()));
    URI server = endpoint != null ? endpoint : emulator.orElse(null);
    HttpStorageOptions.Builder options =
        HttpStorageOptions.newBuilder()
            // No request on an object names a project, and finding the default one asks a metadata
            // server.
            .setProjectId("unused")
            .setTransportOptions(new TimedTransport((int) timeout.toMillis()))
            .setRetrySettings(
                ServiceOptions.getDefaultRetrySettings().toBuilder()
                    .setMaxAttempts(attempts)
                    .setInitialRetryDelayDuration(Duration.ofMillis(200))
                    .setTotalTimeoutDuration(timeout.multipliedBy(10L * attempts))
                    .build());
    if (server != null) {
      options.setHost(server.toString());
    }
    if (server != null
        && (server.getScheme().equals("http") || emulator.equals(Optional.of(server)))) {
      return options.setCredentials(NoCredentials.getInstance()).build().getService();
    }
    try {
      // Left to itself, the SDK would go on anonymously, and every request would be refused.
      return options.setCredentials(GoogleCredentials.getApplicationDefault()).build().getService();
    } catch (IOException e) {
      throw new IOException(
          "No Google credentials were found for %s. Set GOOGLE_APPLICATION_CREDENTIALS, attach a service account, or run 'gcloud auth application-default login'"
              .formatted(uri),
          e);
    }
  }

  /**
   * Returns the same client without retries, for the two calls that Cairn retries itself. The SDK's
   * reader would reopen a stalled download for ever, and it does not retry a delete at all.
   */
  static Storage withoutRetries(Storage client) {
    if (client.getOptions() instanceof HttpStorageOptions http) {
      return http.toBuilder().setStorageRetryStrategy(new NoRetries()).build().getService();
    }
    return client;
  }

  private static final class NoRetries implements StorageRetryStrategy {
    private static final long serialVersionUID = 1L;

    @Override
    public ResultRetryAlgorithm<?> getIdempotentHandler() {
      return new BasicResultRetryAlgorithm<Object>() {
        @Override
        public boolean shouldRetry(@Nullable Throwable failure, @Nullable Object response) {
          return false;
        }
      };
    }

    @Override
    public ResultRetryAlgorithm<?> getNonidempotentHandler() {
      return getIdempotentHandler();
    }
  }

  /** Adds a time-out for a write that the server never takes, which the SDK has no setting for. */
  private static final class TimedTransport extends HttpTransportOptions {
    private static final long serialVersionUID = 1L;

    TimedTransport(int millis) {
      super(
          HttpTransportOptions.newBuilder()
              .setConnectTimeout(Math.min(millis, 10_000))
              .setReadTimeout(millis));
    }

    @Override
    public HttpRequestInitializer getHttpRequestInitializer(ServiceOptions<?, ?> options) {
      HttpRequestInitializer usual = super.getHttpRequestInitializer(options);
      return request -> {
        usual.initialize(request);
        request.setWriteTimeout(10 * getReadTimeout());
      };
    }
  }
}
