package dev.cairn.sharedfs;

import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.CommitUnknownException;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.testkit.FaultyBackend;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class InterruptTest {
  @TempDir Path directory;

  @Test
  void whereverAnInterruptLandsItHasOneType() throws IOException {
    List<IOException> failures = new ArrayList<>();
    boolean reached = true;
    for (int at = 0; reached; at++) {
      int number = at;
      FaultyBackend view =
          FaultyBackend.over(
                  SharedFsStorageManager.builder(directory.resolve("store" + at)).buildBackend())
              .serial();
      view.before(operation -> operation.number() >= number, Thread.currentThread()::interrupt);
      try (StorageManager storage = StorageManager.of(view)) {
        use(storage, directory.resolve("copy" + at));
      } catch (IOException e) {
        failures.add(e);
      } finally {
        reached = Thread.interrupted();
      }
    }
    assertThat(failures)
        .hasSizeGreaterThan(20)
        .allSatisfy(
            failure ->
                assertThat(failure)
                    .isInstanceOfAny(InterruptedIOException.class, CommitUnknownException.class));
  }

  private static void use(StorageManager storage, Path copy) throws IOException {
    try (Run run = Run.builder(storage, "job").retain(RetentionPolicy.last(1)).build()) {
      String id =
          run.save(1, draft -> draft.write("state", new byte[1]))
              .metadata()
              .orElseThrow()
              .storageId();
      run.resume(found -> found.readAllBytes("state"));
      storage.checkpoint(id).restoreTo(copy);
      storage.pin(id);
      storage.delete(storage.store(copy));
    }
  }
}
