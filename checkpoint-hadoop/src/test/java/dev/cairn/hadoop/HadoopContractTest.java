package dev.cairn.hadoop;

import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.StorageManager;
import dev.cairn.spi.Backend;
import dev.cairn.support.hdfs.Hdfs;
import dev.cairn.testkit.StorageContract;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.UUID;
import org.apache.hadoop.conf.Configuration;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

@Tag("large")
class HadoopContractTest extends StorageContract {
  private static Hdfs hdfs;

  @BeforeAll
  static void start(@TempDir Path directory) throws IOException {
    hdfs = new Hdfs(directory, 1, 128 << 20);
  }

  @AfterAll
  static void stop() {
    hdfs.close();
  }

  @Test
  void aPrivateFileStaysPrivate(@TempDir Path source) throws IOException {
    Files.setPosixFilePermissions(
        Files.createFile(source.resolve("key")), PosixFilePermissions.fromString("rw-------"));
    String uri = hdfs.uri(UUID.randomUUID().toString());
    try (StorageManager store = StorageManager.open(uri)) {
      var stored =
          new org.apache.hadoop.fs.Path(uri, store.store(source).storageId() + "/files/key");
      assertThat(stored.getFileSystem(new Configuration()).getFileStatus(stored).getPermission())
          .hasToString("rw-------");
    }
  }

  @Override
  protected Backend newBackend() throws IOException {
    Configuration configuration = new Configuration();
    // A client that closes a file asks the NameNode again after this long, and the default is 400
    // ms.
    configuration.setInt("dfs.client.block.write.locateFollowingBlock.initial.delay.ms", 20);
    configuration.setInt("dfs.client.block.write.locateFollowingBlock.retries", 10);
    return HadoopStorageManager.builder(
            new org.apache.hadoop.fs.Path(hdfs.uri(UUID.randomUUID().toString())), configuration)
        .buildBackend();
  }
}
