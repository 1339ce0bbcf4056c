package dev.cairn;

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

  Staging(StagingDirectory directory) {
    this.directory = directory;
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
