package dev.cairn.sharedfs;

import static dev.cairn.RetentionPolicy.last;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.google.common.jimfs.Configuration;
import com.google.common.jimfs.Jimfs;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.Ranks;
import dev.cairn.RestoreScope;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StorageOptions;
import dev.cairn.StoreScope;
import dev.cairn.testkit.InMemoryBackend;
import java.io.IOException;
import java.nio.file.FileSystem;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.FileTime;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.List;
import java.util.Random;
import java.util.UUID;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.DisabledOnOs;
import org.junit.jupiter.api.condition.OS;
import org.junit.jupiter.api.io.TempDir;

/** A restored directory is its reader's own, and gives away no more than its source did. */
@DisabledOnOs(OS.WINDOWS)
class RestoredDirectoryTest {
  private final byte[] weights = new byte[2 << 20];

  @TempDir Path directory;
  private Path root;
  private StorageManager storage;
  private String id;

  @BeforeEach
  void save() throws IOException {
    new Random(1).nextBytes(weights);
    root = directory.resolve("store");
    storage = open(directory.resolve("staging"));
    id = save(1);
  }

  @AfterEach
  void close() throws IOException {
    storage.close();
  }

  private StorageManager open(Path staging) throws IOException {
    return StorageManager.open(
        root.toString(), StorageOptions.defaults().withStagingDirectory(staging));
  }

  private String save(long step) throws IOException {
    try (Run run = Run.builder(storage, "job").ranks(Ranks.single()).retain(last(1)).build()) {
      return run.save(
              step,
              draft ->
                  draft
                      .write("shards/a", weights)
                      .write("shards/b", weights)
                      .write("config.json", new byte[2]))
          .metadata()
          .orElseThrow()
          .storageId();
    }
  }

  private Path stored(String name) {
    return root.resolve(id).resolve("files").resolve(name);
  }

  private static String modeOf(Path file) throws IOException {
    return PosixFilePermissions.toString(Files.getPosixFilePermissions(file));
  }

  private static Path setMode(Path file, String mode) throws IOException {
    return Files.setPosixFilePermissions(file, PosixFilePermissions.fromString(mode));
  }

  @Test
  void itStaysWholeWhileTheRunSavesOn() throws IOException {
    try (RestoreScope scope = storage.restorePath(id)) {
      assertThat(Files.isSameFile(scope.path().resolve("shards/b"), stored("shards/b"))).isTrue();
      assertThat(modeOf(scope.path().resolve("shards/b"))).doesNotContain("w");
      save(2);
      assertThat(root.resolve(id)).doesNotExist();
      assertThat(scope.path().resolve("shards/a")).hasBinaryContent(weights);
      assertThat(scope.path().resolve("config.json")).hasSize(2);
    }
  }

  @Test
  void whatItsReaderChangesLeavesTheStoreAsItWas() throws IOException {
    try (RestoreScope scope = storage.restorePath(id)) {
      Files.writeString(scope.path().resolve("added"), "mine");
      Files.writeString(scope.path().resolve("config.json"), "edited");
      Files.setLastModifiedTime(scope.path().resolve("shards/b"), FileTime.fromMillis(0));
      Files.delete(scope.path().resolve("shards/a"));
      Files.writeString(scope.path().resolve("shards/a"), "replaced");
    }
    try (RestoreScope scope = storage.restorePath(id)) {
      assertThat(scope.path().resolve("added")).doesNotExist();
      assertThat(scope.path().resolve("shards/a")).hasBinaryContent(weights);
    }
  }

  @Test
  void closingSaysThatALinkedFileWasOverwrittenAndACopySharesNoDamage() throws IOException {
    storage.copy(storage.checkpoint(id), "backup");
    RestoreScope scope = storage.restorePath(id);
    Files.writeString(setMode(scope.path().resolve("shards/b"), "rw-------"), "as root can");

    assertThatThrownBy(scope::close)
        .isInstanceOf(CorruptCheckpointException.class)
        .hasMessageContainingAll("shards/b was overwritten", id);
    assertThat(scope.path()).doesNotExist();
    assertThat(storage.checkpoint(id).metadata().damaged()).isTrue();
    assertThat(storage.checkpoint("backup").readAllBytes("shards/b")).isEqualTo(weights);
  }

  @Test
  void itLiesInTheStoreIfLinksCannotReachTheStagingDirectory() throws IOException {
    Path readers = Files.createDirectory(root.resolve("_readers"));
    Path killed = Files.createDirectory(readers.resolve("cairn-" + UUID.randomUUID()));
    Files.setLastModifiedTime(Files.createFile(Path.of(killed + ".lock")), FileTime.fromMillis(0));
    Path elsewhere = Files.createDirectory(readers.resolve("cairn-" + UUID.randomUUID()));
    Path itsLock = Files.createFile(Path.of(elsewhere + ".lock"));

    try (StorageManager reader = open(Files.createFile(directory.resolve("file")).resolve("none"));
        RestoreScope scope = reader.restorePath(id)) {
      assertThat(Files.isSameFile(scope.path().resolve("shards/a"), stored("shards/a"))).isTrue();
      assertThat(storage.list()).hasSize(1);
      assertThat(killed).doesNotExist();
      Files.delete(elsewhere);
      Files.delete(itsLock);
    }
    assertThat(readers).doesNotExist();
  }

  @Test
  void aReaderThatCanLinkNowhereGetsCopies() throws IOException {
    Files.createFile(root.resolve("_readers"));
    try (FileSystem other = Jimfs.newFileSystem(Configuration.unix());
        StorageManager reader = open(other.getPath("/staging"));
        RestoreScope scope = reader.restorePath(id)) {
      assertThat(Files.readAllBytes(scope.path().resolve("shards/b"))).isEqualTo(weights);
    }
  }

  @Test
  void modesComeBackNoWiderFromAFilesystemAndFromABucket() throws IOException {
    Path source = Files.createDirectory(directory.resolve("source"));
    String usual = modeOf(Files.writeString(source.resolve("usual"), "a"));
    setMode(Files.writeString(source.resolve("token"), "b"), "rw-------");
    setMode(Files.writeString(source.resolve("run.sh"), "c"), "r-x------");
    Files.writeString(
        setMode(Files.createDirectory(source.resolve("private")), "rwx------").resolve("key"), "d");
    try (StorageManager bucket = StorageManager.of(new InMemoryBackend())) {
      try (StoreScope scope = bucket.storePath("modes")) {
        Files.writeString(scope.path().resolve("written"), "e");
        setMode(Files.writeString(scope.path().resolve("model.safetensors"), "f"), "rw-------");
        scope.addAll(source).commit();
      }
      storage.copy(bucket.checkpoint("modes"), "modes");
      bucket.checkpoint("modes").restoreTo(directory.resolve("out"));
    }
    for (Path files : List.of(root.resolve("modes/files"), directory.resolve("out"))) {
      assertThat(modeOf(files.resolve("token"))).isEqualTo("rw-------");
      assertThat(modeOf(files.resolve("private/key"))).isEqualTo("rw-------");
      assertThat(modeOf(files.resolve("run.sh"))).isEqualTo("r-x------");
      for (String name : List.of("usual", "written", "model.safetensors")) {
        assertThat(modeOf(files.resolve(name))).as(name).isEqualTo(usual);
      }
    }
  }
}
