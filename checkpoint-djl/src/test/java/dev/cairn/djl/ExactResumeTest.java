package dev.cairn.djl;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.entry;

import ai.djl.Device;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.training.EasyTrain;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.translate.TranslateException;
import dev.cairn.Preemption;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.djl.Job.Recipe;
import dev.cairn.support.Child;
import dev.cairn.testkit.StorageExtension;
import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;

@ExtendWith(StorageExtension.class)
class ExactResumeTest {

  @Test
  void jobsKilledInMidEpochEndWithTheSameBitsInANewJvm(@TempDir Path root) throws Exception {
    for (Recipe recipe : List.of(Recipe.CNN, Recipe.ADAMW, Recipe.SCRIPT)) {
      try (Child child =
          Child.start(Map.of(), Child.java(Job.class, List.of(), root, 17, recipe))) {
        child.expect(137);
      }
    }
    try (StorageManager storage = StorageManager.open(root.toString())) {
      for (String run : List.of("CNN", "ADAMW", "SCRIPT")) {
        assertThat(Run.reader(storage, run).list())
            .last()
            .matches(saved -> saved.step().orElseThrow() % Job.BATCHES != 0);
      }
      Child.run(Child.java(Job.class, List.of(), root, -1, "CNN", "ADAMW", "SCRIPT"));
      for (Recipe recipe : List.of(Recipe.CNN, Recipe.ADAMW, Recipe.SCRIPT)) {
        assertThat(Job.result(storage, recipe.name()))
            .as(recipe.name())
            .isEqualTo(Job.unbroken(storage, recipe));
      }
    }
  }

  @ParameterizedTest
  @EnumSource(Recipe.class)
  void aJobKilledAgainAndAgainEndsWithTheSameBits(Recipe recipe, StorageManager storage)
      throws Exception {
    for (int batches : List.of(4, 7, 3, 9, 4)) {
      try (Job job = new Job(recipe)) {
        job.dieAtBatch = batches;
        assertThatThrownBy(() -> job.fit(storage, "job", 3)).isInstanceOf(Job.Death.class);
      }
    }
    try (Job job = new Job(recipe)) {
      job.fit(storage, "job", 3);
    }
    assertThat(Job.result(storage, "job")).isEqualTo(Job.unbroken(storage, recipe));
  }

  @Test
  void theCopyingPathOfGpuTensorsGivesTheSameBits(StorageManager storage) throws Exception {
    Map<String, Object> expected = Job.unbroken(storage, Recipe.CNN);
    System.setProperty("dev.cairn.djl.forceCopy", "true");
    try {
      for (int epochs = 1; epochs <= 3; epochs++) {
        try (Job job = new Job(Recipe.CNN)) {
          job.fit(storage, "job", epochs);
        }
      }
    } finally {
      System.clearProperty("dev.cairn.djl.forceCopy");
    }
    assertThat(Job.result(storage, "job")).isEqualTo(expected);
  }

  @Test
  void killedAtBatchFourOfTenTheSampleOrderGoesOn(StorageManager storage) throws Exception {
    try (Job whole = new Job(Recipe.ADAM);
        Job first = new Job(Recipe.ADAM);
        Job second = new Job(Recipe.ADAM)) {
      whole.fit(storage, "whole", 2);
      first.dieAtBatch = 3;
      assertThatThrownBy(() -> first.fit(storage, "job", 2)).isInstanceOf(Job.Death.class);
      second.fit(storage, "job", 2);

      assertThat(Stream.concat(first.seen.stream(), second.seen.stream())).isEqualTo(whole.seen);
      assertThat(whole.seen.subList(0, 77))
          .doesNotHaveDuplicates()
          .isNotEqualTo(whole.seen.subList(77, 154));
      assertThat(second.weights()).isEqualTo(whole.weights());
    }
  }

  private static void handWritten(Job job, Dataset data, StorageManager storage, String name)
      throws Exception {
    try (Run run = Job.run(storage, name);
        DjlCheckpointer checkpoints = job.checkpoints(run).everySteps(2).build()) {
      checkpoints.resume();
      while (checkpoints.position().epoch() < 2) {
        for (Batch batch : checkpoints.batches(data)) {
          try (batch) {
            EasyTrain.trainBatch(job.trainer, batch);
            job.trainer.step();
          }
          assertThat(checkpoints.afterStep()).isTrue();
        }
        checkpoints.afterEpoch(Map.of("epoch", (double) checkpoints.position().epoch()));
      }
      assertThat(checkpoints.saveOnAllRanks().orElseThrow().bytes())
          .isEqualTo(checkpoints.latest().orElseThrow().totalBytes());
    }
  }

  /** Hides everything but the stream of batches. */
  private record Streamed(Dataset source) implements Dataset {
    @Override
    public Iterable<Batch> getData(NDManager manager) throws IOException, TranslateException {
      return source.getData(manager);
    }

    @Override
    public void prepare(ai.djl.util.Progress progress) {}
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void aHandWrittenLoopResumesExactlyOnAnyDataset(boolean streamed, StorageManager storage)
      throws Exception {
    for (int dieAt : List.of(5, 6, 3)) {
      try (Job job = new Job(Recipe.CNN)) {
        job.dieAtBatch = dieAt;
        assertThatThrownBy(
                () ->
                    handWritten(job, streamed ? new Streamed(job.data) : job.data, storage, "job"))
            .isInstanceOf(Job.Death.class);
      }
    }
    for (String name : List.of("job", "unbroken")) {
      try (Job job = new Job(Recipe.CNN)) {
        handWritten(job, streamed ? new Streamed(job.data) : job.data, storage, name);
      }
    }
    assertThat(Job.result(storage, "job"))
        .containsEntry("epoch", 1.0)
        .isEqualTo(Job.result(storage, "unbroken"));
  }

  @ParameterizedTest
  @ValueSource(ints = {4, Job.BATCHES})
  void preemptionSavesAtTheNextStepAndChangesNothing(int step, StorageManager storage)
      throws Exception {
    try (Job job = new Job(Recipe.CNN);
        Preemption preemption = Preemption.on(Set.of());
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints = job.checkpoints(run).stopOn(preemption).build()) {
      job.onBatch =
          () -> {
            if (checkpoints.position().step() == step - 1) {
              preemption.request("the test");
            }
          };
      assertThat(checkpoints.fit(3, job.data, job.data).preempted()).isTrue();
      assertThat(storage.list())
          .extracting(saved -> saved.step().orElseThrow())
          .containsExactly((long) step);
    }
    try (Job job = new Job(Recipe.CNN)) {
      job.fit(storage, "job", 3);
    }
    assertThat(Job.result(storage, "job")).isEqualTo(Job.unbroken(storage, Recipe.CNN));
  }

  @Test
  void aRollbackInTheSameProcessAlsoRollsTheScheduleAndTheListenersBack(StorageManager storage)
      throws Exception {
    try (Job job = new Job(Recipe.CNN);
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints = job.checkpoints(run).everySteps(3).build()) {
      checkpoints.fit(3, job.data, job.data);
      checkpoints.resumeFrom(storage.list().get(0).storageId());
      checkpoints.fit(3, job.data, job.data);
      assertThat(job.trainer.getTrainingResult().getEpoch()).isEqualTo(3);
    }
    assertThat(Job.result(storage, "job")).isEqualTo(Job.unbroken(storage, Recipe.CNN));
  }

  /** Steps by the sign of a running sum of gradients, ever more slowly. */
  private static final class Custom extends Optimizer implements StatefulOptimizer {
    private final Map<String, Map<Device, NDArray>> sums = new ConcurrentHashMap<>();
    private int calls;

    Custom() {
      super(Optimizer.sgd());
    }

    @Override
    public void update(String id, NDArray weight, NDArray gradient) {
      NDArray sum =
          withDefaultState(sums, id, weight.getDevice(), key -> weight.zerosLike()).addi(gradient);
      weight.subi(sum.sign().mul(0.1f / (updateCount(id) + calls++ / 6)));
      weight.getGradient().muli(0);
    }

    @Override
    public Map<String, Map<String, Map<Device, NDArray>>> slots() {
      return Map.of("sum", sums);
    }

    @Override
    public Map<String, String> saveValues() {
      return Map.of("calls", Integer.toString(calls));
    }

    @Override
    public void restoreValues(Map<String, String> values) {
      calls = Integer.parseInt(values.get("calls"));
    }
  }

  @Test
  void aCustomOptimizerPlugsIn(StorageManager storage) throws Exception {
    for (Map.Entry<String, Integer> start :
        List.of(entry("job", 1), entry("job", 2), entry("unbroken", 2))) {
      try (Job job = new Job(Recipe.ADAM, new Custom(), 6)) {
        job.fit(storage, start.getKey(), start.getValue());
      }
    }
    assertThat(Job.result(storage, "job")).isEqualTo(Job.result(storage, "unbroken"));
  }
}
