package dev.cairn.testkit.internal;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.cairn.CheckpointNotFoundException;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.Finding;
import dev.cairn.Ranks;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageMetadata;
import dev.cairn.StoreScope;
import dev.cairn.spi.Backend;
import dev.cairn.testkit.Blobs;
import dev.cairn.testkit.FaultyBackend;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.Callable;
import org.junit.jupiter.api.Test;

/** A file that is taken over belongs to the new checkpoint too, and brings no damage with it. */
public abstract class ReuseCases extends Cases {
  private static final String BASE = "frozen/base.bin";
  private static final byte[] CONTENT = noise(50_000);

  protected ReuseCases(Callable<Backend> factory) {
    super(factory);
  }

  private String storeBase(String id) throws IOException {
    try (StoreScope scope = storage.storePath(id)) {
      return scope.write(BASE, CONTENT).write(STATE, utf8(id)).commit().storageId();
    }
  }

  private static Run.Writer reusing(String source, long step) {
    return draft -> {
      draft.metric("loss", step == 2 ? 0 : 1).write(STATE, utf8("step " + step));
      if (source.isEmpty()) {
        draft.write(BASE, CONTENT);
      } else {
        draft.reuse(source, BASE);
      }
    };
  }

  /** Saves steps that each reuse the base of the one before, and returns the last id. */
  private static String saveSteps(Run run, String source, int first, int last) throws IOException {
    String id = source;
    for (int step = first; step <= last; step++) {
      id = idOf(run.save(step, reusing(id, step)));
    }
    return id;
  }

  /** Flips a bit where it lies, so that it shows under every name that the file has. */
  private void flipBase(String id) throws IOException {
    Optional<Path> path = backend.localPath(id + "/files/" + BASE);
    if (path.isEmpty()) {
      Blobs.flipBit(backend, id + "/files/" + BASE);
      return;
    }
    byte[] content = Files.readAllBytes(path.get());
    content[content.length / 2] ^= 1;
    Files.write(path.get(), content);
  }

  private long whole() throws IOException {
    return storage.verifyAll().stream().filter(Finding::passed).count();
  }

  @Test
  void aReusedFileOutlivesItsSource() throws IOException {
    byte[] large = noise(2 * BLOCK + 1);
    try (StoreScope scope = storage.storePath("a")) {
      scope.write("large", large).write("empty", new byte[0]).write("a b+%20/é", CONTENT).commit();
    }
    try (StoreScope scope = storage.storePath("b")) {
      scope.reuse("a", "large").reuse("a", "empty").reuse("a", "a b+%20/é");
      Files.writeString(scope.path().resolve("new"), "new");
      scope.commit();
    }
    storage.delete("a");

    storage.checkpoint("b").verify();
    assertArrayEquals(large, storage.checkpoint("b").readAllBytes("large"));
    assertEquals(
        List.of(
            "b/files/a b+%20/é",
            "b/files/empty", "b/files/large", "b/files/new", "b/manifest.json"),
        Blobs.keys(backend, "b/"));
  }

  @Test
  void whatCannotBeReusedIsNamedAndCanBeWrittenInstead() throws IOException {
    flipBase(storeBase("a"));
    try (StoreScope scope = storage.storePath("b")) {
      assertMentions(
          assertThrows(CheckpointNotFoundException.class, () -> scope.reuse("none", BASE)), "none");
      assertMentions(
          assertThrows(NoSuchFileException.class, () -> scope.reuse("a", "other")), "other");
      assertMentions(
          assertThrows(CorruptCheckpointException.class, () -> scope.reuse("a", BASE)),
          BASE,
          "/a is damaged");
      backend.delete(List.of("a/files/" + STATE));
      assertMentions(
          assertThrows(CorruptCheckpointException.class, () -> scope.reuse("a", STATE)), "missing");
      scope.write(BASE, CONTENT);
      assertThrows(IllegalArgumentException.class, () -> scope.reuse("a", BASE));
      scope.commit();
    }
    storage.checkpoint("b").verify();
    assertEquals(List.of("b/files/" + BASE, "b/manifest.json"), Blobs.keys(backend, "b/"));
  }

  @Test
  void aDraftCannotChangeTheSourceThroughItsDirectory() throws IOException {
    storeBase("a");
    try (StoreScope scope = storage.storePath("b")) {
      Files.writeString(scope.reuse("a", STATE).path().resolve(STATE), "other");
      assertMentions(assertThrows(IOException.class, scope::commit), STATE);
    }
    storage.checkpoint("a").verify();
    assertEquals(Set.of("a"), inRoot());
  }

  @Test
  void oneFlippedBitNeverDamagesAllThatARunKeeps() throws IOException {
    RetentionPolicy best = RetentionPolicy.best(1, "loss", RetentionPolicy.Mode.MIN);
    for (RetentionPolicy policy :
        List.of(RetentionPolicy.last(2), RetentionPolicy.last(1).plus(best))) {
      try (Run run = run(storage, policy)) {
        String id = saveSteps(run, "", 1, 2);
        for (int step = 3; step <= 5; step++) {
          id = saveSteps(run, id, step, step);
          flipBase(id);
          assertEquals(1, whole(), "whole checkpoints at step " + step);
          flipBase(id);
        }
      }
      backend.delete(Blobs.keys(backend, ""));
    }
  }

  @Test
  void damageIsNotHandedOnFromSaveToSave() throws IOException {
    try (Run run = run(storage, RetentionPolicy.keepAll())) {
      String older = saveSteps(run, "", 1, 3);
      String newer = saveSteps(run, older, 4, 4);
      flipBase(older);
      saveSteps(run, newer, 5, 7);
    }
    for (StorageMetadata saved : storage.list().subList(3, 7)) {
      storage.checkpoint(saved.storageId()).verify();
    }
  }

  @Test
  void aRollbackASlimmedCopyAndACopyOutliveTheirSource() throws IOException {
    String first;
    try (Run run = run(storage, RetentionPolicy.keepAll())) {
      first = saveSteps(run, "", 1, 1);
      saveSteps(run, first, 2, 3);
    }
    String rolledBack = storage.rollback(first).storageId();
    storage.slim(first, "slim", STATE::equals);
    storage.copy(storage.checkpoint(first), "copy");
    assertThrows(
        IllegalArgumentException.class, () -> storage.copy(storage.checkpoint("copy"), rolledBack));
    storage.delete(first);

    for (String id : List.of(rolledBack, "slim", "copy")) {
      assertArrayEquals(CONTENT, storage.checkpoint(id).readAllBytes(BASE));
    }
    flipBase(rolledBack);
    assertEquals(Optional.of("step 3"), resumed());
  }

  @Test
  void ranksReuseTheirOwnFilesAndOneThatTheyShare() throws Exception {
    together(
        2,
        rank -> {
          try (Run run =
              Run.builder(process(view()), "job")
                  .ranks(Ranks.of(rank, 2))
                  .retain(RetentionPolicy.last(2))
                  .build()) {
            String id =
                idOf(
                    run.saveOnAllRanks(
                        0,
                        draft -> draft.write(BASE, CONTENT).write("own-" + rank, utf8("" + rank))));
            for (int step = 1; step <= 3; step++) {
              String source = id;
              id =
                  idOf(
                      run.saveOnAllRanks(
                          step, draft -> draft.reuse(source, BASE).reuse(source, "own-" + rank)));
            }
            return id;
          }
        });
    assertEquals(2, whole());
    flipBase(listed().get(1));
    assertEquals(1, whole());
  }

  @Test
  void aKillAtAnyMomentOfAReuseLeavesWholeCheckpointsAndRemovableDebris() throws IOException {
    storeBase("a");
    for (int operation = 1; ; operation++) {
      FaultyBackend dying = view().serial().crashAt(operation);
      try (StoreScope scope = process(dying).storePath()) {
        scope.reuse("a", BASE).commit();
      } catch (IOException e) {
        assertTrue(dying.hasCrashed(), e::toString);
      }
      if (!dying.hasCrashed()) {
        break;
      }
    }
    storage.planCleanUp(Duration.ZERO).apply();
    assertEquals(Set.copyOf(listed()), inRoot());
    assertEquals(listed().size(), whole());
  }
}
