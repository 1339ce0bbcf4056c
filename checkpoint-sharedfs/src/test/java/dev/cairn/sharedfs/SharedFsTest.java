package dev.cairn.sharedfs;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.google.common.jimfs.Configuration;
import com.google.common.jimfs.Jimfs;
import dev.cairn.Checkpoint;
import dev.cairn.CommitUnknownException;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.RestoreScope;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.StorageOptions;
import dev.cairn.StoreScope;
import dev.cairn.support.Child;
import dev.cairn.testkit.InMemoryBackend;
import java.io.IOException;
import java.nio.file.FileSystem;
import java.nio.file.FileSystemException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.FileTime;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.UUID;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class SharedFsTest {
  @TempDir Path directory;
  private Path root;
  private StorageManager storage;

  @BeforeEach
  void open() throws IOException {
    root = directory.resolve("root");
    storage = StorageManager.open(root.toString());
  }

  @AfterEach
  void close() throws IOException {
    storage.close();
  }

  private static List<Path> tree(Path top) throws IOException {
    try (Stream<Path> paths = Files.walk(top)) {
      return paths.toList();
    }
  }

  private static String save(Run run, long step, int bytes) throws IOException {
    return run.save(step, draft -> draft.write("sub/state", new byte[bytes]))
        .metadata()
        .orElseThrow()
        .storageId();
  }

  @Test
  void aScopeWritesInPlaceAndARestoreGivesADirectoryOfItsOwn() throws IOException {
    try (StoreScope scope = storage.storePath("a")) {
      assertThat(scope.path()).isEqualTo(root.resolve("a/files"));
      scope.commit();
    }
    Path restored;
    try (RestoreScope scope = storage.restorePath("a")) {
      restored = scope.path();
      assertThat(restored).isDirectory().isNotEqualTo(root.resolve("a/files"));
    }
    assertThat(restored).doesNotExist();
    assertThat(root.resolve("a/files")).exists();
  }

  @Test
  void aFullDiskGivesAClearErrorKeepsTheOldCheckpointAndFreesThePartialOne() throws IOException {
    try (FileSystem small =
            Jimfs.newFileSystem(
                Configuration.unix().toBuilder().setBlockSize(1024).setMaxSize(64 << 10).build());
        StorageManager cramped = SharedFsStorageManager.builder(small.getPath("/root")).build();
        Run run = Run.builder(cramped, "job").retain(RetentionPolicy.last(1)).build()) {
      String old = save(run, 1, 30 << 10);
      // From too large for the file, down to just too large for the manifest.
      for (int kib : List.of(60, 32, 31)) {
        assertThatThrownBy(() -> save(run, 2, kib << 10))
            .isNotInstanceOf(CommitUnknownException.class)
            .hasMessageContainingAll("out of disk space", "/root/job-");
        assertThat(tree(small.getPath("/root")))
            .filteredOn(path -> path.toString().contains("step2"))
            .isEmpty();
      }
      cramped.checkpoint(old).verify();
      save(run, 3, 20 << 10);
    }
  }

  @Test
  void aRootThatCannotBeWrittenFailsWhenTheRunOpens() throws IOException {
    Path file = Files.createFile(directory.resolve("file"));
    assertThatThrownBy(() -> StorageManager.open(file + "/root"))
        .hasMessageContaining(file + " is not a directory");
    // Not even root may create anything here.
    try (StorageManager readOnly = StorageManager.open("/proc/cairn")) {
      assertThatThrownBy(Run.builder(readOnly, "job")::build)
          .hasMessageContainingAll("Cannot open run job", "/proc/cairn");
    }
  }

  @Test
  void aLinkToAFileIsStoredAsItsContentAndAnythingElseIsRefusedByName() throws IOException {
    Path target = Files.writeString(directory.resolve("target"), "content");
    try (StoreScope scope = storage.storePath("a")) {
      Files.createSymbolicLink(scope.path().resolve("link"), target);
      Files.createSymbolicLink(scope.path().resolve("chained"), Path.of("link"));
      scope.commit();
    }
    Files.writeString(target, "changed");
    assertThat(storage.checkpoint("a").readAllBytes("chained"))
        .asString(UTF_8)
        .isEqualTo("content");
    for (String command :
        List.of("mkfifo odd", "ln -s nowhere odd", "ln -s " + directory + " odd")) {
      try (StoreScope scope = storage.storePath()) {
        Child.run(List.of("sh", "-c", "cd " + scope.path() + " && " + command));
        assertThatThrownBy(scope::commit).hasMessageContaining("'odd'");
      }
    }
    assertThat(root.toFile().list()).containsExactly("a");
    assertThat(target).hasContent("changed");
  }

  @Test
  void linksInAStoreOrInATargetNeverLeadOutside() throws IOException {
    Path outside = Files.createDirectory(directory.resolve("outside"));
    try (StoreScope scope = storage.storePath("a")) {
      scope.write("sub/state", new byte[1]).commit();
    }
    Path target = Files.createDirectory(directory.resolve("target"));
    Files.createSymbolicLink(target.resolve("sub"), outside);
    assertThatThrownBy(() -> storage.checkpoint("a").restoreTo(target))
        .isInstanceOf(FileSystemException.class);
    assertThat(outside).isEmptyDirectory();

    Files.move(root.resolve("a/files/sub/state"), outside.resolve("state"));
    Files.delete(root.resolve("a/files/sub"));
    Files.createSymbolicLink(root.resolve("a/files/sub"), outside);
    Files.createSymbolicLink(root.resolve("alias"), root.resolve("a"));
    assertThat(storage.list()).hasSize(1);
    assertThatThrownBy(() -> storage.restorePath("a"))
        .isInstanceOf(CorruptCheckpointException.class)
        .hasMessageContaining("symbolic link");
    assertThat(storage.delete("alias")).isFalse();
    assertThat(storage.delete("a")).isTrue();
    assertThat(outside.resolve("state")).exists();

    Path determined =
        Files.createDirectories(
            directory.resolve("determined").resolve(UUID.randomUUID().toString()));
    Files.createSymbolicLink(determined.resolve("secret"), outside.resolve("state"));
    try (StorageManager source = StorageManager.open(determined.getParent().toString())) {
      assertThatThrownBy(() -> storage.importDetermined(source))
          .hasMessageContainingAll("secret", "symbolic link");
    }
    assertThat(storage.list()).isEmpty();
  }

  @Test
  void aRootThatWasMovedWithItsFileTimesScrambledKeepsItsOrder() throws IOException {
    try (Run run = Run.builder(storage, "job").build()) {
      for (long step : List.of(9L, 10L, 10_000L)) {
        save(run, step, 1);
      }
    }
    Path moved = Files.move(root, directory.resolve("moved"));
    Random random = new Random(1);
    for (Path path : tree(moved)) {
      Files.setLastModifiedTime(path, FileTime.fromMillis(random.nextInt(Integer.MAX_VALUE)));
    }
    try (StorageManager reopened = StorageManager.open(moved.toUri().toString());
        Run run = Run.builder(reopened, "job").retain(RetentionPolicy.last(3)).build()) {
      assertThat(run.resume(found -> found.metadata().step().orElseThrow())).contains(10_000L);
      save(run, 11, 1);
      assertThat(reopened.list())
          .extracting(each -> each.step().orElseThrow())
          .containsExactly(10L, 10_000L, 11L);
    }
  }

  @Test
  void aCheckpointThatWasMovedAwayAndLinkedBackIsNeverAFreshStart() throws IOException {
    try (Run run = Run.builder(storage, "job").build()) {
      Path stored = root.resolve(save(run, 1, 1));
      Files.createSymbolicLink(stored, Files.move(stored, directory.resolve("bulk")));
      assertThatThrownBy(() -> run.resume(Checkpoint::metadata))
          .hasMessageContaining("symbolic link");
    }
  }

  @Test
  void aDirectoryThatHoldsTheStoreIsRefused() {
    assertThatThrownBy(() -> storage.store(directory)).hasMessageContaining("lies inside it");
  }

  private static List<String> job(List<String> options, Object... arguments) {
    return Child.java(SharedFsTest.class, options, arguments);
  }

  @Test
  void savesRespectTheUmaskAndNeedNoTemporaryDirectoryInAnyLocale() throws IOException {
    List<String> options =
        List.of(
            "-Djava.io.tmpdir=/dev/null/tmp",
            "-Duser.language=ar",
            "-Duser.country=EG",
            "-Duser.timezone=Asia/Kathmandu");
    Child.run(
        Child.under(
            List.of("sh", "-c", "umask 002 && exec \"$@\"", "sh"), job(options, "save", root)));
    for (Path path : tree(root)) {
      assertThat(PosixFilePermissions.toString(Files.getPosixFilePermissions(path)))
          .as("%s", path)
          .isEqualTo(Files.isDirectory(path) ? "rwxrwxr-x" : "rw-rw-r--");
    }
    assertThat(storage.list())
        .singleElement()
        .extracting(StorageMetadata::storageId)
        .asString()
        .startsWith("job-e000001-000001-step12-");
  }

  @Test
  void aJvmThatCannotRepresentANameSaysSo() throws IOException {
    try (Run run = Run.builder(storage, "job").build()) {
      run.save(1, draft -> draft.write("模型", new byte[1]));
    }
    try (Child child = Child.start(Map.of("LC_ALL", "C"), job(List.of(), "save", root))) {
      assertThat(child.expect(1).err())
          .contains("cannot represent", "UTF-8 locale")
          .doesNotContain("Corrupt");
    }
  }

  @Test
  void aProgramThatEndsDuringABackgroundSaveStillCommitsIt() throws IOException {
    Child.run(job(List.of(), "leave", root));
    assertThat(storage.list()).hasSize(1);
  }

  @Test
  void whatAKilledProcessLeftInStagingIsReclaimedAndWhatALiveOneHasIsNot() throws IOException {
    Path staging = directory.resolve("staging");
    try (StorageManager remote =
            StorageManager.of(
                new InMemoryBackend(), StorageOptions.defaults().withStagingDirectory(staging));
        Child child =
            Child.start(
                Map.of("CAIRN_STAGING_DIR", staging.toString()), job(List.of(), "stage", root))) {
      child.awaitText("staged");
      for (boolean alive : List.of(true, false)) {
        try (StoreScope scope = remote.storePath()) {
          assertThat(scope.path()).startsWith(staging);
        }
        assertThat(tree(staging).stream().anyMatch(path -> path.endsWith("theirs")))
            .isEqualTo(alive);
        child.kill();
      }
    }
    assertThat(staging).isEmptyDirectory();
  }

  public static void main(String[] args) throws Exception {
    StorageManager storage =
        args[0].equals("stage")
            ? StorageManager.of(new InMemoryBackend())
            : StorageManager.open(args[1]);
    Run run = Run.builder(storage, "job").build();
    run.resume(Checkpoint::restorePath);
    switch (args[0]) {
      case "save" ->
          run.save(
              12,
              draft ->
                  Files.writeString(
                      draft.write("streamed/a", new byte[1]).path().resolve("b"), "b"));
      case "leave" ->
          run.saveInBackground(
              1,
              draft -> {
                LockSupport.parkNanos(300_000_000);
                draft.write("state", new byte[1]);
              });
      default -> {
        Files.createFile(storage.storePath().path().resolve("theirs"));
        System.out.println("staged");
        Thread.sleep(60_000);
      }
    }
  }

  @Test
  void aFileSystemThatOpensNoDirectoryPassesTheDiagnosis() throws IOException {
    Path root = Jimfs.newFileSystem(Configuration.unix()).getPath("/store");
    try (StorageManager inMemory = SharedFsStorageManager.builder(root).build()) {
      assertThat(inMemory.diagnose()).isNotEmpty().allMatch(finding -> finding.passed());
    }
  }
}
