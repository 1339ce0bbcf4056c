package dev.cairn.testkit.internal;

import static dev.cairn.RetentionPolicy.keepAll;
import static dev.cairn.RetentionPolicy.last;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.cairn.Ranks;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.RunReader;
import dev.cairn.SaveResult;
import dev.cairn.StaleWriterException;
import dev.cairn.StorageManager;
import dev.cairn.StorageOptions;
import dev.cairn.spi.Backend;
import dev.cairn.testkit.Blobs;
import dev.cairn.testkit.FaultyBackend;
import dev.cairn.testkit.FaultyBackend.Fault;
import dev.cairn.testkit.FaultyBackend.Kind;
import java.io.IOException;
import java.time.Clock;
import java.time.Instant;
import java.time.ZoneOffset;
import java.util.HashSet;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.stream.Collectors;
import org.junit.jupiter.api.Test;

/** A run's order, its restarts, and its writers. */
public abstract class RunCases extends Cases {
  protected RunCases(Callable<Backend> factory) {
    super(factory);
  }

  @Test
  void aNewRunHasNothingToResume() throws IOException {
    assertEquals(Optional.empty(), resumed());
  }

  @Test
  void aRunFailsWhenItOpensIfTheStoreRefusesWrites() {
    StorageManager readOnly = process(view().always(on(Kind.CREATE, ""), Fault.REFUSE));
    assertMentions(
        assertThrows(IOException.class, () -> run(readOnly, keepAll())), "job", backend.location());
  }

  @Test
  void commitOrderHoldsWhateverTheClocksAndTheDigitsSay() throws IOException {
    Instant now = Instant.parse("2030-01-01T00:00:00Z");
    for (long step : List.of(9L, 10L, 10_000L)) {
      Clock backwards = Clock.fixed(now.minusSeconds(step), ZoneOffset.UTC);
      try (StorageManager skewed =
              StorageManager.of(view(), StorageOptions.defaults().withClock(backwards));
          Run run = run(skewed, last(2))) {
        save(run, step);
      }
    }
    assertEquals(List.of(10L, 10_000L), steps());
    assertEquals(Optional.of("step 10000"), resumed());
  }

  @Test
  void aRolledBackRunsSaveIsTheLatest() throws IOException {
    String early;
    try (Run run = run(storage, keepAll())) {
      early = save(run, 50);
      save(run, 700);
    }
    try (Run run = run(storage, last(1))) {
      assertEquals("step 50", run.resumeFrom(early, Cases::stateOf));
      save(run, 100);
    }
    assertEquals(List.of(700L, 100L), steps());
    assertEquals(Optional.of(early), storage.list().get(1).continues());
    assertEquals(Optional.of("step 100"), resumed());
  }

  @Test
  void restartsChangeNoSurvivorAndReuseNoId() throws IOException {
    Set<String> ids = new HashSet<>();
    for (long step = 1; step <= 5; step++) {
      try (Run run = run(storage, last(2).plus(RetentionPolicy.everySteps(2)))) {
        run.resume(Cases::stateOf);
        assertTrue(ids.add(save(run, step)));
      }
    }
    assertEquals(List.of(2L, 4L, 5L), steps());
  }

  @Test
  void aRunThatWarmStartsFromAnotherLeavesItUntouched() throws IOException {
    String source;
    try (Run a = run(storage, keepAll())) {
      source = save(a, 1);
      save(a, 9);
    }
    try (Run b = Run.builder(storage, "job-e2").ranks(Ranks.single()).retain(last(1)).build()) {
      assertEquals(Optional.empty(), b.resume(Cases::stateOf));
      b.resumeFrom(source, Cases::stateOf);
      save(b, 2);
      save(b, 3);
    }
    assertEquals(List.of(1L, 9L, 3L), steps());
    assertEquals(Optional.of("step 9"), resumed());
  }

  @Test
  void anOldWriterStopsAndRemovesNothingOfItsReplacements() throws IOException {
    try (Run old = run(storage, last(1))) {
      save(old, 1);
      try (Run replacement = run(storage, last(2))) {
        assertEquals(Optional.of("step 1"), replacement.resume(Cases::stateOf));
        save(replacement, 2);
        assertThrows(StaleWriterException.class, () -> save(old, 99));
        assertEquals(List.of(1L, 2L), steps());
        assertEquals(Set.copyOf(listed()), inRoot());
      }
    }
  }

  @Test
  void aReplacementWinsAtWhateverOperationOfTheOldWritersSaveItStarts() throws IOException {
    AtomicBoolean replaced = new AtomicBoolean(true);
    for (int operation = 1; replaced.getAndSet(false); operation++) {
      FaultyBackend view = view().serial();
      try (Run old = run(process(view), last(1))) {
        save(old, 1);
        long at = view.history().size() + (long) operation;
        view.before(
            next -> next.number() == at,
            () -> {
              replaced.set(true);
              try (Run replacement = run(storage, last(1))) {
                assertTrue(replacement.resume(Cases::stateOf).isPresent());
                save(replacement, 3);
              }
            });
        save(old, 2);
      } catch (StaleWriterException e) {
        assertTrue(replaced.get());
      }
      assertEquals(Optional.of(replaced.get() ? "step 3" : "step 2"), resumed());
      storage.verifyAll().forEach(finding -> assertTrue(finding.passed(), finding::toString));
    }
  }

  @Test
  void ofRunsThatStartTogetherOneCanSave() throws Exception {
    int saved = 0;
    for (Run run : together(4, index -> run(storage, keepAll()))) {
      try (run) {
        save(run, 1);
        saved++;
      } catch (StaleWriterException e) {
        assertMentions(e, "job", "must stop");
      }
    }
    assertEquals(1, saved);
  }

  @Test
  void newSavesSortAfterCheckpointsThatCameWithoutTheirClaims() throws IOException {
    for (long step = 1; step <= 3; step++) {
      try (Run run = run(storage, keepAll())) {
        save(run, step);
      }
    }
    backend.delete(Blobs.keys(backend, "_writers/"));
    try (Run run = run(storage, last(2))) {
      save(run, 0);
    }
    assertEquals(List.of(3L, 0L), steps());
    assertEquals(Optional.of("step 0"), resumed());
  }

  @Test
  void aReaderWritesOnlyItsLeaseAndDoesNotDisturbTheWriter() throws IOException {
    FaultyBackend view = view();
    RunReader reader = Run.reader(process(view), "job");
    assertEquals(Optional.empty(), reader.latest(Cases::stateOf));
    try (Run run = run(storage, keepAll())) {
      save(run, 1);
      Blobs.flipBit(backend, save(run, 2) + "/files/" + STATE);
      assertEquals(Optional.of("step 1"), reader.latest(Cases::stateOf));
      save(run, 3);
      assertEquals(storage.list(), reader.list());
    }
    assertEquals(
        Set.of(Kind.READ, Kind.LIST),
        view.history().stream()
            .filter(operation -> !operation.key().startsWith("_leases/"))
            .map(FaultyBackend.Operation::kind)
            .collect(Collectors.toSet()));
    assertEquals(List.of(), Blobs.keys(backend, "_leases/"));
  }

  @Test
  void closeWaitsForABackgroundSave() throws IOException {
    FaultyBackend view = view().once(on(Kind.FINISH, STATE), Fault.STALL);
    try (Run run = run(process(view), keepAll())) {
      CompletableFuture<SaveResult> result =
          run.saveInBackground(1, draft -> draft.write(STATE, utf8("step 1")))
              .toCompletableFuture();
      view.awaitStall();
      assertFalse(result.isDone());
      assertEquals(List.of(), listed());
      CompletableFuture.delayedExecutor(200, TimeUnit.MILLISECONDS).execute(view::release);
    }
    assertEquals(List.of(1L), steps());
  }

  @Test
  void aBackgroundSaveThatUsesItsOwnRunFailsRatherThanHangs() throws IOException {
    try (Run run = run(storage, keepAll())) {
      run.saveInBackground(1, draft -> run.awaitSave());
      assertMentions(assertThrows(IllegalStateException.class, run::awaitSave), "wait for itself");
    }
  }

  @Test
  void aBackgroundFailureIsThrownByTheNextSaveOrByClose() throws IOException {
    Run run = run(process(view().always(on(Kind.FINISH, "doomed"), Fault.FAIL)), keepAll());
    Run.Writer doomed = draft -> draft.write("doomed", utf8("x"));
    run.saveInBackground(1, doomed);
    assertMentions(assertThrows(IOException.class, () -> save(run, 2)), "doomed");
    save(run, 3);
    run.saveInBackground(4, doomed);
    assertMentions(assertThrows(IOException.class, run::close), "doomed");
    assertEquals(List.of(3L), steps());
  }
}
