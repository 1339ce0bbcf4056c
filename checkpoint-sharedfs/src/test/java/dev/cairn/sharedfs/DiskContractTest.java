package dev.cairn.sharedfs;

import dev.cairn.spi.Backend;
import dev.cairn.testkit.StorageContract;
import java.io.IOException;
import java.nio.file.Path;
import org.junit.jupiter.api.io.TempDir;

class DiskContractTest extends StorageContract {
  @TempDir Path directory;

  @Override
  protected Backend newBackend() throws IOException {
    return SharedFsStorageManager.builder(directory.resolve("new/root")).buildBackend();
  }
}
