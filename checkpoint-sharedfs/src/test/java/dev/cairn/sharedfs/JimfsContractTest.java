package dev.cairn.sharedfs;

import com.google.common.jimfs.Configuration;
import com.google.common.jimfs.Jimfs;
import dev.cairn.spi.Backend;
import dev.cairn.testkit.StorageContract;
import java.io.IOException;
import org.junit.jupiter.api.Tag;

@Tag("large")
class JimfsContractTest extends StorageContract {
  @Override
  protected Backend newBackend() throws IOException {
    return SharedFsStorageManager.builder(
            Jimfs.newFileSystem(Configuration.unix()).getPath("/mnt/root"))
        .buildBackend();
  }
}
