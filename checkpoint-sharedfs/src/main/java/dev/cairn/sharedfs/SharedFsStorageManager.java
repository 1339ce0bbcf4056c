package dev.cairn.sharedfs;

import static java.util.Objects.requireNonNull;

import dev.cairn.StorageManager;
import dev.cairn.StorageOptions;
import dev.cairn.sharedfs.internal.SharedFsBackend;
import dev.cairn.spi.Backend;
import java.io.IOException;
import java.nio.file.Path;

/**
 * Checkpoints on a local disk, a persistent volume or a shared filesystem. Files are written in
 * place, synced with their directories, and created with the permissions that the umask allows.
 *
 * <pre>{@code
 * try (StorageManager storage = SharedFsStorageManager.builder(Path.of("/mnt/exp-7")).build()) {
 *   String id = storage.store(Path.of("model")).storageId();
 *   storage.checkpoint(id).restoreTo(Path.of("restored"));
 * }
 * }</pre>
 *
 * <p>A mount without hard links, or without a sync for directories, works with weaker guarantees.
 * Cairn warns of each once, and {@link StorageManager#diagnose} reports it.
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

    /**
     * Returns the backend alone, to wrap or to test. The caller closes it.
     *
     * @throws IOException if the root, or the nearest path above it that exists, is not a directory
     *     or cannot be reached
     */
    public Backend buildBackend() throws IOException {
      return new SharedFsBackend(root);
    }

    /**
     * Opens the store, which the caller closes. Nothing is written yet, so a root that is read-only
     * shows at the first write.
     *
     * @throws IOException if the root, or the nearest path above it that exists, is not a directory
     *     or cannot be reached
     */
    public SharedFsStorageManager build() throws IOException {
      return new SharedFsStorageManager(buildBackend(), options);
    }
  }
}
