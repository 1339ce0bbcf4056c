package dev.cairn.testkit.internal;

import static dev.cairn.RetentionPolicy.Mode.MAX;
import static dev.cairn.RetentionPolicy.best;
import static dev.cairn.RetentionPolicy.keepAll;
import static dev.cairn.RetentionPolicy.last;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.cairn.CheckpointNotFoundException;
import dev.cairn.CheckpointPinnedException;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.Plan;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StoreScope;
import dev.cairn.spi.Backend;
import dev.cairn.testkit.Blobs;
import dev.cairn.testkit.FaultyBackend;
import dev.cairn.testkit.FaultyBackend.Fault;
import dev.cairn.testkit.FaultyBackend.Kind;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.atomic.AtomicBoolean;
import org.junit.jupiter.api.Test;

/** Deleting, by hand, by policy and as clean-up, never takes the wrong thing. */
public abstract class RetentionCases extends Cases {
  protected RetentionCases(Callable<Backend> factory) {
    super(factory);
  }

  @Test
  void theOldestSurvivesWhileItIsTheBest() throws IOException {
    try (Run run = run(storage, last(1).plus(best(1, "acc", MAX)))) {
      for (int step = 1; step <= 4; step++) {
        int saved = step;
        run.save(
            step, draft -> draft.write(STATE, utf8("step " + saved)).metric("acc", 1.0 / saved));
      }
      assertFalse(run.isNewBest(Map.of("acc", 1.0)));
      assertTrue(run.isNewBest(Map.of("acc", 1.1)));
    }
    assertEquals(List.of(1L, 4L), steps());
    assertEquals(
        Optional.of("step 1"), Run.reader(storage, "job").best("acc", MAX, Cases::stateOf));
  }

  @Test
  void aDamagedCheckpointFillsNoSlotAndStaysForInspection() throws IOException {
    try (Run run = run(storage, last(2))) {
      save(run, 5);
      Blobs.flipBit(backend, save(run, 6) + "/files/" + STATE);
    }
    try (Run run = run(storage, last(2))) {
      assertEquals(Optional.of("step 5"), run.resume(Cases::stateOf));
      save(run, 7);
    }
    assertEquals(List.of(5L, 6L, 7L), steps());
    try (Run run = run(storage, last(2))) {
      save(run, 8);
    }
    assertEquals(List.of(6L, 7L, 8L), steps());
  }

  @Test
  void aRepairedCheckpointCountsAgain() throws IOException {
    String key;
    try (Run run = run(storage, keepAll())) {
      key = save(run, 1) + "/files/" + STATE;
    }
    Blobs.flipBit(backend, key);
    assertThrows(CorruptCheckpointException.class, this::resumed);
    Blobs.flipBit(backend, key);
    try (Run run = run(storage, last(1))) {
      assertEquals(Optional.of("step 1"), run.resume(Cases::stateOf));
      assertEquals(Set.of(save(run, 2)), inRoot());
    }
  }

  @Test
  void pinsAndUnknownNotesProtectUntilTheyAreGone() throws IOException {
    try (Run run = run(storage, last(1))) {
      String pinned = save(run, 1);
      storage.pin(pinned);
      storage.pin(pinned);
      Blobs.put(backend, save(run, 2) + "/notes/from-the-future", utf8("{}"));
      save(run, 3);
      assertEquals(List.of(1L, 2L, 3L), steps());
      assertTrue(storage.list().get(0).pinned());
      assertThrows(CheckpointPinnedException.class, () -> storage.delete(pinned));
      storage.unpin(pinned);
      save(run, 4);
      assertEquals(List.of(2L, 4L), steps());
    }
  }

  @Test
  void aCheckpointIsHeldWithinABoundUntilItsMetricArrives() throws IOException {
    try (Run run = run(storage, best(1, "acc", MAX).plus(RetentionPolicy.awaiting("acc", 2)))) {
      String first = save(run, 1);
      save(run, 2);
      storage.addMetric(first, "acc", 0.9);
      storage.addMetric(first, "acc", 0.9);
      assertMentions(
          assertThrows(IOException.class, () -> storage.addMetric(first, "acc", 0.1)), "0.9");
      save(run, 3);
      save(run, 4);
    }
    assertEquals(List.of(1L, 3L, 4L), steps());
    assertEquals(Map.of("acc", 0.9), storage.list().get(0).metrics());
  }

  @Test
  void aDeleteThatIsKilledAtAnyOperationCanBeRepeated() throws IOException {
    boolean crashed = true;
    for (int operation = 1; crashed; operation++) {
      try (StoreScope scope = storage.storePath("a")) {
        scope.write(STATE, utf8("a")).write("sub/other", utf8("b")).commit();
      }
      FaultyBackend view = view().serial().crashAt(operation);
      try {
        process(view).delete("a");
      } catch (IOException e) {
        assertTrue(view.hasCrashed(), e::toString);
      }
      crashed = view.hasCrashed();
      storage.verifyAll().forEach(finding -> assertTrue(finding.passed(), finding::toString));
      assertEquals(crashed, storage.delete("a"));
      assertFalse(storage.delete("a"));
      assertEquals(Set.of(), inRoot());
    }
  }

  @Test
  void aStoreTooFullForAMarkCanStillBeEmptied() throws IOException {
    store("a");
    store("pinned");
    storage.pin("pinned");
    StorageManager full = process(view().always(on(Kind.CREATE, ""), Fault.REFUSE));
    assertTrue(full.delete("a"));
    assertThrows(CheckpointPinnedException.class, () -> full.delete("pinned"));
    assertEquals(Set.of("pinned"), inRoot());
  }

  @Test
  void aDeleteOnAFailingDiskLeavesTheCheckpointWhole() throws IOException {
    store("a");
    FaultyBackend failing =
        view().always(on(Kind.CREATE, ""), Fault.REFUSE).always(on(Kind.SYNC, ""), Fault.FAIL);
    assertThrows(IOException.class, () -> process(failing).delete("a"));
    storage.checkpoint("a").verify();
  }

  @Test
  void savesGoOnPastAnUndeletableLeftover() throws IOException {
    FaultyBackend view = view();
    try (Run run = run(process(view), last(1))) {
      String stuck = save(run, 1);
      view.always(on(Kind.DELETE, stuck + "/files/" + STATE), Fault.FAIL);
      save(run, 2);
      assertEquals(Set.of(stuck, save(run, 3)), inRoot());
      assertEquals(List.of(3L), steps());
      view.heal();
      assertEquals(Set.of(save(run, 4)), inRoot());
    }
  }

  @Test
  void aPinHoldsAgainstADeleteThatTheStoreLetsWriteNothing() throws IOException {
    store("a");
    FaultyBackend full =
        view()
            .before(on(FaultyBackend.Kind.CREATE, ""), () -> storage.pin("a"))
            .always(on(FaultyBackend.Kind.CREATE, ""), FaultyBackend.Fault.REFUSE);
    assertThrows(CheckpointPinnedException.class, () -> process(full).delete("a"));
    assertEquals("a", stateOf(storage.checkpoint("a")));
  }

  @Test
  void aPinThatRacesADeleteFailsOrHolds() throws IOException {
    for (boolean pinInterrupts : List.of(true, false)) {
      AtomicBoolean interrupted = new AtomicBoolean(true);
      for (int operation = 1; interrupted.getAndSet(false); operation++) {
        store("a");
        AtomicBoolean pinned = new AtomicBoolean();
        int at = operation;
        StorageManager first =
            process(
                view()
                    .serial()
                    .before(
                        next -> next.number() == at,
                        () -> {
                          interrupted.set(true);
                          pinOrDelete(storage, pinInterrupts, pinned);
                        }));
        pinOrDelete(first, !pinInterrupts, pinned);
        if (pinned.get() || !listed().isEmpty()) {
          assertEquals("a", stateOf(storage.checkpoint("a")));
          storage.unpin("a");
          storage.delete("a");
        }
        assertEquals(Set.of(), inRoot());
      }
    }
  }

  private static void pinOrDelete(StorageManager storage, boolean pin, AtomicBoolean pinned)
      throws IOException {
    try {
      if (pin) {
        storage.pin("a");
        pinned.set(true);
      } else {
        storage.delete("a");
      }
    } catch (CheckpointNotFoundException | CheckpointPinnedException lostTheRace) {
      assertEquals(pin, lostTheRace instanceof CheckpointNotFoundException, lostTheRace::toString);
      String said = String.valueOf(lostTheRace.getMessage());
      String place = storage.location();
      List<String> openings =
          pin
              ? List.of("There is no checkpoint a in " + place, place + "/a cannot be pinned")
              : List.of(place + "/a is pinned");
      assertTrue(openings.stream().anyMatch(said::startsWith), said);
    }
  }

  @Test
  void aPlanChangesNothingUntilAppliedAndSparesWhatHasChangedSince() throws IOException {
    for (String id : List.of("a", "b", "c", "d", "e")) {
      store(id);
    }
    Plan plan = storage.plan(last(1).includingNamed());
    assertEquals(
        List.of(false, false, false, false, true),
        plan.items().stream().map(Plan.Item::stays).toList());
    storage.pin("a");
    storage.addMetric("b", "acc", 1);
    storage.delete("c");
    store("c");
    assertEquals(List.of("d"), plan.apply());
    assertEquals(List.of("a", "b", "e", "c"), listed());
  }

  @Test
  void cleanUpTakesIdleDebrisAndLeavesACopyInProgress() throws IOException {
    FaultyBackend dying = view().once(on(Kind.CREATE, "manifest.json"), Fault.CRASH);
    try (StoreScope scope = process(dying).storePath("debris")) {
      assertThrows(IOException.class, scope.write(STATE, utf8("x"))::commit);
    }
    store("whole");
    Blobs.put(backend, "copying/files/model", utf8("half"));
    Blobs.put(backend, "copying-with-mark/files/model", utf8("half"));
    Blobs.put(
        backend,
        "copying-with-mark/unfinished",
        utf8("{\"nonce\": \"n\", \"purpose\": \"write\", \"root\": \"s3://another/root\"}"));
    assertEquals(List.of(), storage.planCleanUp(Duration.ofHours(1)).apply());
    assertEquals(List.of("debris"), storage.planCleanUp(Duration.ZERO).apply());
    assertEquals(Set.of("whole", "copying", "copying-with-mark"), inRoot());
  }
}
