package dev.cairn.djl;

import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.StorageManager;
import dev.cairn.support.Child;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/**
 * Locking, against a stand-in for the CUDA runtime that checks its arguments and prints its calls.
 */
@Tag("external")
class PageLockTest {
  private static final String RUNTIME =
      """
      #include <stdio.h>
      #include <stdlib.h>
      #include <string.h>
      static __thread int device = -1, used;
      static void say(const char *call, void *at) {
        if (device != 0 || used++ || (size_t) at % 65536) abort();
        printf("%s %p\\n", call, at);
        fflush(stdout);
      }
      int cudaGetDeviceCount(int *count) { *count = 0; return 0; }
      int cudaSetDevice(int which) { device = which; return 0; }
      int cudaHostRegister(void *at, size_t bytes, unsigned flags) {
        if (bytes == 0 || bytes % 65536 || flags != 1) abort();
        say("lock", at);
        memset(at, 0xAB, bytes);
        return atoi(getenv("LOCK_STATUS"));
      }
      int cudaHostUnregister(void *at) { say("unlock", at); return 0; }
      """;

  @TempDir Path directory;

  /** Trains a job that saves ten times, and returns once that has ended with the right bits. */
  private Child train(int lockStatus) throws Exception {
    Path source = Files.writeString(directory.resolve("runtime.c"), RUNTIME);
    Child.run(
        List.of("gcc", "-shared", "-fPIC", "-o", directory + "/libcudart.so", source.toString()));
    Path store = directory.resolve("store");
    Child child =
        Child.start(
            Map.of("LD_LIBRARY_PATH", directory.toString(), "LOCK_STATUS", "" + lockStatus),
            Child.java(Job.class, List.of("-Ddev.cairn.djl.forceCopy=true"), store, -1, "CNN"));
    child.expect(0);
    try (StorageManager storage = StorageManager.open(store.toString())) {
      assertThat(Job.result(storage, "CNN")).isEqualTo(Job.unbroken(storage, Job.Recipe.CNN));
    }
    return child;
  }

  @Test
  void aSnapshotIsLockedOnceAndUnlockedAtTheEnd() throws Exception {
    try (Child child = train(0)) {
      List<String> calls = child.out().lines().toList();
      // The second block is the staging for the last save, which the process keeps.
      assertThat(calls).hasSize(3);
      assertThat(calls.subList(0, 2)).allMatch(call -> call.startsWith("lock "));
      assertThat(calls.get(2)).isEqualTo("un" + calls.get(0));
      assertThat(child.err()).doesNotContain("page-locked");
    }
  }

  @Test
  void ifLockingFailsSavesGoOnAfterOneWarning() throws Exception {
    try (Child child = train(2)) {
      assertThat(child.out().lines()).hasSize(2).allMatch(call -> call.startsWith("lock "));
      assertThat(child.err()).containsOnlyOnce("cudaHostRegister failed with CUDA error 2");
    }
  }
}
