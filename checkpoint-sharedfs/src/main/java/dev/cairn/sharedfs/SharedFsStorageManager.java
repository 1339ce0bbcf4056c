package dev.cairn.sharedfs;

import static java.util.Objects.requireNonNull;

import dev.cairn.StorageManager;
import dev.cairn.StorageOptions;
import dev.cairn.spi.Backend;
import java.io.IOException;
import java.nio.file.Path;

/**
 * Checkpoints on a local disk, a persistent volume or a shared filesystem. Files are written in
 * place, synced with their directories, and created with the permissions that the umask allows.
 */
public final class SharedFsStorageManager extends StorageManager {
  private SharedFsStorageManager(Backend backend, StorageOptions options) {
    super(backend, options);
  }

  /** Starts a store in a directory of any filesystem. It is created at the first write. */
  public static Builder builder(Path root) {
    return new Builder(root);
  }

  /** Settings for a store on a filesystem. */
  public static final class Builder {
    private final Path root;
    private StorageOptions options = StorageOptions.defaults();

    private Builder(Path root) {
      this.root = root;
    }

    /** Sets the options that all backends share. */
    public Builder options(StorageOptions options) {
      this.options = requireNonNull(options);
      return this;
    }

    /** Returns the backend alone, to wrap or to test. */
    public Backend buildBackend() throws IOException {
      return new SharedFsBackend(root);
    }

    /**
     * Opens the store.
     *
     * @throws IOException if the root is something other than a directory
     */
    public SharedFsStorageManager build() throws IOException {
      return new SharedFsStorageManager(buildBackend(), options);
    }
  }
}
