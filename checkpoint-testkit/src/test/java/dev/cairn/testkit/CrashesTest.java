package dev.cairn.testkit;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.cairn.Run;
import dev.cairn.StorageManager;
import java.io.IOException;
import java.time.Duration;
import java.util.UUID;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;

class CrashesTest {
  /** Sums up to three. It stores the step, and the sum unless it is forgetful. */
  private static Object sum(Run.Builder builder, boolean forgetful) throws IOException {
    try (Run run = builder.build()) {
      byte[] state = run.resume(found -> found.readAllBytes("state")).orElse(new byte[2]);
      while (state[0] < 3) {
        state[1] = (byte) (state[1] + ++state[0]);
        byte[] stored = {state[0], forgetful && state[0] < 3 ? 0 : state[1]};
        run.saveInBackground(state[0], draft -> draft.write("state", stored));
      }
      return state;
    }
  }

  @Test
  void aJobThatResumesWellPassesWithoutWaitingOutItsCrashes() throws Exception {
    assertThat(
            Crashes.atEveryOperation(
                storage ->
                    sum(Run.builder(storage, "job").tolerateOutages(Duration.ofHours(1)), false)))
        .isGreaterThan(10);
  }

  @Test
  void stateThatIsNotSavedIsFoundWithItsOperation() {
    assertThatThrownBy(
            () -> Crashes.atEveryOperation(storage -> sum(Run.builder(storage, "job"), true)))
        .isInstanceOf(AssertionError.class)
        .hasMessageMatching(
            "After a crash at operation \\d+, the .* ended with \\[3, 5] instead of \\[3, 6]");
  }

  @Test
  void aJobThatCouldProveNothingIsRefused() {
    assertThatThrownBy(() -> Crashes.atEveryOperation(storage -> 1))
        .hasMessageContaining("saved no checkpoint");
    assertThatThrownBy(
            () ->
                Crashes.atEveryOperation(
                    storage -> sum(Run.builder(storage, "job-" + UUID.randomUUID()), false)))
        .hasMessageContaining("does not resume");
    assertThatThrownBy(
            () ->
                Crashes.atEveryOperation(
                    storage -> sum(Run.builder(storage, "job"), false).hashCode()))
        .hasMessageContaining("even without a crash");
  }

  @Test
  @ExtendWith(StorageExtension.class)
  void aCrashedJobGoesOnAfterARestart(StorageManager storage, FaultyBackend faults)
      throws IOException {
    faults.always(operation -> operation.key().contains("step2"), FaultyBackend.Fault.CRASH);
    assertThatThrownBy(() -> sum(Run.builder(storage, "job"), false))
        .hasStackTraceContaining("Injected crash");

    faults.restart();
    assertThat(storage.list()).hasSize(1);
    assertThat(sum(Run.builder(storage, "job"), false)).isEqualTo(new byte[] {3, 6});
    assertThat(storage.list()).hasSize(3);
  }
}
