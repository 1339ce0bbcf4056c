package dev.cairn.testkit.internal;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.cairn.Checkpoint;
import dev.cairn.CheckpointNotFoundException;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.Finding;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StoreScope;
import dev.cairn.spi.Backend;
import dev.cairn.testkit.Blobs;
import dev.cairn.testkit.FaultyBackend;
import dev.cairn.testkit.FaultyBackend.Fault;
import dev.cairn.testkit.FaultyBackend.Kind;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.nio.channels.Channels;
import java.nio.file.Files;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.Callable;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Predicate;
import org.junit.jupiter.api.Test;

/** Damage is never silent, and nothing else is ever taken for damage or for absence. */
public abstract class DamageCases extends Cases {
  private enum Harm {
    FLIPPED,
    SHORT,
    LONG,
    ZEROED,
    EMPTY,
    MISSING
  }

  protected DamageCases(Callable<Backend> factory) {
    super(factory);
  }

  private void inflict(Harm harm, String key) throws IOException {
    byte[] content = Blobs.read(backend, key);
    switch (harm) {
      case FLIPPED -> Blobs.flipBit(backend, key);
      case SHORT -> Blobs.put(backend, key, Arrays.copyOf(content, content.length - 1));
      case LONG -> Blobs.put(backend, key, Arrays.copyOf(content, content.length + 1));
      case ZEROED -> Blobs.put(backend, key, new byte[content.length]);
      case EMPTY -> Blobs.put(backend, key, new byte[0]);
      case MISSING -> backend.delete(List.of(key));
    }
  }

  private String saveOne(long step) throws IOException {
    try (Run run = run(storage, RetentionPolicy.keepAll())) {
      return save(run, step);
    }
  }

  @Test
  void resumeFallsBackPastADamagedFileAndRestoringByIdNamesIt() throws IOException {
    saveOne(1);
    for (Harm harm : Harm.values()) {
      String id = saveOne(2);
      inflict(harm, id + "/files/" + STATE);
      assertMentions(
          assertThrows(CorruptCheckpointException.class, () -> storage.restorePath(id)), STATE, id);
      assertEquals(Optional.of("step 1"), resumed(), harm.name());
      assertTrue(storage.delete(id));
    }
  }

  @Test
  void resumeFallsBackPastADamagedManifest() throws IOException {
    String good = saveOne(1);
    for (Harm harm : Harm.values()) {
      String id = saveOne(2);
      inflict(harm, id + "/manifest.json");
      assertEquals(Optional.of("step 1"), resumed(), harm.name());
      assertEquals(List.of(good), listed());
      Finding finding = storage.verifyAll().get(1);
      assertTrue(
          !finding.passed()
              && finding.subject().equals(id)
              && finding.detail().contains("manifest.json"),
          finding::toString);
      assertTrue(storage.delete(id), harm.name());
    }
  }

  @Test
  void resumeFallsBackPastDamageInAFileThatTheLoaderNeverReads() throws IOException {
    try (Run run = run(storage, RetentionPolicy.keepAll())) {
      save(run, 1);
      String id =
          idOf(run.save(2, draft -> draft.write(STATE, utf8("step 2")).write("other", utf8("x"))));
      inflict(Harm.FLIPPED, id + "/files/other");
    }
    assertEquals(Optional.of("step 1"), resumed());
  }

  @Test
  void damageInAnotherCheckpointThatTheLoaderReadsIsNotBlamedOnTheRun() throws IOException {
    String id = saveOne(1);
    store("teacher");
    inflict(Harm.FLIPPED, "teacher/files/" + STATE);
    try (Run run = run(storage, RetentionPolicy.keepAll())) {
      assertMentions(
          assertThrows(
              CorruptCheckpointException.class,
              () -> run.resume(found -> stateOf(storage.checkpoint("teacher")))),
          "teacher");
    }
    assertEquals(List.of(), Blobs.keys(backend, id + "/notes/"));
  }

  @Test
  void ifEveryCheckpointIsDamagedResumeThrows() throws IOException {
    String first = saveOne(1);
    inflict(Harm.MISSING, first + "/manifest.json");
    assertThrows(CorruptCheckpointException.class, this::resumed);
    String second = saveOne(2);
    inflict(Harm.ZEROED, second + "/files/" + STATE);
    assertMentions(assertThrows(CorruptCheckpointException.class, this::resumed), first, second);
  }

  @Test
  void aStoreThatCannotBeReadIsNeitherEmptyNorDamaged() throws IOException {
    saveOne(1);
    String newest = saveOne(2);
    for (Predicate<FaultyBackend.Operation> broken :
        List.of(
            on(Kind.LIST, ""),
            on(Kind.READ, newest + "/manifest.json"),
            on(Kind.READ, newest + "/files/" + STATE))) {
      FaultyBackend view = view();
      try (Run run = run(process(view), RetentionPolicy.last(1))) {
        view.always(broken, Fault.FAIL);
        assertEquals(
            IOException.class,
            assertThrows(IOException.class, () -> run.resume(Cases::stateOf)).getClass());
      }
    }
    assertEquals(Optional.of("step 2"), resumed());
  }

  @Test
  void aStreamHandsOutNoByteOfADamagedBlock() throws IOException {
    byte[] content = noise(3 * BLOCK);
    try (StoreScope scope = storage.storePath("a")) {
      scope.write("large", content).write("small", utf8("small")).commit();
    }
    Blobs.flipBit(backend, "a/files/large");
    Blobs.flipBit(backend, "a/files/small");
    Checkpoint checkpoint = storage.checkpoint("a");
    ByteArrayOutputStream seen = new ByteArrayOutputStream();
    try (InputStream in = Channels.newInputStream(checkpoint.newChannel("large"))) {
      assertMentions(
          assertThrows(CorruptCheckpointException.class, () -> in.transferTo(seen)),
          "large",
          "block 1");
    }
    assertArrayEquals(Arrays.copyOf(content, BLOCK), seen.toByteArray());
    assertArrayEquals(
        Arrays.copyOfRange(content, 2 * BLOCK, 2 * BLOCK + 9),
        drain(checkpoint.newChannel("large", 2L * BLOCK, 9)));
    assertMentions(
        assertThrows(CorruptCheckpointException.class, checkpoint::verify), "large in", "small in");
    assertThrows(
        CorruptCheckpointException.class, () -> checkpoint.restoreTo(temporary.resolve("new/out")));
    assertFalse(Files.exists(temporary.resolve("new")), "a failed restore leaves nothing");
  }

  @Test
  void aDeleteBetweenTwoBlocksOfAStreamIsNotFound() throws IOException {
    try (StoreScope scope = storage.storePath("a")) {
      scope.write(STATE, noise(BLOCK + 1)).commit();
    }
    AtomicInteger ranges = new AtomicInteger();
    FaultyBackend view =
        view()
            .before(
                on(FaultyBackend.Kind.READ, STATE).and(read -> ranges.incrementAndGet() == 2),
                () -> storage.delete("a"));
    Checkpoint checkpoint = process(view).checkpoint("a");
    assertThrows(CheckpointNotFoundException.class, () -> drain(checkpoint.newChannel(STATE)));
  }

  @Test
  void aCheckpointThatIsDeletedInMidReadIsNotFound() throws IOException {
    store("a");
    Checkpoint checkpoint = storage.checkpoint("a");
    storage.delete("a");
    assertThrows(CheckpointNotFoundException.class, () -> stateOf(checkpoint));
    try (StoreScope scope = storage.storePath("a")) {
      scope.write(STATE, utf8("b")).commit();
    }
    assertThrows(CheckpointNotFoundException.class, checkpoint::verify);
  }

  @Test
  void anEvaluatorDoesNotFallBackToAPinnedCheckpointWhenTheNewestIsRotatedAway()
      throws IOException {
    try (Run run = run(storage, RetentionPolicy.last(1))) {
      storage.pin(save(run, 1));
      save(run, 2);
      StorageManager evaluator =
          process(view().before(on(Kind.READ, "manifest.json"), () -> save(run, 3)));
      assertEquals(Optional.of("step 3"), Run.reader(evaluator, "job").latest(Cases::stateOf));
    }
  }

  @Test
  void anEvaluatorThatMayNotWriteTakesTheNewerCheckpointIfItsOwnIsRotatedAway() throws IOException {
    try (Run run = run(storage, RetentionPolicy.last(1))) {
      for (String file : List.of("manifest.json", STATE)) {
        save(run, 1);
        StorageManager evaluator =
            process(
                view()
                    .always(on(Kind.CREATE, ""), Fault.REFUSE)
                    .before(on(Kind.READ, file), () -> save(run, 2)));
        assertEquals(Optional.of("step 2"), Run.reader(evaluator, "job").latest(Cases::stateOf));
      }
    }
  }
}
