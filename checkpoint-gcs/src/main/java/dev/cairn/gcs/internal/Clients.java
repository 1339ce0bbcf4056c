package dev.cairn.gcs.internal;

import com.google.api.client.http.HttpContent;
import com.google.api.client.http.HttpExecuteInterceptor;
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
import dev.cairn.internal.shared.Settings;
import dev.cairn.spi.StoreUri;
import java.io.FilterOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.net.URI;
import java.time.Duration;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/** Builds HTTP clients, which hold nothing that needs closing. */
final class Clients {
  /** Hears of each piece of a body that this thread's request sends. */
  static final ThreadLocal<Runnable> SENDING = new ThreadLocal<>();

  private Clients() {}

  static Storage open(StoreUri uri, @Nullable URI endpoint, Duration timeout) throws IOException {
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
            // Cairn decides on every retry and makes the pause, so the SDK's limits must not bind.
            .setStorageRetryStrategy(new OnlySessionRetries())
            .setRetrySettings(
                ServiceOptions.getDefaultRetrySettings().toBuilder()
                    .setMaxAttempts(Integer.MAX_VALUE)
                    .setInitialRetryDelayDuration(Duration.ofMillis(1))
                    .setMaxRetryDelayDuration(Duration.ofMillis(1))
                    .setTotalTimeoutDuration(Duration.ofDays(365))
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
   * Returns a user's client without retries, for the two calls that Cairn always retries itself.
   * The SDK's reader would reopen a stalled download for ever, and it does not retry a delete at
   * all.
   */
  static Storage withoutRetries(Storage client) {
    if (client.getOptions() instanceof HttpStorageOptions http) {
      return http.toBuilder()
          .setStorageRetryStrategy(new OnlySessionRetries())
          .build()
          .getService();
    }
    return client;
  }

  /** Retries nothing but a {@link SessionCall}, and that only when Cairn says so. */
  private static final class OnlySessionRetries implements StorageRetryStrategy {
    private static final long serialVersionUID = 1L;

    @Override
    public ResultRetryAlgorithm<?> getIdempotentHandler() {
      return new BasicResultRetryAlgorithm<Object>() {
        @Override
        public boolean shouldRetry(@Nullable Throwable failure, @Nullable Object response) {
          return failure != null && isSafeToRepeat(failure) && SessionCall.shouldRetry(failure);
        }
      };
    }

    // A failure comes with no response, which the SDK's annotations do not allow for.
    @SuppressWarnings("NullAway")
    private static boolean isSafeToRepeat(Throwable failure) {
      return StorageRetryStrategy.getDefaultStorageRetryStrategy()
          .getIdempotentHandler()
          .shouldRetry(failure, null);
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
        HttpExecuteInterceptor before = request.getInterceptor();
        request.setInterceptor(
            ready -> {
              if (before != null) {
                before.intercept(ready);
              }
              Runnable sending = SENDING.get();
              if (sending != null && ready.getContent() != null) {
                ready.setContent(new WatchedContent(ready.getContent(), sending));
              }
            });
      };
    }
  }

  /** A body that reports each piece that the connection takes. */
  private record WatchedContent(HttpContent content, Runnable sending) implements HttpContent {
    private static final int PIECE = 64 << 10;

    @Override
    public long getLength() throws IOException {
      return content.getLength();
    }

    @Override
    public String getType() {
      return content.getType();
    }

    @Override
    public boolean retrySupported() {
      return content.retrySupported();
    }

    @Override
    public void writeTo(OutputStream connection) throws IOException {
      content.writeTo(
          new FilterOutputStream(connection) {
            @Override
            public void write(byte[] bytes, int offset, int length) throws IOException {
              for (int done = 0; done < length; done += PIECE) {
                sending.run();
                connection.write(bytes, offset + done, Math.min(PIECE, length - done));
              }
            }
          });
    }
  }
}
