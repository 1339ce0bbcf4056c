package dev.cairn.djl;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.training.EasyTrain;
import ai.djl.training.dataset.ArrayDataset;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.RandomAccessDataset;
import ai.djl.training.dataset.Record;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import ai.djl.util.Progress;
import ai.djl.util.RandomUtils;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.djl.Job.Recipe;
import dev.cairn.testkit.StorageExtension;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** A restart with other data, or other settings, than its checkpoint was trained with. */
@ExtendWith(StorageExtension.class)
class SplitTest {
  private interface Script {
    void run(Job job, DjlCheckpointer checkpoints) throws Exception;
  }

  private static void start(StorageManager storage, String name, Script script) throws Exception {
    try (Job job = new Job(Recipe.ADAM);
        Run run = Job.run(storage, name);
        DjlCheckpointer checkpoints = job.checkpoints(run).everySteps(2).everyEpochs(1).build()) {
      script.run(job, checkpoints);
    }
  }

  /** Another seed stands for a process that has set none. */
  private static RandomAccessDataset[] split(RandomAccessDataset all, int seed) throws Exception {
    RandomUtils.RANDOM.setSeed(seed);
    return all.randomSplit(8, 2);
  }

  private static Script fit(int epochs, int seed) {
    return (job, checkpoints) -> {
      RandomAccessDataset[] parts = split(job.data, seed);
      checkpoints.fit(epochs, parts[0], parts[1]);
    };
  }

  private static void epoch(Job job, DjlCheckpointer checkpoints, RandomAccessDataset data)
      throws Exception {
    for (Batch batch : checkpoints.batches(data)) {
      try (batch) {
        EasyTrain.trainBatch(job.trainer, batch);
        job.trainer.step();
      }
      checkpoints.afterStep();
    }
    checkpoints.afterEpoch(Map.of());
  }

  private static void assertRefused(StorageManager storage, Script script) throws Exception {
    List<Long> before = Job.steps(storage);
    assertThatThrownBy(() -> start(storage, "job", script))
        .isInstanceOf(IncompatibleCheckpointException.class)
        .hasMessageContainingAll("/job-", "another split", "setRandomSeed", "allowNewSplit");
    assertThat(Job.steps(storage)).isEqualTo(before);
  }

  /** A finished job is refused too, because it would go on to test on what it has trained on. */
  @ParameterizedTest
  @ValueSource(ints = {1, 2})
  void anotherSplitIsRefusedAndTheSameOneGoesOn(int epochs, StorageManager storage)
      throws Exception {
    start(storage, "job", fit(1, 1));
    assertRefused(storage, fit(epochs, 2));
    start(storage, "job", fit(2, 1));
    start(storage, "unbroken", fit(2, 1));
    assertThat(Job.result(storage, "job")).isEqualTo(Job.result(storage, "unbroken"));
  }

  @Test
  void aScriptThatMeansItGetsANewSplitWhichThenHolds(StorageManager storage) throws Throwable {
    start(storage, "job", fit(1, 1));
    try (Job job = new Job(Recipe.ADAM);
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints = job.checkpoints(run).allowNewSplit(true).build()) {
      assertThat(Job.logOf(() -> fit(2, 2).run(job, checkpoints)))
          .containsOnlyOnce("Changed since: the split of the data");
    }
    assertRefused(storage, fit(3, 1));
    start(storage, "job", fit(3, 2));
  }

  /** Not an {@code ArrayDataset}, whose parts are of other classes. */
  private static final class Rows extends RandomAccessDataset {
    Rows() {
      super(new ArrayDataset.Builder().setSampling(8, true));
    }

    @Override
    public Record get(NDManager manager, long index) {
      return new Record(
          new NDList(manager.randomNormal(new Shape(4))), new NDList(manager.create(index % 3)));
    }

    @Override
    protected long availableSize() {
      return 40;
    }

    @Override
    public void prepare(Progress progress) {}
  }

  @Test
  void aLoopOfYourOwnIsRefusedAPartOfAnotherSplit(StorageManager storage) throws Exception {
    List<Script> scripts =
        List.of(1, 2).stream()
            .<Script>map(
                seed ->
                    (job, checkpoints) -> {
                      RandomAccessDataset part =
                          split(new Rows(), seed)[0].subDataset(List.of(0L, 5L, 6L, 9L));
                      checkpoints.resume();
                      epoch(job, checkpoints, part);
                    })
            .toList();
    start(storage, "job", scripts.get(0));
    assertRefused(storage, scripts.get(1));
    start(storage, "job", scripts.get(0));
  }

  private static Script ranges(int epochs, int from, int to, int heldFrom, int heldTo) {
    return (job, checkpoints) ->
        checkpoints.fit(
            epochs, job.data.subDataset(from, to), job.data.subDataset(heldFrom, heldTo));
  }

  @Test
  void aRangeMayGrowAndShrinkButNotHandItsExamplesToTheValidation(StorageManager storage)
      throws Exception {
    start(storage, "job", ranges(1, 0, 40, 40, 77));
    start(storage, "job", ranges(2, 0, 56, 56, 77));
    start(storage, "job", ranges(3, 0, 48, 56, 77));
    assertRefused(storage, ranges(4, 0, 40, 40, 77));
    assertRefused(storage, ranges(4, 29, 77, 0, 29));
  }

  @Test
  void aCheckpointThatRecordedNoSplitTakesAny(StorageManager storage) throws Exception {
    start(storage, "job", (job, checkpoints) -> checkpoints.fit(1, job.data, null));
    start(storage, "job", fit(2, 1));
    assertRefused(storage, fit(3, 2));
  }

  /** The epochs have eight batches, so these fall before, on and after the change of data. */
  @ParameterizedTest
  @ValueSource(ints = {5, 8, 11, 16})
  void aScriptWithTwoPhasesResumesInEither(int death, StorageManager storage) throws Exception {
    Script phases =
        (job, checkpoints) -> {
          fit(1, 1).run(job, checkpoints);
          fit(3, 2).run(job, checkpoints);
        };
    assertThatThrownBy(
            () ->
                start(
                    storage,
                    "job",
                    (job, checkpoints) -> {
                      job.dieAtBatch = death;
                      phases.run(job, checkpoints);
                    }))
        .isInstanceOf(Job.Death.class);
    start(storage, "job", phases);
    start(storage, "unbroken", phases);
    assertThat(Job.result(storage, "job")).isEqualTo(Job.result(storage, "unbroken"));
  }

  @Test
  void aLoopThatHasBeenSeenToDrawASplitForEachEpochGoesOn(StorageManager storage) throws Exception {
    for (int total : List.of(2, 3, 4)) {
      start(
          storage,
          "job",
          (job, checkpoints) -> {
            checkpoints.resume();
            while (checkpoints.position().epoch() < total) {
              epoch(job, checkpoints, split(job.data, checkpoints.position().epoch())[0]);
            }
          });
    }
    assertThat(Job.steps(storage)).endsWith(32L);
  }

  private static List<String> resumeLines(
      StorageManager storage, int epochs, int size, int batch, float rate, String label)
      throws Throwable {
    Optimizer adam = Optimizer.adam().optLearningRateTracker(Tracker.fixed(rate)).build();
    try (Job job = new Job(Recipe.ADAM, adam, 6);
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints = job.checkpoints(run).label("corpus", label).build()) {
      NDManager manager = job.model.getNDManager();
      NDArray rows = manager.randomNormal(new Shape(size, 4));
      ArrayDataset data =
          new ArrayDataset.Builder()
              .setData(rows)
              .optLabels(manager.zeros(new Shape(size), DataType.INT64))
              .setSampling(batch, true)
              .build();
      return Job.logOf(() -> checkpoints.fit(epochs, data, null))
          .lines()
          .filter(line -> line.contains("Resumed"))
          .toList();
    }
  }

  @Test
  void theResumesLogLineNamesWhatHasChangedAndNothingElse(StorageManager storage) throws Throwable {
    assertThat(resumeLines(storage, 1, 16, 4, 0.01f, "v1")).isEmpty();
    assertThat(resumeLines(storage, 2, 16, 4, 0.01f, "v1"))
        .singleElement()
        .asString()
        .contains("INFO")
        .doesNotContain("hanged");
    assertThat(resumeLines(storage, 3, 24, 8, 0.002f, "v2"))
        .singleElement()
        .asString()
        .contains(
            "WARN",
            "the data size from 16 to 24",
            "the batch size from 4 to 8",
            "the learning rate from 0.01 to 0.002",
            "the label corpus from v1 to v2");
  }
}
