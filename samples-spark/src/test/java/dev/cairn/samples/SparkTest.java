package dev.cairn.samples;

import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.Checkpoint;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.support.Azurite;
import dev.cairn.support.Child;
import dev.cairn.support.hdfs.Hdfs;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.locks.LockSupport;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** A real driver with two executor processes, on a real HDFS. */
@Tag("external")
class SparkTest {
  @TempDir static Path directory;
  private static Hdfs hdfs;

  @BeforeAll
  static void start() throws IOException {
    hdfs = new Hdfs(directory.resolve("hdfs"), 1, 128 << 20);
  }

  @AfterAll
  static void stop() {
    hdfs.close();
  }

  private static Child driver(String store) throws IOException {
    Path home = Files.createDirectories(directory.resolve("spark/jars")).getParent();
    return Child.start(
        Map.of(
            "SPARK_HOME",
            home.toString(),
            "SPARK_SCALA_VERSION",
            "2.13",
            "SPARK_LOCAL_IP",
            "127.0.0.1"),
        Child.java(
            TrainSpark.class,
            List.of(
                "--add-opens=java.base/sun.nio.ch=ALL-UNNAMED",
                "-Dspark.executor.extraJavaOptions=-XX:TieredStopAtLevel=1",
                "-Dspark.local.dir=" + directory),
            "--storage",
            store,
            "--limit",
            512,
            "--until-epoch",
            6,
            "--sharded"));
  }

  private static long starts(StorageManager storage) throws IOException {
    LockSupport.parkNanos(100_000_000);
    return Run.reader(storage, "train-spark").history().stream()
        .map(each -> each.storageId().replaceFirst("-[0-9]+-step.*", ""))
        .distinct()
        .count();
  }

  private static Map<String, ByteBuffer> tensorFiles(String store, String run) throws IOException {
    try (StorageManager storage = StorageManager.open(store)) {
      Checkpoint newest = Run.reader(storage, run).latest(checkpoint -> checkpoint).orElseThrow();
      Map<String, ByteBuffer> files = new TreeMap<>();
      for (String name : newest.metadata().resources().keySet()) {
        if (name.endsWith(".safetensors")) {
          files.put(name, ByteBuffer.wrap(newest.readAllBytes(name)));
        }
      }
      assertThat(files).isNotEmpty();
      return files;
    }
  }

  @Test
  void killingAnExecutorAndThenTheDriverEndsWithTheSameBits() throws IOException {
    try (Child unbroken = driver(hdfs.uri("unbroken"))) {
      assertThat(unbroken.expect(0).out()).contains("\"resumed\":false", "\"total_epochs\":6");
    }
    try (StorageManager storage = StorageManager.open(hdfs.uri("killed"));
        Child driver = driver(hdfs.uri("killed"))) {
      List<ProcessHandle> executors =
          driver.await(() -> starts(storage) == 1).handle().children().toList();
      assertThat(executors).hasSize(2);
      executors.get(0).destroyForcibly();
      assertThat(driver.await(() -> starts(storage) == 2).err()).contains("Attempt 1 of 4");
      List<ProcessHandle> orphans = driver.handle().children().toList();
      driver.signal("KILL");
      try (Child next = driver(hdfs.uri("killed"))) {
        assertThat(next.expect(0).out()).contains("\"resumed\":true");
      } finally {
        orphans.forEach(ProcessHandle::destroyForcibly);
      }
    }
    assertThat(tensorFiles(hdfs.uri("killed"), "train-spark"))
        .isEqualTo(tensorFiles(hdfs.uri("unbroken"), "train-spark"));
  }

  @Test
  void theClassifierResumesBitForBitOnHdfsAndOnAzure() throws IOException {
    String unbroken = directory.resolve("classifier").toString();
    Child.run(classifier(unbroken, 30));
    try (Azurite azure = new Azurite()) {
      for (String store : List.of(hdfs.uri("classifier"), azure.uri("classifier"))) {
        // The job is short, and may come to its end before the kill does.
        try (Child killed = Child.start(Map.of(), classifier(store, 29))) {
          killed.awaitText("Saved");
        }
        assertThat(Child.run(classifier(store, 30)))
            .contains("\"resumed\":true")
            .doesNotContain("\"epochs_this_run\":0");
        assertThat(tensorFiles(store, "train")).isEqualTo(tensorFiles(unbroken, "train"));
      }
    }
  }

  private static List<String> classifier(String store, int epochs) {
    return Child.java(
        Train.class,
        List.of(),
        "--storage",
        store,
        "--until-epoch",
        epochs,
        "--save-every-steps",
        7);
  }
}
