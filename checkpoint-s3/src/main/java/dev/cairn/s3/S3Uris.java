package dev.cairn.s3;

import static java.util.Map.entry;

import dev.cairn.internal.shared.Settings;
import dev.cairn.spi.Backend;
import dev.cairn.spi.BackendProvider;
import dev.cairn.spi.StoreUri;
import java.io.IOException;
import java.util.HashMap;
import java.util.Map;
import software.amazon.awssdk.auth.credentials.AwsBasicCredentials;
import software.amazon.awssdk.auth.credentials.StaticCredentialsProvider;

/**
 * Opens a store by its URI. A service must be a public class, so this one is nested, which keeps it
 * out of the API.
 */
final class S3Uris {
  private S3Uris() {}

  public static final class Provider implements BackendProvider {

    @Override
    public String scheme() {
      return "s3";
    }

    /**
     * Opens the store that a URI names, and changes nothing in it.
     *
     * @throws IllegalArgumentException if a setting is unknown or not valid, or if only one of
     *     {@code access_key} and {@code secret_key} is given
     * @throws IOException if no region is set, and none can be found
     */
    @Override
    public Backend open(StoreUri uri) throws IOException {
      S3StorageManager.Builder builder = new S3StorageManager.Builder(uri);
      Map<String, String> keys = new HashMap<>();
      uri.applySettings(
          builder.settings.limits.settingsWith(
              Map.ofEntries(
                  entry("endpoint", value -> builder.endpoint(Settings.endpoint(value))),
                  entry("region", builder::region),
                  entry("concurrency", value -> builder.concurrency(Settings.number(value))),
                  entry("part_size", value -> builder.partSize(Settings.size(value))),
                  entry("storage_class", builder::storageClass),
                  entry("kms_key", builder::kmsKey),
                  entry("legacy_checksums", value -> builder.legacyChecksums(Settings.flag(value))),
                  entry("equal_parts", value -> builder.equalParts(Settings.flag(value))),
                  entry("requester_pays", value -> builder.requesterPays(Settings.flag(value))),
                  entry("access_key", value -> keys.put("access", value)),
                  entry("secret_key", value -> keys.put("secret", value)))));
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
}
