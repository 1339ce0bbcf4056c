package dev.cairn.testkit.internal;

import static dev.cairn.RetentionPolicy.everySteps;
import static dev.cairn.RetentionPolicy.last;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import dev.cairn.AliasMove;
import dev.cairn.CheckpointPinnedException;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.RunReader;
import dev.cairn.StorageManager;
import dev.cairn.spi.Backend;
import dev.cairn.testkit.FaultyBackend.Kind;
import java.io.IOException;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.Callable;
import org.junit.jupiter.api.Test;

/** What readers, aliases and slimming do beside a live run. */
public abstract class TeamCases extends Cases {
  protected TeamCases(Callable<Backend> factory) {
    super(factory);
  }

  @Test
  void retentionSparesWhatIsBeingReadUntilTheReaderIsDone() throws IOException {
    try (Run run = run(storage, last(1))) {
      save(run, 1);
      StorageManager evaluator = process(view().before(on(Kind.READ, STATE), () -> save(run, 2)));
      assertEquals(Optional.of("step 1"), Run.reader(evaluator, "job").latest(Cases::stateOf));
      assertEquals(List.of(1L, 2L), steps());
      save(run, 3);
      assertEquals(List.of(3L), steps());
    }
  }

  @Test
  void anAliasHoldsItsCheckpointUntilItMovesOn() throws IOException {
    try (Run run = run(storage, last(1))) {
      String first = save(run, 1);
      storage.alias("production", first);
      String second = save(run, 2);
      assertEquals("step 1", storage.read("@production", Cases::stateOf));
      assertMentions(
          assertThrows(CheckpointPinnedException.class, () -> storage.delete(first)),
          "alias production");

      storage.alias("production", second);
      save(run, 3);
      assertEquals(List.of(2L, 3L), steps());
      assertEquals(
          List.of(Optional.of(first), Optional.of(second)),
          storage.aliasHistory("production").stream().map(AliasMove::storageId).toList());
    }
  }

  @Test
  void aSlimCheckpointStaysInItsRunAndIsNeverResumed() throws IOException {
    try (Run run = run(storage, last(1).plus(everySteps(2).withoutOptimizer()))) {
      for (long step : List.of(2L, 3L)) {
        run.save(
            step,
            draft ->
                draft
                    .write(STATE, utf8("step " + step))
                    .write("optimizer.pt", noise(9))
                    .metric("loss", (double) step));
      }
    }
    RunReader reader = Run.reader(storage, "job");
    assertEquals(
        List.of(Set.of(STATE), Set.of(STATE, "optimizer.pt")),
        reader.list().stream().map(each -> each.resources().keySet()).toList());
    assertEquals(
        Optional.of("step 2"), reader.best("loss", RetentionPolicy.Mode.MIN, Cases::stateOf));
    storage.delete(reader.list().get(1));
    assertEquals(Optional.empty(), resumed());
  }
}
