package dev.cairn;

import dev.cairn.internal.read.ReadersDirectory;
import java.io.Closeable;
import java.io.IOException;
import java.nio.file.Path;

/**
 * A checkpoint's files as a local directory, verified, for as long as the scope is open.
 *
 * <pre>{@code
 * try (RestoreScope scope = storage.restorePath("baseline")) {
 *   String config = Files.readString(scope.path().resolve("config.json"));
 * }
 * }</pre>
 */
public final class RestoreScope implements Closeable {
  private final StorageMetadata metadata;
  private final ReadersDirectory directory;

  RestoreScope(StorageMetadata metadata, ReadersDirectory directory) {
    this.metadata = metadata;
    this.directory = directory;
  }

  /** Returns the checkpoint's metadata. */
  public StorageMetadata metadata() {
    return metadata;
  }

  /**
   * Returns the directory. It is this scope's own, and stays whole if the checkpoint is deleted. On
   * a filesystem, a large file may be a read-only link to the stored one. To change such a file,
   * remove it first.
   */
  public Path path() {
    return directory.path();
  }

  /**
   * Removes the directory.
   *
   * @throws CorruptCheckpointException if a linked file was overwritten, as root can do
   */
  @Override
  public void close() throws IOException {
    directory.close();
  }
}
