package dev.cairn.gcs.internal;

import com.google.cloud.storage.Storage;
import dev.cairn.spi.Backend;
import dev.cairn.spi.Retries;
import dev.cairn.spi.StoreUri;
import java.io.IOException;
import java.net.URI;
import java.util.concurrent.atomic.AtomicBoolean;
import org.jspecify.annotations.Nullable;

/** Every setting of a store on GCS, with its default, and the backend that they describe. */
public final class GcsSettings {
  public @Nullable Storage client;
  public @Nullable URI endpoint;
  public @Nullable String storageClass;
  public @Nullable String kmsKey;
  public boolean composite = true;
  public final Retries.Limits limits = new Retries.Limits();
  public int concurrency = 16;
  public int partSize = 8 << 20;
  public boolean partsGrow = true;

  /** Opens a backend, which later changes to these settings do not reach. */
  public Backend open(StoreUri uri) throws IOException {
    if (client != null && endpoint != null) {
      throw new IllegalArgumentException("With your own client, set the endpoint on that client");
    }
    Retries retries = limits.start(client != null);
    Storage storage = client != null ? client : Clients.open(uri, endpoint, limits.timeout());
    return new GcsBackend(
        new Bucket(
            storage,
            client != null,
            retries,
            uri,
            storageClass,
            kmsKey,
            new AtomicBoolean(),
            new AtomicBoolean()),
        this);
  }
}
