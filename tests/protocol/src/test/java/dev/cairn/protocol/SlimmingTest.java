package dev.cairn.protocol;

import static dev.cairn.RetentionPolicy.Mode.MIN;
import static dev.cairn.RetentionPolicy.best;
import static dev.cairn.RetentionPolicy.everySteps;
import static dev.cairn.RetentionPolicy.last;
import static dev.cairn.protocol.Jobs.job;
import static dev.cairn.protocol.Jobs.open;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.cairn.Plan;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.RunFollower;
import dev.cairn.RunReader;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.testkit.Blobs;
import dev.cairn.testkit.FaultyBackend;
import dev.cairn.testkit.FaultyBackend.Kind;
import dev.cairn.testkit.InMemoryBackend;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.stream.LongStream;
import org.junit.jupiter.api.RepeatedTest;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Retention that keeps old checkpoints without their optimizer's state. */
class SlimmingTest {
  private static final RetentionPolicy POLICY =
      last(2).plus(best(2, "loss", MIN).plus(everySteps(5)).withoutOptimizer());

  private static final byte[] NO_TENSORS = {2, 0, 0, 0, 0, 0, 0, 0, '{', '}'};

  private final InMemoryBackend backend = new InMemoryBackend();
  private final StorageManager storage = open(backend);
  private final RunReader reader = Run.reader(storage, "job");

  private static Run.Writer state(long step) {
    return draft -> {
      Jobs.state(step).write(draft);
      draft.write("optimizer.safetensors", new byte[8]).metric("loss", (double) Math.abs(step - 3));
    };
  }

  private static void train(StorageManager storage, RetentionPolicy policy, int from, int to)
      throws IOException {
    try (Run run = job(storage).retain(policy).build()) {
      for (int step = from; step <= to; step++) {
        run.save(step, state(step));
      }
    }
  }

  private static List<String> forms(List<StorageMetadata> checkpoints) {
    return checkpoints.stream()
        .map(each -> each.step().orElseThrow() + (each.partial() ? " slim" : ""))
        .toList();
  }

  @Test
  void theNewestStayWholeAndTheRestSlimWithNoByteSent() throws IOException {
    FaultyBackend view = FaultyBackend.over(backend);
    train(open(view), POLICY, 1, 12);

    assertThat(forms(reader.list()))
        .containsExactly("2 slim", "3 slim", "5 slim", "10 slim", "11", "12");
    assertThat(view.history())
        .noneMatch(each -> each.kind() == Kind.READ && each.key().endsWith("/files/state"));
    assertThat(reader.best("loss", MIN, Jobs::stateOf)).contains("step 3");
    assertThat(reader.history())
        .extracting(each -> each.step().orElseThrow())
        .isEqualTo(LongStream.rangeClosed(1, 12).boxed().toList());
    assertThat(storage.plan(POLICY).items()).allMatch(Plan.Item::stays);
    assertThatThrownBy(() -> storage.rollback(reader.list().get(0).storageId()))
        .hasMessageContaining("no run can go on");
  }

  @Test
  void aKillAtAnyRequestLeavesTheWholeOneOrTheSlimOneAndTheNextStartFinishes() throws IOException {
    for (long request = 1; ; request++) {
      InMemoryBackend store = new InMemoryBackend();
      StorageManager healthy = open(store);
      train(healthy, POLICY, 3, 4);
      FaultyBackend dying = FaultyBackend.over(store).serial().crashAt(request);
      Jobs.untilItCrashes(dying, () -> train(open(dying), POLICY, 5, 5));

      assertThat(Run.reader(healthy, "job").best("loss", MIN, Jobs::stateOf)).contains("step 3");
      train(healthy, POLICY, 5, 7);
      assertThat(forms(healthy.list()))
          .as("after request %s", request)
          .containsExactly("3 slim", "4 slim", "5 slim", "6", "7");
      assertThat(store.children("")).hasSize(6);
      if (!dying.hasCrashed()) {
        return;
      }
    }
  }

  @Test
  void aSlimOneGoesWhenItIsNoLongerAmongTheBestAndKeepsItsLateMetricInTheHistory()
      throws IOException {
    RetentionPolicy policy = last(1).plus(best(1, "loss", MIN).withoutOptimizer());
    train(storage, policy, 2, 2);
    String whole = reader.list().get(0).storageId();
    train(storage, policy, 9, 9);
    storage.addMetric(whole, "bleu", 31);
    assertThat(reader.list().get(0).metrics()).containsEntry("bleu", 31.0);

    train(storage, policy, 3, 3);
    train(storage, policy, 10, 10);
    assertThat(forms(reader.list())).containsExactly("3 slim", "10");
    assertThat(reader.history().get(0).storageId()).isEqualTo(whole);
    assertThat(reader.history().get(0).metrics()).containsEntry("bleu", 31.0);
  }

  @Test
  void aPolicyThatStopsSlimmingKeepsTheSlimBestAndAsManyWholeOnesAsItSays() throws IOException {
    train(storage, POLICY, 1, 7);
    storage.plan(last(2).plus(best(1, "loss", MIN))).apply();
    assertThat(forms(reader.list())).containsExactly("3 slim", "6", "7");
  }

  @Test
  void aPinAnAliasAndTheHighestStepKeepACheckpointWhole() throws IOException {
    train(storage, RetentionPolicy.keepAll(), 1, 4);
    storage.pin(reader.list().get(0).storageId());
    storage.alias("production", reader.list().get(1).storageId());
    train(storage, RetentionPolicy.keepAll().withoutOptimizer(), 0, 0);
    assertThat(forms(reader.list())).containsExactly("1", "2", "3 slim", "4", "0");
  }

  @ParameterizedTest
  @CsvSource({
    "optimizer.pt, true",
    "optimizer.bin, true",
    "sub/optim.pth, true",
    "optimizer_0/moments, true",
    "optimizer_rank3.pt, true",
    "critic.optimizer.safetensors, true",
    "shard-00002-optimizer-00001-of-00001.safetensors, true",
    "adam.safetensors, true",
    "model_with_optimizer.pt, false",
    "opt.safetensors, false",
    "optimized.onnx, false",
    "optimizer.py, false",
    "optimizer.model.safetensors, false",
    "global_step3/zero_pp_rank_0_optim_states.pt, false"
  })
  void onlyFilesThatAreNamedAsAnOptimizersGo(String name, boolean goes) throws IOException {
    String log =
        Jobs.logOf(
            () -> {
              try (Run run =
                  job(storage).retain(RetentionPolicy.keepAll().withoutOptimizer()).build()) {
                for (int step = 1; step <= 2; step++) {
                  run.save(
                      step,
                      draft ->
                          draft
                              .write("state", new byte[1])
                              .write(name, NO_TENSORS)
                              .label("optimizer_state", "adam/sgd"));
                }
              }
            });
    assertThat(reader.list().get(0).resources().containsKey(name)).isEqualTo(!goes);
    assertThat(log.contains("so they stay whole")).isEqualTo(!goes);
  }

  @Test
  void aDamagedCheckpointIsKeptForInspectionAndNotSlimmed() throws IOException {
    train(storage, POLICY, 3, 4);
    Blobs.flipBit(backend, reader.list().get(0).storageId() + "/files/state");
    train(storage, POLICY, 5, 6);
    assertThat(forms(reader.list())).containsExactly("3", "4 slim", "5", "6");
    assertThat(reader.list().get(0).damaged()).isTrue();
  }

  /** Which of two copies sorts first is a matter of chance. */
  @RepeatedTest(8)
  void aWholeOneDoesNotGoForADamagedCopyThatAKillHasLeft() throws IOException {
    train(storage, POLICY, 3, 4);
    String whole = reader.list().get(0).storageId();
    FaultyBackend dying =
        FaultyBackend.over(backend)
            .serial()
            .once(
                each -> each.key().startsWith(whole + "/notes/deleting"),
                FaultyBackend.Fault.CRASH);
    Jobs.untilItCrashes(dying, () -> train(open(dying), POLICY, 5, 5));
    Blobs.flipBit(backend, reader.list().get(1).storageId() + "/files/state");

    train(storage, POLICY, 6, 7);
    assertThat(reader.best("loss", MIN, Jobs::stateOf)).contains("step 3");
    assertThat(reader.list().stream().filter(each -> !each.damaged()).findFirst())
        .get()
        .matches(StorageMetadata::partial);
    storage.pin(whole);
    assertThat(reader.list()).anyMatch(each -> each.pinned() && !each.damaged());
    try (RunFollower all = reader.follow();
        RunFollower best = reader.followBest("loss", MIN)) {
      for (RunFollower follower : List.of(all, best)) {
        assertThat(Jobs.stateOf(follower.poll(Duration.ZERO).orElseThrow())).isEqualTo("step 3");
      }
    }
  }

  @Test
  void aMirrorGetsWhatWasSlimmedBeforeItCameAndSlimsForItself() throws IOException {
    train(storage, POLICY, 1, 6);
    try (StorageManager mirror = open(new InMemoryBackend())) {
      try (Run run = job(storage).retain(POLICY).mirror(mirror, POLICY).build()) {
        run.resume(Jobs::stateOf);
        for (int step = 7; step <= 9; step++) {
          run.save(step, state(step));
          run.awaitMirror();
        }
      }
      assertThat(forms(mirror.list()))
          .isEqualTo(forms(storage.list()))
          .containsExactly("2 slim", "3 slim", "5 slim", "8", "9");
    }
  }

  @Test
  void aCopyThatWasSlimmedOnRequestStaysTheBestAndNoPolicyDeletesIt() throws IOException {
    train(storage, last(1), 3, 3);
    String best = reader.list().get(0).storageId();
    storage.slim(best, best + "-slim", name -> name.startsWith("optimizer"));
    train(storage, last(1), 4, 5);
    storage.plan(last(1)).apply();
    assertThat(forms(reader.list())).containsExactly("3 slim", "5");
    assertThat(reader.best("loss", MIN, Jobs::stateOf)).contains("step 3");
    assertThat(reader.history()).hasSize(3);
  }
}
