package dev.cairn;

import static dev.cairn.RetentionPolicy.Mode.MAX;
import static dev.cairn.RetentionPolicy.Mode.MIN;
import static dev.cairn.RetentionPolicy.best;
import static dev.cairn.RetentionPolicy.last;
import static org.assertj.core.api.Assertions.assertThat;

import java.time.Duration;
import java.time.Instant;
import java.util.Set;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

class RetentionPolicyTest {
  private static final Instant NOW = Instant.parse("2026-06-01T00:00:00Z");

  private static StorageMetadata.Builder checkpoint(String id) {
    return StorageMetadata.builder(id);
  }

  private static Set<String> kept(RetentionPolicy policy, StorageMetadata.Builder... history) {
    return policy
        .keep(Stream.of(history).map(StorageMetadata.Builder::build).toList(), NOW)
        .keySet();
  }

  @Test
  void nanAndMissingMetricsNeverWin() {
    StorageMetadata.Builder[] history = {
      checkpoint("nan").metric("m", Double.NaN),
      checkpoint("high").metric("m", 0.5),
      checkpoint("missing"),
      checkpoint("low").metric("m", 0.4)
    };
    assertThat(kept(best(1, "m", MAX), history)).containsExactly("high");
    assertThat(kept(best(1, "m", MIN), history)).containsExactly("low");
    assertThat(kept(best(4, "m", MAX), history)).containsOnly("high", "low");
  }

  @Test
  void theEarlierWinsATie() {
    for (RetentionPolicy.Mode mode : RetentionPolicy.Mode.values()) {
      assertThat(
              kept(
                  best(1, "m", mode),
                  checkpoint("b").metric("m", 0.0),
                  checkpoint("a").metric("m", -0.0)))
          .containsExactly("b");
    }
  }

  @Test
  void everyStepsKeepsTheFirstAtOrAfterEachMultiple() {
    StorageMetadata.Builder[] history =
        IntStream.of(50, 100, 150, 230, 260, 420)
            .mapToObj(step -> checkpoint("s" + step).step(step))
            .toArray(StorageMetadata.Builder[]::new);
    assertThat(kept(RetentionPolicy.everySteps(100), history)).containsOnly("s100", "s230", "s420");
  }

  @Test
  void ageCountsFromTheCommit() {
    assertThat(
            kept(
                RetentionPolicy.youngerThan(Duration.ofHours(1)),
                checkpoint("old").createdAt(NOW.minusSeconds(3_600)),
                checkpoint("young").createdAt(NOW.minusSeconds(3_599)),
                checkpoint("ahead").createdAt(NOW.plusSeconds(9_000))))
        .containsOnly("young", "ahead");
  }

  @Test
  void aPolicyAppliesForEachLabelOrRun() {
    assertThat(
            kept(
                last(1).perLabel("k"),
                checkpoint("a1").label("k", "a"),
                checkpoint("b").label("k", "b"),
                checkpoint("none"),
                checkpoint("a2").label("k", "a")))
        .containsOnly("a2", "b", "none");
    String suffix = "-e000001-000001-step1-abcd";
    assertThat(
            kept(
                last(1).perRun(),
                checkpoint("x" + suffix),
                checkpoint("y" + suffix),
                checkpoint("old"),
                checkpoint("new")))
        .containsOnly("x" + suffix, "y" + suffix, "new");
  }

  @Test
  void determinedsTrialIsTheLabelOrElseTheRunAndItsLatestHasTheHighestStep() {
    assertThat(
            kept(
                RetentionPolicy.determined(0, 0, 1, "m", MIN),
                checkpoint("x-e000001-000001-step7-abcd").step(7),
                checkpoint("x-e000002-000002-step1-abcd").step(1),
                checkpoint("x-e000002-000003-step2-abcd").step(2).label("trial_id", "x")))
        .containsOnly("x-e000001-000001-step7-abcd", "x-e000002-000003-step2-abcd");
  }
}
