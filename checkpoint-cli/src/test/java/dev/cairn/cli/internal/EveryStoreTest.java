package dev.cairn.cli.internal;

import static dev.cairn.cli.internal.Commands.cairn;
import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.support.Azurite;
import dev.cairn.support.GcsServer;
import dev.cairn.support.S3Server;
import dev.cairn.support.hdfs.Hdfs;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Random;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

@Tag("external")
class EveryStoreTest {
  @Test
  void oneCheckpointGoesRoundAllStoresWithTheSameBytes(@TempDir Path directory) throws Exception {
    byte[] content = new byte[20 << 20];
    new Random(1).nextBytes(content);
    Path source = Files.createDirectories(directory.resolve("source/größe #1 100%"));
    Files.write(source.resolve("state"), content);
    try (S3Server s3 = S3Server.s3proxy();
        GcsServer gcs = new GcsServer();
        Azurite azure = new Azurite();
        Hdfs hdfs = new Hdfs(directory.resolve("hdfs"), 1, 128 << 20)) {
      Path experiment =
          Files.writeString(
              directory.resolve("azure.yaml"),
              "checkpoint_storage: {type: azure, container: bucket/a/b, connection_string: '"
                  + azure.connectionString()
                  + "'}");
      List<Object> stores =
          List.of(
              directory.resolve("first"),
              Commands.uriOf(s3, "a"),
              gcs.uri("a"),
              experiment,
              hdfs.uri("a"),
              directory.resolve("last"));
      cairn(0, "put", source.getParent(), stores.get(0), "--id", "a");
      for (int i = 1; i < stores.size(); i++) {
        cairn(0, "cp", stores.get(i - 1), "a", stores.get(i));
      }
      assertThat(
              cairn(
                      0,
                      "verify",
                      Files.writeString(
                          directory.resolve("uri.yaml"), "checkpoint_storage: " + azure.uri("a/b")))
                  .lines())
          .containsExactly("ok      a");
    }
    for (String name : List.of("a/manifest.json", "a/files/größe #1 100%/state")) {
      assertThat(
              Files.mismatch(
                  directory.resolve("last").resolve(name),
                  directory.resolve("first").resolve(name)))
          .isEqualTo(-1);
    }
  }
}
