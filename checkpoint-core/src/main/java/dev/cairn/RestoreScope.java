package dev.cairn;

import dev.cairn.internal.read.DirectoryRestore;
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
  private final DirectoryRestore.Presented directory;

  RestoreScope(StorageMetadata metadata, DirectoryRestore.Presented directory) {
    this.metadata = metadata;
    this.directory = directory;
  }

  /** Returns the checkpoint's metadata. */
  public StorageMetadata metadata() {
    return metadata;
  }

  /**
   * Returns the directory, which is for reading only. On a filesystem it is the stored directory
   * itself: writing there damages the checkpoint, and deleting the checkpoint empties it. For a
   * private copy, use {@link Checkpoint#restoreTo(Path)}.
   */
  public Path path() {
    return directory.path();
  }

  /** Removes the staged copy, if there is one. */
  @Override
  public void close() throws IOException {
    directory.release().close();
  }
}
