package dev.cairn.release;

import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.internal.shared.Backends;
import dev.cairn.spi.Backend;
import dev.cairn.spi.StoreUri;
import dev.cairn.support.Child;
import dev.cairn.support.S3Server;
import dev.cairn.support.Server;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Random;
import java.util.concurrent.locks.LockSupport;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Real kills and real faults. It needs root, minio, s3fs and strace, and takes several minutes. */
@Tag("torture")
class TortureTest {
  private static final int KILLS = Integer.getInteger("cairn.test.kills", 200);

  @TempDir Path directory;

  private static long saveAndCheck(Object store, int saves, int bytes) throws IOException {
    try (Child child = Saver.start(List.of(), store, saves, bytes)) {
      return Saver.check(store, child.expect(0).out());
    }
  }

  private static void kill(Object store, int kills, int bytes, int withinMillis)
      throws IOException {
    Random random = new Random(1);
    long newest = 0;
    for (int kill = 0; kill < kills; kill++) {
      try (Child child = Saver.start(List.of(), store, Integer.MAX_VALUE, bytes)) {
        child.awaitText("resumed");
        LockSupport.parkNanos(random.nextInt(withinMillis * 1_000_000));
        child.kill();
        long before = newest;
        newest = Saver.check(store, child.expect(137).out());
        assertThat(newest).isGreaterThanOrEqualTo(before);
      }
    }
    System.out.println(kills + " kills, " + newest + " commits");
    assertThat(newest).isPositive();
  }

  private static void assertTheNextSaveCleansUp(Object store, int bytes) throws IOException {
    saveAndCheck(store, 1, bytes);
    try (Backend backend = Backends.open(StoreUri.parse(store.toString()))) {
      assertThat(backend.children("")).as("the claims and one checkpoint").hasSize(2);
      assertThat(backend.pendingUploads()).isEmpty();
    }
  }

  @Test
  void killsOnDisk() throws IOException {
    kill(directory, KILLS, 1 << 20, 200);
    assertTheNextSaveCleansUp(directory, 1 << 20);
  }

  @Test
  void killsOnMinio() throws IOException {
    try (S3Server minio = S3Server.minioBinary(directory, Child.freePort())) {
      kill(minio.uri("job") + "&part_size=5MiB", KILLS, (5 << 20) + 1, 900);
      assertTheNextSaveCleansUp(minio.uri("job") + "&part_size=5MiB", (5 << 20) + 1);
    }
  }

  @Test
  void aFullTmpfs() throws IOException {
    Child.run(List.of("mount", "-t", "tmpfs", "-o", "size=8m", "none", directory.toString()));
    try {
      saveAndCheck(directory, 1, 3 << 20);
      try (Child child = Saver.start(List.of(), directory, 1, 6 << 20)) {
        assertThat(child.expect(1).err()).contains("Cannot write state", "No space left on device");
      }
      assertThat(Saver.check(directory, "")).isEqualTo(1);
      assertThat(saveAndCheck(directory, 3, 3 << 20)).isEqualTo(4);
    } finally {
      Child.run(List.of("umount", directory.toString()));
    }
  }

  @Test
  void eachFsyncInTurnFailsWithEio() throws IOException {
    saveAndCheck(directory, 1, 1_000);
    int failedSaves = 0;
    for (String onwards : List.of("", "+")) {
      for (int nth = 1; nth <= 30; nth++) {
        List<String> strace =
            List.of(
                "strace",
                "-f",
                "--seccomp-bpf",
                "-o",
                "/dev/null",
                "-e",
                "trace=fsync",
                "-e",
                "inject=fsync:error=EIO:when=" + nth + onwards);
        try (Child child = Saver.start(strace, directory, 1, 1_000)) {
          if (child.status() != 0) {
            failedSaves++;
            assertThat(child.err()).contains("Input/output error");
          }
          assertThat(Saver.check(directory, child.out())).isPositive();
        }
      }
    }
    System.out.println("60 injections, " + failedSaves + " failed saves");
    assertThat(failedSaves).isPositive();
  }

  @Test
  void anEarlySyncThatFailsFailsTheSaveAlthoughTheLastOneSucceeds() throws IOException {
    List<String> strace =
        List.of(
            "strace",
            "-f",
            "--seccomp-bpf",
            "-o",
            "/dev/null",
            "-e",
            "trace=fdatasync",
            "-e",
            "inject=fdatasync:error=EIO");
    try (Child child = Saver.start(strace, directory, 1, 40 << 20)) {
      assertThat(child.expect(1).err()).contains("Cannot write state", "Input/output error");
    }
    assertThat(Saver.check(directory, "")).isZero();
  }

  @Test
  void killsOnAnS3fsMount() throws IOException {
    Path mount = Files.createDirectory(directory.resolve("mount"));
    try (S3Server minio = S3Server.minioBinary(directory, Child.freePort());
        Child s3fs =
            Child.start(
                minio.environment(),
                List.of(
                    "s3fs",
                    Server.BUCKET,
                    mount.toString(),
                    "-f",
                    "-o",
                    "use_path_request_style,url=" + minio.endpoint()))) {
      s3fs.await(() -> Files.getFileStore(mount).type().contains("s3fs"));
      try {
        try (Child child = Saver.start(List.of(), mount.resolve("job"), 1, 1_000)) {
          assertThat(child.expect(0).err()).contains("fuse.s3fs", "without hard links");
        }
        kill(mount.resolve("job"), KILLS / 10, 1 << 20, 900);
        assertTheNextSaveCleansUp(mount.resolve("job"), 1 << 20);
        Saver.check(minio.uri("job"), "saved 2;");
      } finally {
        Child.run(List.of("umount", "-l", mount.toString()));
      }
    }
  }

  @Test
  void minioIsKilledAndRestartedInMidUpload() throws IOException {
    int port = Child.freePort();
    S3Server first = S3Server.minioBinary(directory, port);
    try (first;
        Backend backend = Backends.open(StoreUri.parse(first.uri("job")));
        Child child = Saver.start(List.of(), first.uri("job"), 1, 400 << 20)) {
      child.await(() -> !backend.pendingUploads().isEmpty());
      LockSupport.parkNanos(300_000_000);
      first.close();
      assertThat(child.out()).doesNotContain("saved");
      try (S3Server second = S3Server.minioBinary(directory, port)) {
        assertThat(Saver.check(second.uri("job"), child.expect(0).out())).isEqualTo(1);
      }
    }
  }
}
