package dev.cairn.djl;

import static dev.cairn.RetentionPolicy.Mode.MAX;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.training.TrainingResult;
import ai.djl.training.evaluator.Evaluator;
import ai.djl.training.listener.EvaluatorTrainingListener;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.testkit.StorageExtension;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

@ExtendWith(StorageExtension.class)
class ListenersTest {
  @Test
  void progressAndRunningAveragesCarryOnInMidEpoch(StorageManager storage) throws Exception {
    try (Job whole = new Job(Job.Recipe.ADAM);
        Job first = new Job(Job.Recipe.ADAM);
        Job second = new Job(Job.Recipe.ADAM)) {
      whole.fit(storage, "whole", 1);
      first.dieAtBatch = 3;
      assertThatThrownBy(() -> first.fit(storage, "job", 1)).isInstanceOf(Job.Death.class);
      second.fit(storage, "job", 1);

      assertThat(second.progress).startsWith(32L).isEqualTo(whole.progress.subList(3, Job.BATCHES));
      assertThat(second.trainer.getTrainingResult().getEvaluations())
          .containsKeys("train_loss", "train_Accuracy")
          .isEqualTo(whole.trainer.getTrainingResult().getEvaluations());
    }
  }

  @Test
  void aFinishedJobThatIsStartedAgainGivesTheSameResult(StorageManager storage) throws Exception {
    List<Object> results = new ArrayList<>();
    for (int start = 0; start < 2; start++) {
      try (Job job = new Job(Job.Recipe.ADAM);
          Run run = Job.run(storage, "job");
          DjlCheckpointer checkpoints = job.checkpoints(run).build()) {
        FitResult result = checkpoints.fit(2, job.data, job.data);
        TrainingResult djl = job.trainer.getTrainingResult();
        assertThat(result.history()).containsOnlyKeys(1, 2).containsEntry(2, result.lastMetrics());
        assertThat(result.lastMetrics().get("val_acc").floatValue())
            .isEqualTo(djl.getValidateEvaluation("Accuracy"));
        results.add(List.of(result.history(), djl.getEpoch(), djl.getEvaluations()));
      }
    }
    assertThat(results.get(1)).isEqualTo(results.get(0));
    assertThat(storage.list()).hasSize(2);
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void aStepWithTheBestMetricsIsSavedWithThem(boolean inFit, StorageManager storage)
      throws Exception {
    Iterator<Double> scores = List.of(1.0, 3.0, 2.0).iterator();
    try (Job job = new Job(Job.Recipe.ADAM);
        Run run =
            Run.builder(storage, "job").retain(RetentionPolicy.best(3, "bleu", MAX)).build()) {
      DjlCheckpointer.Builder builder =
          job.checkpoints(run).everySteps(1000).mode(SaveMode.FOREGROUND);
      try (DjlCheckpointer checkpoints =
          (inFit ? builder.measureEvery(3, () -> Map.of("bleu", scores.next())) : builder)
              .build()) {
        if (inFit) {
          checkpoints.fit(1, job.data, null);
        } else {
          checkpoints.resume();
          for (int step = 1; step <= 10; step++) {
            assertThat(
                    step % 3 == 0
                        ? checkpoints.afterStep(Map.of("bleu", scores.next()))
                        : checkpoints.afterStep())
                .isTrue();
          }
          checkpoints.save();
        }
      }
    }
    assertThat(storage.list())
        .map(saved -> saved.step().orElseThrow() + " " + saved.metrics().get("bleu"))
        .containsExactly("3 1.0", "6 3.0", "10 null");
  }

  /** Always reads 1, from a count that is inherited and a sum of its own. */
  private static final class One extends Evaluator {
    private final Map<String, Object> sums = new HashMap<>();
    private final boolean hidden;

    One(boolean hidden) {
      super("one");
      this.hidden = hidden;
    }

    @Override
    public NDArray evaluate(NDList labels, NDList predictions) {
      return labels.head();
    }

    @Override
    public void addAccumulator(String key) {
      totalInstances.put(key, 0L);
      sums.put(key, hidden ? "0" : 0);
    }

    @Override
    public void updateAccumulator(String key, NDList labels, NDList predictions) {
      totalInstances.merge(key, 1L, Long::sum);
      double sum = Double.parseDouble(sums.get(key).toString()) + 1;
      sums.put(key, hidden ? Double.toString(sum) : sum);
    }

    @Override
    public void resetAccumulator(String key) {
      addAccumulator(key);
    }

    @Override
    public float getAccumulator(String key) {
      return Float.parseFloat(sums.get(key).toString()) / totalInstances.get(key);
    }
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void anEvaluatorOfTheUsersIsRestoredWholeOrNotAtAll(boolean hidden, StorageManager storage)
      throws Throwable {
    try (Job first = new Job(Job.Recipe.ADAM);
        Job second = new Job(Job.Recipe.ADAM)) {
      for (Job job : List.of(first, second)) {
        job.trainer.getEvaluators().add(new One(hidden));
        new EvaluatorTrainingListener().onTrainingBegin(job.trainer);
      }
      first.dieAtBatch = 7;
      assertThatThrownBy(() -> first.fit(storage, "job", 1)).isInstanceOf(Job.Death.class);
      assertThat(
              Job.logOf(() -> second.fit(storage, "job", 1))
                  .contains("evaluator one cannot be reached"))
          .isEqualTo(hidden);
      assertThat(second.trainer.getTrainingResult().getTrainEvaluation("one")).isEqualTo(1);
    }
  }
}
