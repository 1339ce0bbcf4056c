package dev.cairn.sharedfs;

import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.StorageManager;
import dev.cairn.spi.Backend;
import dev.cairn.testkit.StorageContract;
import java.io.IOException;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

/** The contract on a mount that has neither links nor rename, as Mountpoint for S3 does. */
@Tag("large")
class NoLinksContractTest extends StorageContract {
  @Override
  protected Backend newBackend() throws IOException {
    TestMount mount = new TestMount();
    mount.hasLinks = false;
    return SharedFsStorageManager.builder(mount.path("/root")).buildBackend();
  }

  @Test
  void theGuaranteeThatIsLostIsNamed() throws IOException {
    try (StorageManager storage = StorageManager.of(newBackend())) {
      assertThat(storage.diagnose())
          .filteredOn(finding -> !finding.passed())
          .singleElement()
          .asString()
          .contains("without hard links", "may both win");
    }
  }
}
