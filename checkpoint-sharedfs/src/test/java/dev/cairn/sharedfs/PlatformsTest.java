package dev.cairn.sharedfs;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StoreScope;
import dev.cairn.sharedfs.TestMount.Operation;
import dev.cairn.spi.Backend;
import dev.cairn.spi.WriteRefusedException;
import java.io.IOException;
import java.nio.file.FileSystemException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.FileTime;
import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** What particular filesystems do, as their documentation describes it. */
class PlatformsTest {
  private static final byte[] OWN = {1, 2, 3};

  private final TestMount mount = new TestMount();

  private Backend open() throws IOException {
    return SharedFsStorageManager.builder(mount.path("/root")).buildBackend();
  }

  /** With gcsfuse, the first flush of a new file wins, and the second gets ESTALE. */
  @ParameterizedTest
  @ValueSource(strings = {"\7\7", "\1\2\3", "\1\2\3\4"})
  void theLoserOfARaceAtTheFlushLeavesTheWinnersFile(String winners) throws IOException {
    mount.hasLinks = false;
    Backend backend = open();
    AtomicBoolean raced = new AtomicBoolean();
    mount.fault =
        (operation, path) -> {
          if (operation == Operation.SYNC_FILE && path.endsWith("pin") && !raced.getAndSet(true)) {
            Files.delete(path);
            Files.writeString(path, winners);
            throw new IOException("Stale file handle");
          }
        };
    assertThat(backend.createIfAbsent("a/pin", OWN)).isFalse();
    assertThat(Files.readString(mount.path("/root/a/pin"))).isEqualTo(winners);
  }

  @Test
  void aWriteThatIsCutShortWithoutARivalIsRemovedAndRefused() throws IOException {
    mount.hasLinks = false;
    Backend backend = open();
    mount.fault =
        (operation, path) -> {
          if (operation == Operation.SYNC_FILE && path.endsWith("pin")) {
            Files.write(path, new byte[] {1});
            throw new IOException("No space left on device");
          }
        };
    assertThatThrownBy(() -> backend.createIfAbsent("a/pin", OWN))
        .isInstanceOf(WriteRefusedException.class);
    assertThat(backend.walk("")).isEmpty();
  }

  /** NFS sends a request again, which then finds the link that the first one made. */
  @Test
  void aLinkThatFindsItselfIsASuccess() throws IOException {
    try (StorageManager storage = StorageManager.of(open());
        StoreScope first = storage.storePath("a");
        StoreScope second = storage.storePath("b")) {
      first.write("base", OWN).commit();
      mount.fault =
          (operation, path) -> {
            if (operation == Operation.LINK && path.endsWith("base")) {
              Files.createLink(path, path.resolve("/root/a/files/base"));
            }
          };
      second.reuse("a", "base").commit();
      assertThat(
              Files.isSameFile(mount.path("/root/a/files/base"), mount.path("/root/b/files/base")))
          .isTrue();
    }
  }

  /** Without --allow-delete, Mountpoint answers every unlink with EPERM. */
  @Test
  void aMountThatDeletesNothingIsNamedAndGainsNoNotes() throws IOException {
    mount.hasLinks = false;
    mount.fault =
        (operation, path) -> {
          if (operation == Operation.DELETE && Files.exists(path)) {
            throw new FileSystemException(path.toString(), null, "Operation not permitted");
          }
        };
    try (StorageManager storage = StorageManager.of(open());
        Run run = Run.builder(storage, "job").retain(RetentionPolicy.last(1)).build()) {
      for (int step = 0; step < 3; step++) {
        run.save(step, draft -> draft.write("state", OWN));
      }
      String first = storage.list().get(0).storageId();
      assertThatThrownBy(() -> storage.delete(first)).hasMessageContaining("--allow-delete");
      assertThat(storage.diagnose()).asString().contains("--allow-delete");
      assertThat(mount.path("/root/" + first + "/notes")).doesNotExist();
      storage.pin(first);
    }
  }

  /** Scratch filesystems purge by the time of the last change, or of the last access. */
  @Test
  void noFileOfANewCheckpointLooksOld(@TempDir Path root) throws IOException {
    FileTime old = FileTime.from(Instant.now().minus(Duration.ofDays(40)));
    try (StorageManager storage = StorageManager.open(root.toString());
        StoreScope first = storage.storePath("a");
        StoreScope second = storage.storePath("b")) {
      first.write("base", OWN).commit();
      Files.setLastModifiedTime(root.resolve("a/files/base"), old);
      Files.setLastModifiedTime(
          Files.write(second.path().resolve("copied-with-its-time"), OWN), old);
      second.reuse("a", "base").commit();
    }
    for (String name : List.of("base", "copied-with-its-time")) {
      assertThat(Files.getLastModifiedTime(root.resolve("b/files/" + name)).toInstant())
          .isAfter(Instant.now().minus(Duration.ofHours(1)));
    }
  }
}
