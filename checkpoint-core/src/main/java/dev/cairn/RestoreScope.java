package dev.cairn;

import java.io.Closeable;
import java.io.IOException;
import java.nio.file.Path;
import org.jspecify.annotations.Nullable;

/** A checkpoint's files as a local directory, verified, for as long as the scope is open. */
public final class RestoreScope implements Closeable {
  private final StorageMetadata metadata;
  private final Path path;
  private final @Nullable Stage stage;

  RestoreScope(StorageMetadata metadata, Path path, @Nullable Stage stage) {
    this.metadata = metadata;
    this.path = path;
    this.stage = stage;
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
    return path;
  }

  /** Removes the staged copy, if there is one. */
  @Override
  public void close() throws IOException {
    if (stage != null) {
      stage.close();
    }
  }
}
