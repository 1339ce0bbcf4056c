package dev.cairn.gcs;

import dev.cairn.internal.shared.Settings;
import dev.cairn.spi.Backend;
import dev.cairn.spi.BackendProvider;
import dev.cairn.spi.StoreUri;
import java.io.IOException;
import java.util.Map;

/**
 * Opens a store by its URI. A service must be a public class, so this one is nested, which keeps it
 * out of the API.
 */
final class GcsUris {
  private GcsUris() {}

  public static final class Provider implements BackendProvider {

    @Override
    public String scheme() {
      return "gs";
    }

    /**
     * Opens the store that a URI names, and changes nothing in it.
     *
     * @throws IllegalArgumentException if a setting is unknown or not valid
     * @throws IOException if credentials are needed, and none can be found
     */
    @Override
    public Backend open(StoreUri uri) throws IOException {
      GcsStorageManager.Builder builder = new GcsStorageManager.Builder(uri);
      uri.applySettings(
          builder.settings.limits.settingsWith(
              Map.of(
                  "endpoint", value -> builder.endpoint(Settings.endpoint(value)),
                  "concurrency", value -> builder.concurrency(Settings.number(value)),
                  "part_size", value -> builder.partSize(Settings.size(value)),
                  "composite", value -> builder.composite(Settings.flag(value)),
                  "storage_class", builder::storageClass,
                  "kms_key", builder::kmsKey)));
      return builder.buildBackend();
    }
  }
}
