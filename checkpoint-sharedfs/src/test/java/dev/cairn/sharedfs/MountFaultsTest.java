package dev.cairn.sharedfs;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.cairn.StorageManager;
import dev.cairn.StoreScope;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.sharedfs.TestMount.Operation;
import dev.cairn.spi.Backend;
import dev.cairn.spi.BlobInfo;
import java.io.IOException;
import java.nio.file.FileSystemException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.util.List;
import java.util.Set;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.Parameter;
import org.junit.jupiter.params.ParameterizedClass;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;

/** What a mount does decides the outcome, whatever its errors say. */
@ParameterizedClass
@ValueSource(
    strings = {
      "Operation not permitted",
      "Stale file handle",
      "Die Operation wird nicht unterstützt",
      "Unknown error 524"
    })
class MountFaultsTest {
  private static final int ALWAYS = Integer.MAX_VALUE;
  private static final byte[] CONTENT = {1};

  private final TestMount mount = new TestMount();
  private final Path root = mount.path("/root");
  private Backend backend;

  @Parameter String text;

  @BeforeEach
  void open() throws IOException {
    backend = SharedFsStorageManager.builder(root).buildBackend();
  }

  private IOException error(Path path) {
    return new FileSystemException(path.toString(), null, text);
  }

  private void fail(int times, Operation... operations) {
    AtomicInteger left = new AtomicInteger(times);
    mount.fault =
        (operation, path) -> {
          if (Set.of(operations).contains(operation) && left.getAndDecrement() > 0) {
            throw error(path);
          }
        };
  }

  private void assertACheckpointComesAndGoesWithoutDebris() throws IOException {
    try (StorageManager storage = StorageManager.of(backend)) {
      try (StoreScope scope = storage.storePath("a")) {
        scope.write("sub/state", CONTENT).commit();
      }
      assertThat(storage.checkpoint("a").readAllBytes("sub/state")).isEqualTo(CONTENT);
      assertThat(storage.delete("a")).isTrue();
      assertThat(backend.walk("")).isEmpty();
    }
  }

  @Test
  void aMountWithoutLinksWorksAndSaysSo() throws IOException {
    fail(ALWAYS, Operation.LINK);
    assertACheckpointComesAndGoesWithoutDebris();
    assertThat(backend.caveats()).singleElement().asString().contains("without hard links");
  }

  @Test
  void aMountWithoutDirectorySyncWorksAndSaysSo() throws IOException {
    fail(ALWAYS, Operation.SYNC_DIRECTORY);
    assertACheckpointComesAndGoesWithoutDebris();
    assertThat(backend.caveats()).singleElement().asString().contains("cannot sync a directory");
  }

  @Test
  void aMountWithNeitherNamesBoth() throws IOException {
    fail(ALWAYS, Operation.LINK, Operation.SYNC_DIRECTORY);
    assertACheckpointComesAndGoesWithoutDebris();
    assertThat(backend.caveats()).hasSize(2);
  }

  @ParameterizedTest
  @EnumSource(names = {"LINK", "SYNC_DIRECTORY"})
  void aPassingFaultAtFirstUseIsAnErrorAndGivesNothingUp(Operation operation) throws IOException {
    for (int times : List.of(1, 2)) {
      open();
      fail(times, operation);
      assertThatThrownBy(() -> backend.createIfAbsent("a/" + times, CONTENT))
          .hasMessageContaining(text);
      assertThat(backend.createIfAbsent("b/" + times, CONTENT)).isTrue();
      assertThat(backend.caveats()).isEmpty();
      assertThat(backend.walk("")).noneMatch(blob -> blob.key().contains(".cairn-tmp-"));
    }
  }

  @ParameterizedTest
  @EnumSource(names = {"LINK", "SYNC_DIRECTORY"})
  void whatHasWorkedOnceIsAnErrorHoweverOftenItFails(Operation operation) throws IOException {
    backend.createIfAbsent("a/first", CONTENT);
    fail(ALWAYS, operation);
    assertThatThrownBy(() -> backend.createIfAbsent("a/second", CONTENT))
        .hasMessageContaining(text);
    assertThat(backend.caveats()).isEmpty();
  }

  @ParameterizedTest
  @EnumSource(names = {"LINK", "SYNC_DIRECTORY"})
  void anOutageOfTheWholeMountIsNoMissingFeature(Operation first) {
    mount.fault =
        (operation, path) -> {
          if (operation == first) {
            fail(ALWAYS, first, Operation.CREATE, Operation.SYNC_FILE);
            throw error(path);
          }
        };
    assertThatThrownBy(() -> backend.createIfAbsent("a/b", CONTENT)).hasMessageContaining(text);
    assertThat(backend.caveats()).isEmpty();
  }

  @ParameterizedTest
  @ValueSource(strings = {"/root", "/root/a"})
  void oneDirectoryThatNeverSyncsIsAnError(String broken) {
    mount.fault =
        (operation, path) -> {
          if (operation == Operation.SYNC_DIRECTORY && path.toString().equals(broken)) {
            throw error(path);
          }
        };
    assertThatThrownBy(() -> backend.createIfAbsent("a/b", CONTENT)).hasMessageContaining(text);
    assertThatThrownBy(() -> LocalFiles.syncDirectory(mount.path(broken)))
        .hasMessageContaining(text);
    assertThat(backend.caveats()).isEmpty();
  }

  @Test
  void syncDirectoryReturnsOnlyWhereTheMountHasNoSuchSync() throws IOException {
    Files.createDirectory(root);
    fail(ALWAYS, Operation.SYNC_DIRECTORY);
    LocalFiles.syncDirectory(root);
    assertThat(backend.walk("")).isEmpty();
    fail(1, Operation.SYNC_DIRECTORY);
    assertThatThrownBy(() -> LocalFiles.syncDirectory(root)).hasMessageContaining(text);
    assertThatThrownBy(() -> LocalFiles.syncDirectory(root.resolve("absent")))
        .isInstanceOf(NoSuchFileException.class);
  }

  @ParameterizedTest
  @EnumSource(names = {"LIST", "STAT"})
  void whatAnotherMachineRemovesDuringAListingIsAbsent(Operation stale) throws IOException {
    backend.createIfAbsent("kept/file", CONTENT);
    Files.createDirectory(root.resolve("gone"));
    mount.fault =
        (operation, path) -> {
          if (operation == stale && path.endsWith("gone") && Files.deleteIfExists(path)) {
            throw error(path);
          }
        };
    assertThat(stale == Operation.LIST ? backend.children("gone/") : backend.children(""))
        .isSubsetOf("kept/");
    assertThat(backend.walk("")).extracting(BlobInfo::key).containsExactly("kept/file");
  }

  @Test
  void aDirectoryThatIsStillThereIsNeverTakenForEmpty() throws IOException {
    backend.createIfAbsent("a/file", CONTENT);
    fail(1, Operation.LIST);
    assertThat(backend.children("a/")).containsExactly("file");
    fail(ALWAYS, Operation.LIST);
    assertThatThrownBy(() -> backend.children("a/")).hasMessageContaining(text);
    fail(1, Operation.LIST);
    assertThatThrownBy(() -> backend.children("")).hasMessageContaining(text);
  }
}
