package dev.cairn.azure.internal;

import dev.cairn.spi.Backend;
import dev.cairn.spi.BackendProvider;
import dev.cairn.spi.StoreUri;

/** Serves {@code az://} URIs. */
public sealed class AzureProvider implements BackendProvider {
  /** Serves {@code abfss://} URIs, which name the same blobs. */
  public static final class Abfss extends AzureProvider {
    @Override
    public String scheme() {
      return "abfss";
    }
  }

  @Override
  public String scheme() {
    return "az";
  }

  @Override
  public Backend open(StoreUri uri) {
    return new AzureSettings(uri).open();
  }
}
