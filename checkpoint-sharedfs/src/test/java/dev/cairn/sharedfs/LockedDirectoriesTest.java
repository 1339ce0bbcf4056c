package dev.cairn.sharedfs;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.cairn.Ranks;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StorageOptions;
import dev.cairn.StoreScope;
import dev.cairn.internal.shared.Backends;
import dev.cairn.spi.Backend;
import dev.cairn.spi.StoreUri;
import dev.cairn.support.Child;
import dev.cairn.testkit.InMemoryBackend;
import java.io.File;
import java.io.IOException;
import java.nio.file.AccessDeniedException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.FutureTask;
import java.util.stream.Stream;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Directories that a caller left without permissions, which stop every user but root. */
@EnabledOnOs({OS.LINUX, OS.MAC})
class LockedDirectoriesTest {
  private static final String READ_ONLY = "r-xr-xr-x";
  private static final List<String> MODES =
      List.of(READ_ONLY, "-wx------", "rw-------", "---------");

  @TempDir static Path shared;
  private static final List<String> classPath = new ArrayList<>();

  enum Case {
    RETENTION,
    DISCARDED_DRAFT,
    RANKS,
    STAGING,
    ABANDONED_STAGING,
    NOTHING_ELSE_IS_TOUCHED
  }

  private static boolean isRoot() {
    return System.getProperty("user.name").equals("root");
  }

  /** Root's own class path may lie where no other user can read. */
  @BeforeAll
  static void copyClassPath() throws IOException {
    if (!isRoot()) {
      return;
    }
    chmod(shared, "rwxrwxrwx");
    for (String entry : System.getProperty("java.class.path").split(File.pathSeparator, -1)) {
      if (entry.matches(".*(checkpoint-|jackson-core|slf4j-api|assertj|byte-buddy).*")) {
        Path copy = shared.resolve("entry-" + classPath.size());
        Child.run(List.of("cp", "-r", entry, copy.toString()));
        classPath.add(copy.toString());
      }
    }
    Child.run(List.of("chmod", "-R", "a+rX", shared.toString()));
  }

  @ParameterizedTest
  @EnumSource
  void asAnOrdinaryUser(Case which) throws Exception {
    if (!isRoot()) {
      main(new String[] {which.name(), shared.toString()});
      return;
    }
    List<String> java =
        new ArrayList<>(
            Child.java(LockedDirectoriesTest.class, List.of("-XX:-UsePerfData"), which, shared));
    java.set(java.indexOf("-cp") + 1, String.join(File.pathSeparator, classPath));
    Child.run(
        Child.under(List.of("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"), java));
  }

  public static void main(String[] args) throws Exception {
    Path home = Files.createDirectory(Path.of(args[1], args[0]));
    Path probe = Files.createDirectory(home.resolve("probe"));
    chmod(probe, READ_ONLY);
    assertThatThrownBy(() -> Files.createFile(probe.resolve("file")))
        .isInstanceOf(AccessDeniedException.class);
    Path root = Files.createDirectory(home.resolve("root"));
    switch (Case.valueOf(args[0])) {
      case RETENTION -> retention(root);
      case DISCARDED_DRAFT -> discardedDraft(root);
      case RANKS -> ranks(root);
      case STAGING -> staging(root);
      case ABANDONED_STAGING -> abandonedStaging(root);
      case NOTHING_ELSE_IS_TOUCHED -> nothingElseIsTouched(root, home);
    }
  }

  private static void chmod(Path path, String mode) throws IOException {
    Files.setPosixFilePermissions(path, PosixFilePermissions.fromString(mode));
  }

  private static String mode(Path path) throws IOException {
    return PosixFilePermissions.toString(Files.getPosixFilePermissions(path));
  }

  /** Fills a directory with others, one of them empty, and gives all of them a mode. */
  private static void lock(Path top, String mode) throws IOException {
    Files.createDirectories(top.resolve("a/b/empty"));
    Files.writeString(top.resolve("a/b/file"), "content");
    for (String directory : List.of("a/b/empty", "a/b", "a", "")) {
      chmod(top.resolve(directory), mode);
    }
  }

  private static List<String> namesBelow(Path top) throws IOException {
    try (Stream<Path> paths = Files.walk(top)) {
      return paths.skip(1).map(path -> top.relativize(path).toString()).toList();
    }
  }

  private static void retention(Path root) throws IOException {
    try (StorageManager storage = StorageManager.open(root.toString());
        Run run = Run.builder(storage, "job").retain(RetentionPolicy.last(1)).build()) {
      run.save(1, draft -> lock(draft.path(), READ_ONLY));
      run.save(2, draft -> draft.write("plain", new byte[1]));
    }
    assertThat(namesBelow(root))
        .anyMatch(name -> name.contains("step2"))
        .noneMatch(name -> name.contains("step1") && !name.contains("/history/"));
  }

  private static void discardedDraft(Path root) throws IOException {
    try (StorageManager storage = StorageManager.open(root.toString())) {
      for (String mode : MODES) {
        try (StoreScope scope = storage.storePath()) {
          lock(scope.path(), mode);
        }
        assertThat(namesBelow(root)).as(mode).isEmpty();
      }
    }
  }

  private static void ranks(Path root) throws Exception {
    FutureTask<Boolean> other = new FutureTask<>(() -> saveAsRank(root, 1));
    new Thread(other).start();
    assertThat(saveAsRank(root, 0) && other.get()).isTrue();
    assertThat(namesBelow(root))
        .anyMatch(name -> name.endsWith("files/rank-1/a/b/file"))
        .noneMatch(name -> name.matches(".*/ranks/.*rank-./a.*"));
  }

  private static boolean saveAsRank(Path root, int rank) throws IOException {
    try (StorageManager storage = StorageManager.open(root.toString());
        Run run = Run.builder(storage, "job").ranks(Ranks.of(rank, 2)).build()) {
      run.saveOnAllRanks(1, draft -> lock(draft.path().resolve("rank-" + rank), READ_ONLY));
      return storage.list().size() == 1;
    }
  }

  private static StorageManager stagingIn(Path directory) {
    return StorageManager.of(
        new InMemoryBackend(), StorageOptions.defaults().withStagingDirectory(directory));
  }

  private static void staging(Path staging) throws IOException {
    try (StorageManager storage = stagingIn(staging)) {
      for (String mode : MODES) {
        try (StoreScope scope = storage.storePath()) {
          lock(scope.path(), mode);
        }
        assertThat(namesBelow(staging)).as(mode).isEmpty();
      }
    }
  }

  private static void abandonedStaging(Path staging) throws IOException {
    for (String mode : MODES) {
      String name = "cairn-" + UUID.randomUUID();
      Files.createFile(staging.resolve(name + ".lock"));
      lock(staging.resolve(name), mode);
    }
    try (StorageManager storage = stagingIn(staging);
        StoreScope scope = storage.storePath()) {
      assertThat(scope.path()).isEmptyDirectory();
    }
    assertThat(namesBelow(staging)).isEmpty();
  }

  private static void nothingElseIsTouched(Path root, Path home) throws IOException {
    Path outside = home.resolve("outside");
    lock(outside, READ_ONLY);
    for (StorageManager storage :
        List.of(StorageManager.open(root.toString()), stagingIn(home.resolve("staging")))) {
      try (storage;
          StoreScope scope = storage.storePath()) {
        Files.createSymbolicLink(scope.path().resolve("link"), outside);
        chmod(scope.path(), "---------");
      }
    }
    assertThat(namesBelow(root)).isEmpty();

    Path hiding = Files.createDirectories(root.resolve("id/files"));
    Files.createSymbolicLink(hiding.resolve("link"), outside);
    lock(root.resolve("foreign"), READ_ONLY);
    try (Backend backend = Backends.open(StoreUri.parse(root.toString()))) {
      chmod(hiding, "---------");
      assertThatThrownBy(() -> backend.delete(List.of("id/files/link/a/b/file")))
          .isInstanceOf(IOException.class);
      chmod(hiding, "---------");
      assertThatThrownBy(() -> backend.children("id/files/link/"))
          .isInstanceOf(AccessDeniedException.class);
      assertThatThrownBy(() -> backend.delete(List.of("foreign/a/b/file")))
          .isInstanceOf(AccessDeniedException.class);
    }
    assertThat(
            List.of(mode(outside), mode(outside.resolve("a/b")), mode(root.resolve("foreign/a"))))
        .containsOnly(READ_ONLY);
    assertThat(outside.resolve("a/b/file")).exists();
  }
}
