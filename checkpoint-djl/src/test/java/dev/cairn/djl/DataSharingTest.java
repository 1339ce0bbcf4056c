package dev.cairn.djl;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import ai.djl.ndarray.types.Shape;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.Batch;
import ai.djl.training.loss.Loss;
import dev.cairn.Collective;
import dev.cairn.Ranks;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.testkit.StorageExtension;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.stream.LongStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;

@ExtendWith(StorageExtension.class)
class DataSharingTest {
  private record Seen(List<Long> examples, List<Float> draws) {}

  private static Seen walkOneEpoch(StorageManager storage, Ranks ranks) throws Exception {
    List<Long> examples = new ArrayList<>();
    List<Float> draws = new ArrayList<>();
    // The engine's generators are global, so ranks in one JVM take turns, and agree by themselves.
    Collective echo = value -> Collections.nCopies(ranks.worldSize(), value);
    try (Job job = new Job(Job.Recipe.ADAM);
        Run run =
            Run.builder(storage, "job")
                .ranks(ranks)
                .collective(
                    value ->
                        ranks.isChief() || value.length > 0
                            ? echo.allGather(value)
                            : fromChief(ranks, value))
                .build();
        DjlCheckpointer checkpoints = job.checkpoints(run).build()) {
      checkpoints.resume();
      for (Batch batch : checkpoints.batches(job.data)) {
        batch.getIndices().forEach(index -> examples.add((Long) index));
        draws.add(batch.getManager().randomUniform(0, 1, new Shape()).getFloat());
      }
    }
    return new Seen(examples, draws);
  }

  /** The chief's answer when a run has nothing to resume. */
  private static List<byte[]> fromChief(Ranks ranks, byte[] own) {
    List<byte[]> all = new ArrayList<>(Collections.nCopies(ranks.worldSize(), own));
    all.set(0, "ok ".getBytes(UTF_8));
    return all;
  }

  @Test
  void loadingAheadKeepsTheOrderAndCanStopInMidEpoch(StorageManager storage) throws Exception {
    ExecutorService loaders = Executors.newFixedThreadPool(2);
    try (Job job = new Job(Job.Recipe.ADAM);
        Trainer trainer =
            job.model.newTrainer(
                new DefaultTrainingConfig(Loss.l2Loss())
                    .optOptimizer(job.optimizer)
                    .optExecutorService(loaders));
        Run run = Job.run(storage, "ahead");
        DjlCheckpointer checkpoints =
            DjlCheckpointer.builder(run, trainer, job.optimizer).seed(42).prefetch(true).build()) {
      checkpoints.resume();
      List<Object> examples =
          new ArrayList<>(checkpoints.batches(job.data).iterator().next().getIndices());
      checkpoints.batches(job.data).forEach(batch -> examples.addAll(batch.getIndices()));
      assertThat(examples).isEqualTo(walkOneEpoch(storage, Ranks.single()).examples());
    } finally {
      loaders.shutdown();
    }
  }

  @Test
  void theChiefCanSaveAllOfAShardedJobByItself(StorageManager storage) throws Exception {
    try (Job job = new Job(Job.Recipe.ADAM);
        Run run =
            Run.builder(storage, "job")
                .ranks(Ranks.of(0, 2))
                .collective(value -> List.of(value, value))
                .build();
        DjlCheckpointer checkpoints = job.checkpoints(run).sharded(true).build()) {
      checkpoints.resume();
      assertThat(checkpoints.save().orElseThrow().checkpoint().resources())
          .containsKey("model.safetensors");
    }
  }

  @Test
  void eachRankHasItsOwnShareOfTheDataAndItsOwnRandomStream(StorageManager storage)
      throws Exception {
    List<Seen> seen = new ArrayList<>();
    for (int rank = 0; rank < 3; rank++) {
      seen.add(walkOneEpoch(storage, Ranks.of(rank, 3)));
    }
    assertThat(seen.stream().flatMap(rank -> rank.examples().stream()))
        .containsExactlyInAnyOrderElementsOf(LongStream.range(0, 77).boxed().toList());
    assertThat(seen.stream().flatMap(rank -> rank.draws().stream()))
        .hasSize(3 * Job.BATCHES)
        .doesNotHaveDuplicates();
  }
}
