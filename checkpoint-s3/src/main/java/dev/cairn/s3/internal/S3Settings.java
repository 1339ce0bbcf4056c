package dev.cairn.s3.internal;

import dev.cairn.internal.shared.Settings;
import dev.cairn.spi.Backend;
import dev.cairn.spi.Retries;
import dev.cairn.spi.StoreUri;
import java.io.IOException;
import java.net.URI;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.Map;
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

/** Every setting of a store on S3, with its default, and the backend that they describe. */
public final class S3Settings {
  public @Nullable S3Client client;
  public @Nullable URI endpoint;
  public @Nullable Region region;
  public @Nullable AwsCredentialsProvider credentials;
  public @Nullable String storageClass;
  public @Nullable String kmsKey;
  public boolean legacyChecksums;
  public boolean equalParts;
  public boolean requesterPays;
  public final Retries.Limits limits = new Retries.Limits();
  public int concurrency = 16;
  public int partSize = 8 << 20;
  public boolean partsGrow = true;

  /** Opens a backend, which later changes to these settings do not reach. */
  public Backend open(StoreUri uri) throws IOException {
    if (client != null
        && (endpoint != null || region != null || credentials != null || requesterPays)) {
      throw new IllegalArgumentException(
          "With your own client, set the endpoint, region, credentials and payer on that client");
    }
    Retries retries = limits.start(client != null);
    S3Client s3 = client != null ? client : newClient(uri);
    boolean isR2 =
        s3.serviceClientConfiguration()
            .endpointOverride()
            .map(URI::getHost)
            .orElse("")
            .endsWith(".r2.cloudflarestorage.com");
    return new S3Backend(
        new Bucket(
            s3,
            client != null,
            retries,
            uri,
            storageClass,
            kmsKey,
            legacyChecksums,
            equalParts || isR2),
        this);
  }

  private S3Client newClient(StoreUri uri) throws IOException {
    Duration silence = limits.timeout();
    Optional<String> variable =
        Settings.environment("AWS_ENDPOINT_URL_S3")
            .or(() -> Settings.environment("AWS_ENDPOINT_URL"));
    Optional<URI> server = Optional.ofNullable(endpoint).or(() -> variable.map(Settings::endpoint));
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
            // A socket's time-out does not cover a write that the server never takes.
            .overrideConfiguration(
                calls ->
                    calls
                        .headers(
                            requesterPays
                                ? Map.of("x-amz-request-payer", List.of("requester"))
                                : Map.of())
                        .apiCallAttemptTimeout(silence.multipliedBy(10))
                        .retryStrategy(AwsRetryStrategy.doNotRetry()));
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
