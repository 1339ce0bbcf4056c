package dev.cairn.sharedfs;

import static dev.cairn.RetentionPolicy.Mode.MIN;
import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.StoreScope;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.BasicFileAttributes;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.function.IntToDoubleFunction;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** On a filesystem, reuse costs no space beyond the two copies that let a resume fall back. */
class HardLinksTest {
  @TempDir private Path root;

  private Object inode(String id) throws IOException {
    return Files.readAttributes(root.resolve(id + "/files/base"), BasicFileAttributes.class)
        .fileKey();
  }

  /**
   * Returns how many saves of ten wrote the base, if the loss is what a function makes of the step.
   */
  private int writes(RetentionPolicy policy, IntToDoubleFunction loss) throws IOException {
    int writes = 0;
    try (StorageManager storage = StorageManager.open(root.toString());
        Run run = Run.builder(storage, "job").retain(policy).build()) {
      String id = "";
      for (int step = 0; step < 10; step++) {
        Set<Object> before = new HashSet<>();
        for (StorageMetadata kept : storage.list()) {
          before.add(inode(kept.storageId()));
        }
        String source = id;
        double value = loss.applyAsDouble(step);
        Run.Writer writer =
            draft -> {
              draft.metric("loss", value);
              if (source.isEmpty()) {
                draft.write("base", new byte[100]);
              } else {
                draft.reuse(source, "base");
              }
            };
        id = run.save(step, writer).metadata().orElseThrow().storageId();
        writes += before.contains(inode(id)) ? 0 : 1;
      }
    }
    return writes;
  }

  @Test
  void aRunThatKeepsOneCheckpointWritesOnce() throws IOException {
    assertThat(writes(RetentionPolicy.last(1), step -> 0)).isEqualTo(1);
  }

  @Test
  void aRunThatKeepsSeveralWritesTwice() throws IOException {
    assertThat(writes(RetentionPolicy.last(3), step -> 0)).isEqualTo(2);
  }

  @Test
  void aBestThatReplacesTheOnlyOtherCheckpointIsLinked() throws IOException {
    assertThat(writes(RetentionPolicy.best(1, "loss", MIN), step -> Math.abs(step - 5)))
        .isEqualTo(2);
  }

  @Test
  void aSlimmedCopyAndAForkAreLinksAndABackupIsNot() throws IOException {
    try (StorageManager storage = StorageManager.open(root.toString());
        StoreScope scope = storage.storePath("a")) {
      scope.write("base", new byte[100]).write("more", new byte[1]).commit();
      storage.copy(storage.checkpoint("a"), "copy");
      storage.slim("a", "slim", "more"::equals);
      String forked = storage.fork("a", "job").storageId();
      assertThat(List.of(inode("slim"), inode(forked))).containsOnly(inode("a"));
      assertThat(inode("copy")).isNotEqualTo(inode("a"));
    }
  }
}
