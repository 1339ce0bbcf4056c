package dev.cairn.testkit.internal;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.cairn.CheckpointExistsException;
import dev.cairn.CommitUnknownException;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StoreScope;
import dev.cairn.spi.Backend;
import dev.cairn.testkit.Blobs;
import dev.cairn.testkit.FaultyBackend;
import dev.cairn.testkit.FaultyBackend.Fault;
import dev.cairn.testkit.FaultyBackend.Kind;
import java.io.EOFException;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.WritableByteChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Collections;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.Callable;
import org.junit.jupiter.api.Test;

/** A checkpoint is whole or not listed, whatever happens during its save. */
public abstract class CommitCases extends Cases {
  protected CommitCases(Callable<Backend> factory) {
    super(factory);
  }

  @Test
  void aKillAtAnyOperationOfASaveLeavesAWholeCheckpointToResume() throws IOException {
    boolean crashed = true;
    for (int operation = 1; crashed; operation++) {
      FaultyBackend view = view().serial();
      boolean returned = false;
      try (Run run = run(process(view), RetentionPolicy.last(1))) {
        save(run, 1);
        assertEquals(Set.copyOf(listed()), inRoot(), "the last kill's debris is gone");
        view.crashAt(view.history().size() + (long) operation);
        save(run, 2);
        returned = true;
      } catch (IOException e) {
        assertTrue(view.hasCrashed(), e::toString);
      }
      crashed = view.hasCrashed();
      List<Long> steps = steps();
      assertTrue(steps.contains(2L) || (steps.contains(1L) && !returned), "listed: " + steps);
      assertEquals(Optional.of("step " + Collections.max(steps)), resumed());
      storage.verifyAll().forEach(finding -> assertTrue(finding.passed(), finding::toString));
    }
  }

  @Test
  void nothingIsCommittedIfTheCallerThrowsHalfway() throws IOException {
    try (Run run = run(storage, RetentionPolicy.last(1))) {
      String good = save(run, 1);
      Run.Writer halfway =
          draft -> {
            Files.writeString(draft.path().resolve("first"), "whole");
            try (WritableByteChannel out = draft.newChannel("second")) {
              out.write(ByteBuffer.wrap(noise(3 * BLOCK)));
              throw new EOFException("the source broke");
            }
          };
      assertThrows(EOFException.class, () -> run.save(2, halfway));
      assertEquals(Set.of(good), inRoot());
      assertEquals(List.of(), backend.pendingUploads());
    }
  }

  @Test
  void closingWithoutACommitDiscardsEvenAnOpenStream() throws IOException {
    try (StoreScope scope = storage.storePath()) {
      scope.newChannel("open").write(ByteBuffer.wrap(noise(5 * BLOCK)));
      assertEquals(List.of(), listed());
      assertMentions(assertThrows(IOException.class, scope::commit), "open is still open");
    }
    assertEquals(Set.of(), inRoot());
    assertEquals(List.of(), backend.pendingUploads());
  }

  @Test
  void aFailedStreamFailsTheCommitEvenIfTheCallerIgnoresIt() throws IOException {
    try (StoreScope scope = process(view().once(on(Kind.FINISH, STATE), Fault.FAIL)).storePath()) {
      assertThrows(IOException.class, () -> scope.write(STATE, utf8("lost")));
      assertMentions(assertThrows(IOException.class, scope::commit), STATE);
    }
    try (StoreScope scope = storage.storePath()) {
      assertMentions(
          assertThrows(IOException.class, scope.newChannel("short", 10)::close), "10 bytes");
      assertThrows(IOException.class, scope::commit);
    }
    assertEquals(Set.of(), inRoot());
  }

  @Test
  void aCommitWhoseReplyIsLostSucceeds() throws IOException {
    storage =
        process(
            view()
                .always(on(Kind.CREATE, "unfinished"), Fault.LOSE_REPLY)
                .once(on(Kind.CREATE, "manifest.json"), Fault.LOSE_REPLY));
    assertEquals(List.of(store("a")), storage.list());
    assertEquals("a", stateOf(storage.checkpoint("a")));
  }

  @Test
  void aCommitThatCannotBeSettledDeletesNothingAndHoldsItsId() throws IOException {
    FaultyBackend view = view();
    try (StoreScope scope = process(view).storePath("a")) {
      scope.write(STATE, utf8("a"));
      view.always(on(Kind.CREATE, "manifest.json"), Fault.FAIL);
      assertMentions(
          assertThrows(CommitUnknownException.class, scope::commit), "/a", "Nothing was deleted");
    }
    assertEquals(List.of("a/files/state.bin", "a/unfinished"), Blobs.keys(backend, ""));
    assertEquals(List.of(), listed());
    assertMentions(
        assertThrows(CheckpointExistsException.class, () -> storage.storePath("a")),
        "delete the id");
    assertTrue(storage.delete("a"));
    store("a");
  }

  @Test
  void aCommitThatLandsAfterItsWriterHasGivenUpIsWhole() throws IOException {
    FaultyBackend view = view();
    try (Run run = run(process(view), RetentionPolicy.last(2))) {
      // The manifest is caught on its way, by a store that takes it and never answers.
      view.always(on(Kind.CREATE, "manifest.json"), Fault.LOSE_REPLY)
          .always(on(Kind.READ, "manifest.json"), Fault.FAIL);
      assertThrows(CommitUnknownException.class, () -> save(run, 1));
      view.heal();
      String manifest = listed().get(0) + "/manifest.json";
      byte[] onItsWay = Blobs.read(backend, manifest);
      backend.delete(List.of(manifest));

      save(run, 2);
      assertEquals(List.of(2L), steps());
      assertTrue(backend.createIfAbsent(manifest, onItsWay));
      assertEquals(List.of(1L, 2L), steps());
      assertEquals("step 1", stateOf(storage.checkpoint(listed().get(0))));
      save(run, 3);
    }
    assertEquals(List.of(2L, 3L), steps());
    assertEquals(Set.copyOf(listed()), inRoot());
  }

  @Test
  void aStreamedFileThatChangesInTheScopesDirectoryFailsTheCommit() throws IOException {
    for (boolean removed : List.of(false, true)) {
      try (StoreScope scope = storage.storePath("a")) {
        Path file = scope.write(STATE, utf8("sound")).path().resolve(STATE);
        if (removed && !Files.deleteIfExists(file)) {
          continue; // A staging directory does not show the streamed files.
        } else if (!removed) {
          Files.writeString(file, "sOund");
        }
        assertMentions(assertThrows(IOException.class, scope::commit), STATE);
      }
    }
    assertEquals(Set.of(), inRoot());
  }

  @Test
  void aRefusedCommitIsAPlainFailureAndFreesItsSpace() throws IOException {
    storage = process(view().always(on(Kind.CREATE, "manifest.json"), Fault.REFUSE));
    assertFalse(
        assertThrows(IOException.class, () -> store("a")) instanceof CommitUnknownException);
    assertEquals(Set.of(), inRoot());
  }

  @Test
  void aFailedCleanUpNeverFailsACommit() throws IOException {
    FaultyBackend view = view().always(operation -> operation.kind() == Kind.DELETE, Fault.FAIL);
    try (Run run = run(process(view), RetentionPolicy.last(1))) {
      save(run, 1);
      save(run, 2);
      assertEquals(List.of(1L, 2L), steps());
      view.heal();
      assertEquals(Set.of(save(run, 3)), inRoot());
    }
  }

  @Test
  void ofScopesWithOneIdOneCommitsAndTheOthersRemoveNothing() throws Exception {
    for (int race = 0; race < 3; race++) {
      String id = "contested-" + race;
      List<Boolean> won =
          together(
              4,
              racer -> {
                try (StoreScope scope = storage.storePath(id)) {
                  scope.write(STATE, utf8("racer " + racer)).commit();
                  return true;
                } catch (CheckpointExistsException e) {
                  return false;
                }
              });
      assertEquals(1, Collections.frequency(won, true), "winners");
      assertEquals("racer " + won.indexOf(true), stateOf(storage.checkpoint(id)));
    }
  }

  @Test
  void aRivalThatCommitsBeforeTheMarkKeepsItsCheckpoint() throws IOException {
    StorageManager slow = process(view().before(on(Kind.CREATE, "unfinished"), () -> store("a")));
    assertThrows(CheckpointExistsException.class, () -> slow.storePath("a"));
    assertEquals(List.of("a/files/state.bin", "a/manifest.json"), Blobs.keys(backend, ""));
  }

  @Test
  void aSaveThatGoesOnWhileItIsBeingSweptCommitsNothing() throws IOException {
    try (StoreScope scope = storage.storePath("a")) {
      scope.write("early", utf8("1"));
      FaultyBackend sweeper = view().once(on(Kind.DELETE, "unfinished"), Fault.CRASH);
      assertThrows(IOException.class, () -> process(sweeper).delete("a"));
      assertMentions(
          assertThrows(IOException.class, scope.write("late", utf8("2"))::commit),
          "deleted by another");
    }
    assertEquals(Set.of(), inRoot());
  }

  @Test
  void aSaveThatIsSweptJustBeforeItsManifestLandsFailsAndIsNotListed() throws IOException {
    StorageManager slow =
        process(view().before(on(Kind.CREATE, "manifest.json"), () -> storage.delete("a")));
    try (StoreScope scope = slow.storePath("a")) {
      assertMentions(
          assertThrows(IOException.class, scope.write(STATE, utf8("a"))::commit),
          "deleted by another");
    }
    assertEquals(Set.of(), inRoot());
  }
}
