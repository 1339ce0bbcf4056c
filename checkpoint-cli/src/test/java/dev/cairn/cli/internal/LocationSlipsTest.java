package dev.cairn.cli.internal;

import static dev.cairn.cli.internal.Commands.cairn;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.cairn.StorageManager;
import dev.cairn.config.StoreConfig;
import dev.cairn.sharedfs.SharedFsStorageManager;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** What was meant for another place does not end up in a local directory. */
class LocationSlipsTest {
  @TempDir Path source;
  @TempDir Path directory;

  @BeforeEach
  void write() throws IOException {
    Files.writeString(source.resolve("state"), "state");
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "s3://bucket/exp",
        "gs://bucket",
        "az://box@account/a",
        "hdfs:///exp",
        "x?kms_key=k"
      })
  void aUriThatWentThroughAPathIsRefused(String uri) {
    Path path = directory.resolve(uri);
    assertThatThrownBy(() -> StorageManager.open(path.toString()))
        .hasMessageContaining("looks like a URI");
    assertThatThrownBy(() -> SharedFsStorageManager.builder(path).build())
        .hasMessageContaining("looks like a URI");
    assertThat(cairn(2, "put", source, path).err()).contains("looks like a URI");
    assertThat(directory).isEmptyDirectory();
  }

  @Test
  void aFileUriTakesNoSettings() {
    String uri = directory.toUri() + "x?kms_key=k";
    assertThatThrownBy(() -> StorageManager.open(uri)).hasMessageContaining("only a bucket takes");
    cairn(2, "put", source, uri);
    assertThat(directory).isEmptyDirectory();
  }

  @Test
  void aRestoreMakesNoDirectoryOfAUri(@TempDir Path store) throws IOException {
    cairn(0, "put", source, store, "--id", "a");
    Path target = directory.resolve("s3://bucket/exp");
    cairn(2, "get", store, "a", target);
    try (StorageManager storage = StorageManager.open(store.toString())) {
      assertThatThrownBy(() -> storage.checkpoint("a").restoreTo(target))
          .hasMessageContaining("looks like a URI");
    }
    assertThat(directory).isEmptyDirectory();
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "s3/bucket",
        "2026-01-01T12:30:00/a",
        "lr=0.1,bs=32",
        "why?",
        "runs3:/a",
        "tag:/a"
      })
  void anUnusualNameIsAnOrdinaryDirectory(String name) {
    cairn(0, "put", source, directory.resolve(name), "--id", "a");
    cairn(0, "get", directory.resolve(name).toUri(), "a", directory.resolve("out/" + name));
    assertThat(directory.resolve("out/" + name + "/state")).hasContent("state");
  }

  private Path sharedFs(Path host, Path container) throws IOException {
    return Files.writeString(
        source.resolve("experiment.yaml"),
        "{type: shared_fs, host_path: '%s', container_path: '%s', save_trial_latest: 2}"
            .formatted(host, container));
  }

  @Test
  void aHostPathIsNotMadeInsideTheContainer(@TempDir Path mount) throws IOException {
    Path experiment = sharedFs(directory.resolve("host"), mount);
    assertThatThrownBy(() -> StoreConfig.read(experiment).open())
        .hasMessageContaining("type: directory");
    cairn(1, "put", source, experiment);
    assertThat(directory).isEmptyDirectory();
  }

  @Test
  void aHostPathServesOnTheHostAndThePolicyAnywhere(@TempDir Path mount) throws IOException {
    cairn(0, "put", source, sharedFs(directory.resolve("new"), directory.resolve("absent")));
    cairn(0, "put", source, sharedFs(directory.resolve("new"), mount));
    cairn(
        0,
        "put",
        source,
        mount,
        "--run",
        "a",
        "--policy",
        sharedFs(directory.resolve("host"), mount));
  }
}
