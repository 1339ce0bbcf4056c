package dev.cairn;

import static java.util.Objects.requireNonNull;

import dev.cairn.internal.io.StagingDirectory;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.spi.Backend;
import java.nio.file.Path;
import java.time.Clock;
import org.jspecify.annotations.Nullable;

/**
 * How a {@link StorageManager} works, on any backend. Immutable: each method returns a copy.
 *
 * <pre>{@code
 * StorageManager.open(uri, StorageOptions.defaults().withStagingDirectory(Path.of("/scratch")));
 * }</pre>
 */
public final class StorageOptions {
  private final @Nullable Path stagingDirectory;
  private final @Nullable ProgressListener progress;
  private final Clock clock;

  private StorageOptions(
      @Nullable Path stagingDirectory, @Nullable ProgressListener progress, Clock clock) {
    this.stagingDirectory = stagingDirectory;
    this.progress = progress;
    this.clock = clock;
  }

  /** Returns the options that apply when none are given. */
  public static StorageOptions defaults() {
    return new StorageOptions(null, null, Clock.systemUTC());
  }

  /**
   * Sets where directory scopes on an object store keep their local copy. The default is {@code
   * $CAIRN_STAGING_DIR}, else a directory under {@code java.io.tmpdir}. Streams never use it.
   */
  public StorageOptions withStagingDirectory(Path directory) {
    return new StorageOptions(requireNonNull(directory), progress, clock);
  }

  /** Sets a listener for transfers of whole checkpoints and directories. */
  public StorageOptions withProgress(ProgressListener listener) {
    return new StorageOptions(stagingDirectory, requireNonNull(listener), clock);
  }

  /** Sets the clock for commit times, ages and grace periods. No run's order depends on it. */
  public StorageOptions withClock(Clock clock) {
    return new StorageOptions(stagingDirectory, progress, requireNonNull(clock));
  }

  OpenStore open(Backend backend) {
    return new OpenStore(backend, this::stagingDirectory, progress, clock);
  }

  private Path stagingDirectory() {
    return stagingDirectory != null ? stagingDirectory : StagingDirectory.usualParent();
  }
}
