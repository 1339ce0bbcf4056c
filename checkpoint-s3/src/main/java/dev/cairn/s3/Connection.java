package dev.cairn.s3;

import dev.cairn.spi.Settings;
import dev.cairn.spi.StoreUri;
import java.io.IOException;
import java.net.URI;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import org.jspecify.annotations.Nullable;
import software.amazon.awssdk.auth.credentials.AwsCredentialsProvider;
import software.amazon.awssdk.awscore.retry.AwsRetryStrategy;
import software.amazon.awssdk.core.checksums.RequestChecksumCalculation;
import software.amazon.awssdk.core.checksums.ResponseChecksumValidation;
import software.amazon.awssdk.core.exception.SdkException;
import software.amazon.awssdk.http.apache5.Apache5HttpClient;
import software.amazon.awssdk.regions.Region;
import software.amazon.awssdk.regions.providers.AwsProfileRegionProvider;
import software.amazon.awssdk.regions.providers.AwsRegionProviderChain;
import software.amazon.awssdk.regions.providers.DefaultAwsRegionProviderChain;
import software.amazon.awssdk.regions.providers.SystemSettingsRegionProvider;
import software.amazon.awssdk.services.s3.S3Client;
import software.amazon.awssdk.services.s3.S3ClientBuilder;

/** The settings of a client that Cairn builds itself. */
final class Connection {
  @Nullable URI endpoint;
  @Nullable Region region;
  @Nullable AwsCredentialsProvider credentials;
  @Nullable Duration timeout;
  int attempts = 8;
  int concurrency = 16;

  boolean isCustomised() {
    return endpoint != null || region != null || credentials != null || timeout != null;
  }

  S3Client open(StoreUri uri) throws IOException {
    Duration silence = Objects.requireNonNullElse(timeout, Duration.ofMinutes(1));
    Optional<URI> server =
        Optional.ofNullable(endpoint)
            .or(
                () ->
                    Settings.environment("AWS_ENDPOINT_URL_S3")
                        .or(() -> Settings.environment("AWS_ENDPOINT_URL"))
                        .map(Settings::endpoint));
    S3ClientBuilder builder =
        S3Client.builder()
            .region(region != null ? region : findRegion(server.isPresent(), uri))
            .httpClientBuilder(
                Apache5HttpClient.builder()
                    // Parts, ranges, small files and callers' own threads each need some.
                    .maxConnections(8 * concurrency + 16)
                    .connectionTimeout(Collections.min(List.of(silence, Duration.ofSeconds(10))))
                    .connectionAcquisitionTimeout(silence.multipliedBy(10))
                    .socketTimeout(silence))
            // Asking before each body would double the round trips, and a refusal shows at the
            // mark.
            .serviceConfiguration(
                s3 -> s3.expectContinueEnabled(false).chunkedEncodingEnabled(false))
            // Cairn supplies its own checksums, and checks downloads against the manifest.
            .requestChecksumCalculation(RequestChecksumCalculation.WHEN_REQUIRED)
            .responseChecksumValidation(ResponseChecksumValidation.WHEN_REQUIRED)
            .overrideConfiguration(
                configuration ->
                    configuration
                        // A socket's time-out does not cover a write that the server never takes.
                        .apiCallAttemptTimeout(silence.multipliedBy(10))
                        // The breaker would let a burst of throttling fail a save without a retry.
                        .retryStrategy(
                            AwsRetryStrategy.standardRetryStrategy().toBuilder()
                                .maxAttempts(attempts)
                                .circuitBreakerEnabled(false)
                                .build()));
    server.ifPresent(address -> builder.endpointOverride(address).forcePathStyle(true));
    if (credentials != null) {
      builder.credentialsProvider(credentials);
    }
    return builder.build();
  }

  /** The machine's own region says nothing about another server, most of which accept any. */
  private static Region findRegion(boolean otherServer, StoreUri uri) throws IOException {
    try {
      return (otherServer
              ? new AwsRegionProviderChain(
                  new SystemSettingsRegionProvider(), new AwsProfileRegionProvider())
              : new DefaultAwsRegionProviderChain())
          .getRegion();
    } catch (SdkException e) {
      Optional<Region> fallback = Settings.environment("AWS_DEFAULT_REGION").map(Region::of);
      if (otherServer || fallback.isPresent()) {
        return fallback.orElse(Region.US_EAST_1);
      }
      throw new IOException(
          "No region is known for " + uri + ". Set AWS_REGION, or add ?region=... to the URI", e);
    }
  }
}
