package dev.cairn.sharedfs.internal;

import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.spi.Backend;
import dev.cairn.spi.BackendProvider;
import dev.cairn.spi.StoreUri;
import java.io.IOException;
import java.nio.file.InvalidPathException;
import java.nio.file.Path;
import java.util.Map;
import java.util.ServiceLoader;

/**
 * Serves plain paths and {@code file:} URIs. It is public only for {@link ServiceLoader}, through
 * which {@code StorageManager.open("/mnt/exp-7")} finds it.
 */
public final class SharedFsProvider implements BackendProvider {
  /** Called by {@link ServiceLoader}. */
  public SharedFsProvider() {}

  @Override
  public String scheme() {
    return "file";
  }

  /**
   * Opens the store that a URI names, and changes nothing in it.
   *
   * @throws IllegalArgumentException if the URI has a setting, or this JVM cannot represent the
   *     path
   * @throws IOException if the root, or the nearest path above it that exists, is not a directory
   *     or cannot be reached
   */
  @Override
  public Backend open(StoreUri uri) throws IOException {
    uri.applySettings(Map.of());
    try {
      return new SharedFsBackend(Path.of(uri.path()));
    } catch (InvalidPathException e) {
      throw new IllegalArgumentException(LocalFiles.unrepresentable(uri.path()), e);
    }
  }
}
