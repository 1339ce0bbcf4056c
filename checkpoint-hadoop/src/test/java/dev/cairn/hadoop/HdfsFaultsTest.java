package dev.cairn.hadoop;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatNoException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StoreScope;
import dev.cairn.spi.Backend;
import dev.cairn.support.hdfs.Hdfs;
import dev.cairn.testkit.FaultyBackend;
import java.io.File;
import java.io.IOException;
import java.lang.reflect.Field;
import java.nio.ByteBuffer;
import java.nio.channels.WritableByteChannel;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.metrics2.lib.MutableCounterLong;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

@Tag("large")
class HdfsFaultsTest {
  private static final int BLOCK = 1 << 20;
  private final byte[] content = new byte[12 * BLOCK];
  private Hdfs hdfs;

  @BeforeEach
  void start(@TempDir File directory) throws IOException {
    new Random(1).nextBytes(content);
    hdfs = new Hdfs(directory.toPath(), 3, BLOCK);
  }

  @AfterEach
  void stop() {
    hdfs.close();
  }

  private StorageManager open() throws IOException {
    Configuration configuration = new Configuration();
    configuration.set("fs.defaultFS", hdfs.uri(""));
    configuration.setInt("dfs.blocksize", BLOCK);
    return HadoopStorageManager.builder(new Path("/exp"), configuration).build();
  }

  private void saveAcross(FaultyBackend.Hook fault) throws IOException {
    try (StorageManager storage = open();
        Run run = Run.builder(storage, "job").build()) {
      run.save(
          1,
          draft -> {
            try (WritableByteChannel out = draft.newChannel("state")) {
              int half = content.length / 2 + BLOCK / 2;
              out.write(ByteBuffer.wrap(content, 0, half));
              fault.run();
              out.write(ByteBuffer.wrap(content, half, content.length - half));
            }
          });
    }
    try (StorageManager storage = StorageManager.open(hdfs.uri("exp"))) {
      assertThat(Run.reader(storage, "job").latest(checkpoint -> checkpoint.readAllBytes("state")))
          .contains(content);
    }
  }

  @Test
  void aSaveOutlivesADataNodeThatStopsInTheMiddle() throws IOException {
    saveAcross(() -> hdfs.cluster().stopDataNode(0));
  }

  @Test
  void aSaveWaitsForANameNodeThatRestarts() throws IOException {
    List<CompletableFuture<?>> restarts = new ArrayList<>();
    saveAcross(
        () -> {
          hdfs.cluster().shutdownNameNode(0);
          restarts.add(
              CompletableFuture.runAsync(
                  () ->
                      assertThatNoException()
                          .isThrownBy(() -> hdfs.cluster().restartNameNode(0, false)),
                  CompletableFuture.delayedExecutor(2, TimeUnit.SECONDS)));
        });
    restarts.get(0).join();
  }

  @Test
  void everyBlockIsSynced() throws Exception {
    try (StorageManager storage = open();
        StoreScope scope = storage.storePath()) {
      long before = syncs();
      scope.write("state", content);
      assertThat(syncs() - before).isGreaterThanOrEqualTo(content.length / BLOCK);
    }
  }

  /** JMX would give a value that is up to ten seconds old. */
  private long syncs() throws ReflectiveOperationException {
    Object metrics = hdfs.cluster().getDataNodes().get(0).getMetrics();
    Field count = metrics.getClass().getDeclaredField("fsyncCount");
    count.setAccessible(true);
    return ((MutableCounterLong) count.get(metrics)).value();
  }

  @Test
  void otherFileSystemsAreSentToCairnsOwnBackendOrNamedAsWeaker() throws IOException {
    Configuration configuration = new Configuration();
    assertThatThrownBy(
            HadoopStorageManager.builder(new Path("s3a://bucket/exp"), configuration)::build)
        .hasMessageContaining("s3://");
    assertThatThrownBy(HadoopStorageManager.builder(new Path("/exp"), configuration)::build)
        .hasMessageContaining("a plain path");
    assertThatThrownBy(() -> StorageManager.open("hdfs:///exp"))
        .hasMessageContaining("fs.defaultFS");
    configuration.set("fs.viewfs.mounttable.all.link./exp", hdfs.uri("exp"));
    try (Backend view =
        HadoopStorageManager.builder(new Path("viewfs://all/exp"), configuration).buildBackend()) {
      assertThat(view.caveats()).singleElement().asString().contains("two writers", "power cut");
    }
  }
}
