package dev.cairn.testkit.internal;

import static dev.cairn.RetentionPolicy.Mode.MAX;
import static dev.cairn.RetentionPolicy.awaiting;
import static dev.cairn.RetentionPolicy.best;
import static dev.cairn.RetentionPolicy.last;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.cairn.CheckpointNotFoundException;
import dev.cairn.CheckpointPinnedException;
import dev.cairn.CommitUnknownException;
import dev.cairn.Plan;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StaleWriterException;
import dev.cairn.StoreScope;
import dev.cairn.spi.Backend;
import dev.cairn.testkit.Blobs;
import dev.cairn.testkit.FaultyBackend;
import dev.cairn.testkit.FaultyBackend.Fault;
import dev.cairn.testkit.FaultyBackend.Kind;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.Future;
import java.util.function.Predicate;
import org.junit.jupiter.api.Test;

/** Processes that act on one checkpoint at the same time, in the orders that are dangerous. */
public abstract class RaceCases extends Cases {
  protected RaceCases(Callable<Backend> factory) {
    super(factory);
  }

  private static Predicate<FaultyBackend.Operation> onAnnouncement(Kind kind) {
    return operation -> operation.kind() == kind && operation.key().contains("/notes/deleting-");
  }

  private static String saveWith(Run run, long step, String metric, double value)
      throws IOException {
    return idOf(
        run.save(step, draft -> draft.write(STATE, utf8("step " + step)).metric(metric, value)));
  }

  @Test
  void aRunSeesAMetricThatCameLateToACheckpointThatStays() throws IOException {
    RetentionPolicy policy = best(1, "bleu", MAX).plus(awaiting("bleu", 2));
    try (Run run = run(storage, policy)) {
      String first = save(run, 1);
      storage.addMetric(save(run, 2), "bleu", 30);
      save(run, 3);
      assertEquals(List.of(1L, 2L, 3L), steps());

      storage.addMetric(first, "bleu", 31);
      save(run, 4);
      assertEquals(List.of(1L, 3L, 4L), steps());
      assertEquals(List.of(), storage.plan(policy).apply());
    }
  }

  @Test
  void aHalfDeletedBestCheckpointGivesUpItsPlace() throws IOException {
    for (String diesAt : List.of("manifest.json", STATE)) {
      try (Run run = run(storage, best(1, "acc", MAX))) {
        String best = saveWith(run, 1, "acc", 0.9);
        String second = saveWith(run, 2, "acc", 0.8);
        FaultyBackend dying = view().once(on(Kind.DELETE, diesAt), Fault.CRASH);
        assertThrows(IOException.class, () -> process(dying).delete(best));
        saveWith(run, 3, "acc", 0.1);
        assertTrue(listed().contains(second), "after a kill at " + diesAt);
        assertTrue(run.isNewBest(Map.of("acc", 0.85)));
      }
      backend.delete(Blobs.keys(backend, ""));
    }
  }

  @Test
  void aSlowUnpinDoesNotLetAPinReturnForACheckpointThatIsThenDeleted() throws Exception {
    store("a");
    storage.pin("a");
    FaultyBackend unpinner = view().once(on(Kind.DELETE, "notes/pin"), Fault.STALL);
    FaultyBackend deleter = view().once(on(Kind.DELETE, "manifest.json"), Fault.STALL);
    Future<?> slowUnpin = inBackground(() -> process(unpinner).unpin("a"));
    unpinner.awaitStall();
    storage.unpin("a");
    Future<?> deletion = inBackground(() -> process(deleter).delete("a"));
    deleter.awaitStall();
    unpinner.release();
    slowUnpin.get();

    assertMentions(
        assertThrows(CheckpointNotFoundException.class, () -> storage.pin("a")),
        "deletion has begun");
    deleter.release();
    deletion.get();
    assertEquals(Set.of(), inRoot());
  }

  @Test
  void aCommitThatWinsAgainstASweepIsLikeAnyOther() throws IOException {
    try (StoreScope scope = storage.storePath("a")) {
      scope.write(STATE, utf8("a"));
      FaultyBackend sweeper = view().before(onAnnouncement(Kind.CREATE), scope::commit);
      assertEquals(List.of(), process(sweeper).planCleanUp(Duration.ZERO).apply());
    }
    assertEquals(List.of(), storage.planCleanUp(Duration.ZERO).items());
    storage.pin("a");
    assertTrue(storage.list().get(0).pinned());
    assertThrows(CheckpointPinnedException.class, () -> storage.delete("a"));
    storage.unpin("a");
    assertTrue(storage.delete("a"));
    assertEquals(Set.of(), inRoot());
  }

  @Test
  void nobodyIsAdvisedToDeleteACommitWhoseSweeperDied() throws IOException {
    try (StoreScope scope = storage.storePath("a")) {
      scope.write(STATE, utf8("a"));
      FaultyBackend sweeper =
          view()
              .before(onAnnouncement(Kind.CREATE), scope::commit)
              .once(onAnnouncement(Kind.DELETE), Fault.CRASH);
      assertThrows(IOException.class, process(sweeper).planCleanUp(Duration.ZERO)::apply);
    }
    Plan.Item item = storage.planCleanUp(Duration.ZERO).items().get(0);
    assertTrue(item.stays() && item.reason().startsWith("it is committed"), item::toString);
  }

  @Test
  void aCommitDoesNotReturnWhileASweeperThatTookItsMarkIsAtWork() throws Exception {
    FaultyBackend sweeper =
        view()
            .once(onAnnouncement(Kind.CREATE), Fault.REFUSE)
            .once(on(Kind.DELETE, "manifest.json"), Fault.STALL);
    List<Future<?>> sweep = new ArrayList<>();
    FaultyBackend writer =
        view()
            .before(
                on(Kind.CREATE, "manifest.json"),
                () -> {
                  sweep.add(inBackground(() -> process(sweeper).delete("a")));
                  sweeper.awaitStall();
                });
    try (StoreScope scope = process(writer).storePath("a")) {
      assertThrows(CommitUnknownException.class, scope.write(STATE, utf8("a"))::commit);
    }
    assertThrows(CheckpointNotFoundException.class, () -> storage.pin("a"));
    sweeper.release();
    sweep.get(0).get();
    assertEquals(Set.of(), inRoot());
  }

  @Test
  void aDeleterThatMayNotWriteAmongTheClaimsStillKeepsAPinOut() throws IOException {
    try (Run run = run(storage, last(2))) {
      String id = save(run, 1);
      FaultyBackend deleter =
          view()
              .always(
                  operation ->
                      operation.kind() == Kind.CREATE && operation.key().startsWith("_writers/"),
                  Fault.REFUSE)
              .before(
                  on(Kind.DELETE, "manifest.json"),
                  () -> assertThrows(CheckpointNotFoundException.class, () -> storage.pin(id)));
      assertTrue(process(deleter).delete(id));
    }
  }

  @Test
  void aLateFileUnderAMadeUpIdIsDebris() throws IOException {
    FaultyBackend paused = view();
    paused.before(
        on(Kind.WRITE, STATE),
        () -> {
          storage.planCleanUp(Duration.ZERO).apply();
          paused.once(on(Kind.LIST, "notes/"), Fault.CRASH);
        });
    StoreScope scope = process(paused).storePath().write(STATE, utf8("late"));
    assertThrows(IOException.class, scope::commit);
    assertEquals(List.of(scope.storageId()), storage.planCleanUp(Duration.ZERO).apply());
    assertEquals(Set.of(), inRoot());
  }

  @Test
  void aRunSeesAMetricThatComesBetweenItsCommitAndItsRetention() throws IOException {
    FaultyBackend view = view();
    try (Run run = run(process(view), awaiting("bleu", 2))) {
      save(run, 1);
      save(run, 2);
      view.before(
          on(Kind.DELETE, "unfinished"), () -> storage.addMetric(listed().get(2), "bleu", 30));
      save(run, 3);
    }
    assertEquals(List.of(1L, 2L, 3L), steps());
  }

  @Test
  void whatAPausedWriterAddsToASweptSaveIsDebris() throws IOException {
    for (String late : List.of(STATE, "manifest.json")) {
      FaultyBackend paused = view().serial();
      Kind kind = late.equals(STATE) ? Kind.WRITE : Kind.CREATE;
      paused.before(
          on(kind, late),
          () -> {
            assertEquals(1, storage.planCleanUp(Duration.ZERO).apply().size());
            paused.once(on(Kind.LIST, "notes/"), Fault.CRASH);
          });
      try (Run run = run(process(paused), last(1))) {
        assertThrows(IOException.class, () -> save(run, 1));
      }
      assertTrue(Blobs.keys(backend, "").stream().anyMatch(key -> key.endsWith(late)));

      assertEquals(List.of(), storage.verifyAll());
      assertEquals(Optional.empty(), Run.reader(storage, "job").latest(Cases::stateOf));
      assertEquals(1, storage.planCleanUp(Duration.ZERO).apply().size());
      assertEquals(Set.of(), inRoot());
    }
  }

  @Test
  void aWriterThatIsReplacedAfterItsCommitIsToldThatItCommitted() throws IOException {
    FaultyBackend view =
        view().before(on(Kind.DELETE, "unfinished"), () -> run(storage, last(1)).close());
    try (Run run = run(process(view), last(1))) {
      StaleWriterException stale = assertThrows(StaleWriterException.class, () -> save(run, 1));
      assertMentions(stale, listed().get(0) + " was committed");
    }
  }
}
