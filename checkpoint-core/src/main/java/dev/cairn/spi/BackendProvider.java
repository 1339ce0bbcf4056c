package dev.cairn.spi;

import java.io.IOException;
import java.util.ServiceLoader;

/** Maps a URI scheme to a backend. Found through {@link ServiceLoader}. */
public interface BackendProvider {
  /** Returns the scheme, in lower case, such as {@code s3}. */
  String scheme();

  /**
   * Opens a root without changing anything in it.
   *
   * @throws IllegalArgumentException if the URI or one of its settings is not valid
   */
  Backend open(StoreUri uri) throws IOException;
}
