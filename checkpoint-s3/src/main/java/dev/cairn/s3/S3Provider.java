package dev.cairn.s3;

import dev.cairn.spi.Backend;
import dev.cairn.spi.BackendProvider;
import dev.cairn.spi.Durations;
import dev.cairn.spi.Settings;
import dev.cairn.spi.StoreUri;
import java.io.IOException;
import java.util.HashMap;
import java.util.Map;
import java.util.ServiceLoader;
import java.util.function.Consumer;
import software.amazon.awssdk.auth.credentials.AwsBasicCredentials;
import software.amazon.awssdk.auth.credentials.StaticCredentialsProvider;

/** Serves {@code s3://} URIs. It is public only for {@link ServiceLoader}. */
public final class S3Provider implements BackendProvider {
  /** Called by {@link ServiceLoader}. */
  public S3Provider() {}

  @Override
  public String scheme() {
    return "s3";
  }

  @Override
  public Backend open(StoreUri uri) throws IOException {
    S3StorageManager.Builder builder = new S3StorageManager.Builder(uri);
    Map<String, String> keys = new HashMap<>();
    Map<String, Consumer<String>> settings = new HashMap<>();
    settings.put("endpoint", value -> builder.endpoint(Settings.endpoint(value)));
    settings.put("region", builder::region);
    settings.put("timeout", value -> builder.timeout(Durations.parse(value)));
    settings.put("attempts", value -> builder.attempts(Settings.number(value)));
    settings.put("concurrency", value -> builder.concurrency(Settings.number(value)));
    settings.put("part_size", value -> builder.partSize(Settings.size(value)));
    settings.put("storage_class", builder::storageClass);
    settings.put("kms_key", builder::kmsKey);
    settings.put("legacy_checksums", value -> builder.legacyChecksums(Settings.flag(value)));
    settings.put("access_key", value -> keys.put("access", value));
    settings.put("secret_key", value -> keys.put("secret", value));
    uri.applySettings(settings);
    if (keys.size() == 1) {
      throw new IllegalArgumentException("access_key and secret_key for " + uri + " go together");
    } else if (!keys.isEmpty()) {
      builder.credentials(
          StaticCredentialsProvider.create(
              AwsBasicCredentials.create(keys.get("access"), keys.get("secret"))));
    }
    return builder.buildBackend();
  }
}
