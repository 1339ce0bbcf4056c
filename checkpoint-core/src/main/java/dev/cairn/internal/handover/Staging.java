package dev.cairn.internal.handover;

import dev.cairn.internal.io.StagingDirectory;
import java.io.Closeable;
import java.io.IOException;
import java.nio.file.Path;

/**
 * A local directory that is removed when it is closed. If its process is killed, the next one
 * removes it.
 */
public final class Staging implements Closeable {
  private final StagingDirectory directory;

  private Staging(StagingDirectory directory) {
    this.directory = directory;
  }

  /** Returns an empty directory, for files that must be written before the store is asked. */
  public static Staging open() throws IOException {
    return new Staging(StagingDirectory.open(StagingDirectory.usualParent()));
  }

  /** Returns the directory. */
  public Path path() {
    return directory.path();
  }

  @Override
  public void close() throws IOException {
    directory.close();
  }
}
