package dev.cairn.protocol;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.cairn.Checkpoint;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.testkit.FaultyBackend;
import dev.cairn.testkit.StorageExtension;
import java.io.IOException;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.SplittableRandom;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

@ExtendWith(StorageExtension.class)
class RetentionHistoryTest {
  private static List<String> ids(List<StorageMetadata> checkpoints) {
    return checkpoints.stream().map(StorageMetadata::storageId).toList();
  }

  @ParameterizedTest(name = "seed {0}")
  @MethodSource("seeds")
  void theNewestTheBestAndThePinnedSurviveAnyHistoryAndASecondGcRemovesNothing(
      int seed, StorageManager storage) throws IOException {
    Random random = new Random(new SplittableRandom(seed).nextLong());
    RetentionPolicy.Mode mode =
        random.nextBoolean() ? RetentionPolicy.Mode.MIN : RetentionPolicy.Mode.MAX;
    RetentionPolicy best = RetentionPolicy.best(1, "m", mode);
    RetentionPolicy policy =
        best.plus(RetentionPolicy.last(random.nextInt(3)))
            .plus(RetentionPolicy.everySteps(5 + random.nextInt(30)))
            .plus(RetentionPolicy.awaiting("m", random.nextInt(2)));
    Map<String, String> newest = new HashMap<>();
    Map<String, String> bestIds = new HashMap<>();
    Map<String, Double> bestScores = new HashMap<>();
    Set<String> pinned = new HashSet<>();
    for (int start = 0; start < 6; start++) {
      String name = random.nextBoolean() ? "a" : "b";
      try (Run run =
          Run.builder(storage, name)
              .retain(random.nextInt(4) == 0 ? RetentionPolicy.keepAll() : policy)
              .build()) {
        for (int saves = random.nextInt(6); saves > 0; saves--) {
          double metric = random.nextInt(5) == 0 ? Double.NaN : random.nextInt(8);
          boolean measured = random.nextInt(5) > 0;
          String id =
              run.save(
                      random.nextInt(40),
                      draft ->
                          draft.write("a", new byte[1]).metric(measured ? "m" : "other", metric))
                  .metadata()
                  .orElseThrow()
                  .storageId();
          newest.put(name, id);
          double score = mode == RetentionPolicy.Mode.MAX ? metric : -metric;
          if (measured && score > bestScores.getOrDefault(name, Double.NEGATIVE_INFINITY)) {
            bestScores.put(name, score);
            bestIds.put(name, id);
          }
          if (random.nextInt(6) == 0) {
            storage.pin(id);
            pinned.add(id);
          }
        }
      }
      if (random.nextBoolean()) {
        RetentionPolicy gc = (random.nextBoolean() ? policy : best).perRun();
        storage.plan(gc).apply();
        assertThat(storage.plan(gc).apply()).isEmpty();
      }
      assertThat(ids(storage.list()))
          .containsAll(newest.values())
          .containsAll(bestIds.values())
          .containsAll(pinned);
    }
  }

  static IntStream seeds() {
    return IntStream.range(0, 200);
  }

  @Test
  void neitherASaveNorAResumeReadsEveryManifest(StorageManager storage, FaultyBackend faults)
      throws IOException {
    try (Run run = Run.builder(storage, "job").retain(RetentionPolicy.last(100)).build()) {
      for (int step = 0; step < 110; step++) {
        run.save(step, draft -> draft.write("a", new byte[1]));
      }
      int before = faults.history().size();
      run.save(110, draft -> draft.write("a", new byte[1]));
      assertThat(run.resume(Checkpoint::metadata)).isPresent();
      Map<Boolean, Long> counts =
          faults.history().stream()
              .skip(before)
              .collect(
                  Collectors.partitioningBy(
                      op -> op.key().contains("/history/"), Collectors.counting()));
      assertThat(counts.get(false)).isLessThan(30);
      assertThat(counts.get(true)).as("requests for the run's history").isEqualTo(1);
    }
  }

  @Test
  void aLongSeriesAgreesWithAFreshPlanAfterAHalfDoneDeleteAndALateMetric(
      StorageManager storage, FaultyBackend faults) throws IOException {
    RetentionPolicy policy =
        RetentionPolicy.last(20).plus(RetentionPolicy.best(1, "acc", RetentionPolicy.Mode.MAX));
    try (Run run = Run.builder(storage, "job").retain(policy).build()) {
      run.save(0, draft -> draft.write("a", new byte[1]).metric("acc", 0.5));
      for (int step = 1; step <= 20; step++) {
        boolean evaluated = step != 15;
        run.save(
            step, draft -> draft.write("a", new byte[1]).metric(evaluated ? "acc" : "loss", 0.1));
      }
      List<String> before = ids(storage.list());
      faults.once(
          op -> op.kind() == FaultyBackend.Kind.DELETE && op.key().endsWith("/files/a"),
          FaultyBackend.Fault.FAIL);
      assertThatThrownBy(() -> storage.delete(before.get(10))).isInstanceOf(IOException.class);
      storage.addMetric(before.get(15), "acc", 0.9);

      run.save(21, draft -> draft.write("a", new byte[1]).metric("acc", 0.1));
      assertThat(ids(storage.list())).hasSize(20).startsWith(before.get(1));
      run.save(22, draft -> draft.write("a", new byte[1]).metric("acc", 0.1));
      assertThat(faults.children("_writers/job/"))
          .containsExactlyInAnyOrder("1", "alive/", "history/");
    }
  }
}
