package dev.cairn.djl;

import static dev.cairn.RetentionPolicy.Mode.MAX;
import static dev.cairn.RetentionPolicy.Mode.MIN;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import ai.djl.Device;
import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.core.Linear;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.ArrayDataset;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.evaluator.Accuracy;
import ai.djl.training.listener.EvaluatorTrainingListener;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.testkit.StorageExtension;
import java.nio.ByteBuffer;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

@ExtendWith(StorageExtension.class)
class EarlyStoppingTest {
  private static final List<Float> SCORES = List.of(1f, 5f, 4f, 5.25f, Float.NaN, 5f, 3f, 9f, 8f);

  /** The weights after each epoch, and at the end of the last start. */
  private final Map<Integer, Map<String, ByteBuffer>> weights = new HashMap<>();

  private Map<String, ByteBuffer> ending;

  private FitResult fit(
      StorageManager storage, String name, int epochs, EarlyStopping rule, int dieAt)
      throws Exception {
    try (Job job = new Job(Job.Recipe.CNN);
        Run run = Run.builder(storage, name).retain(RetentionPolicy.last(1)).build();
        DjlCheckpointer checkpoints =
            (rule == null ? job.checkpoints(run) : job.checkpoints(run).stopEarly(rule))
                .everySteps(4)
                .build()) {
      job.dieAtBatch = dieAt;
      job.trainer
          .getEvaluators()
          .set(
              0,
              new Accuracy() {

                @Override
                public float getAccumulator(String key) {
                  return SCORES.get(checkpoints.position().epoch());
                }
              });
      new EvaluatorTrainingListener().onTrainingBegin(job.trainer);
      FitResult result =
          checkpoints.fit(
              epochs,
              job.data,
              job.data,
              (done, metrics) -> {
                weights.put(done, job.weights());
                return true;
              });
      ending = job.weights();
      return result;
    }
  }

  @Test
  void patienceIsCountedAcrossRestartsAndAStoppedJobStaysStopped(StorageManager storage)
      throws Exception {
    EarlyStopping rule = EarlyStopping.patience(3, "val_acc", MAX);
    for (int start = 0; start < 4; start++) {
      assertThatThrownBy(() -> fit(storage, "job", 9, rule, 17)).isInstanceOf(Job.Death.class);
    }
    for (int start = 0; start < 2; start++) {
      FitResult result = fit(storage, "job", 9, rule, -1);
      assertThat(result.stoppedEarly()).isTrue();
      assertThat(result.history().values())
          .map(metrics -> metrics.get("val_acc").floatValue())
          .isEqualTo(SCORES.subList(0, 7));
      assertThat(result.bestEpoch("val_acc", MAX)).hasValue(4);
      assertThat(result.bestMetrics("val_acc", MIN)).isEqualTo(result.history().get(1));
      assertThat(ending).isEqualTo(weights.get(7));
    }
    assertThat(fit(storage, "job", 9, EarlyStopping.patience(4, "val_acc", MAX), -1))
        .hasToString("finished at step 90 (epoch 9, batch 0)");
  }

  @Test
  void theBestWeightsOutliveRetentionAndEndUpInTheModelAndTheLastCheckpoint(StorageManager storage)
      throws Exception {
    EarlyStopping rule = EarlyStopping.patience(3, "val_acc", MAX).minDelta(0.5).endOnBest();
    assertThatThrownBy(() -> fit(storage, "job", 9, rule, 47)).isInstanceOf(Job.Death.class);
    for (int start = 0; start < 2; start++) {
      assertThat(fit(storage, "job", 9, rule, -1).position().epoch()).isEqualTo(5);
      assertThat(ending).isEqualTo(weights.get(4)).isNotEqualTo(weights.get(5));
    }
    try (Job served = new Job(Job.Recipe.CNN)) {
      Run.reader(storage, "job")
          .best("val_acc", MAX, found -> Weights.of(found).loadInto(served.model));
      assertThat(served.weights()).isEqualTo(ending);
    }
    assertThat(storage.list())
        .singleElement()
        .matches(saved -> saved.metrics().get("val_acc") == 5.25);
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void trainingOnAfterEndingOnTheBestStartsFromTheLastStep(
      boolean stillStops, StorageManager storage) throws Exception {
    EarlyStopping rule = EarlyStopping.patience(9, "val_acc", MAX).endOnBest();
    fit(storage, "job", 3, rule, -1);
    assertThat(ending).isEqualTo(weights.get(2));
    fit(storage, "job", 6, stillStops ? rule : null, -1);
    fit(storage, "unbroken", 6, stillStops ? rule : null, -1);
    assertThat(Job.result(storage, "job")).isEqualTo(Job.result(storage, "unbroken"));
  }

  @Test
  void aMetricThatIsNotMeasuredIsRefusedBeforeTheFirstBatch(StorageManager storage) {
    assertThatThrownBy(
            () -> fit(storage, "job", 3, EarlyStopping.patience(1, "val_accuracy", MAX), 0))
        .hasMessageContainingAll("val_accuracy", "[train_loss, val_acc, val_loss]");
  }

  @Test
  void aBestEpochFromBeforeTheRuleIsWarnedOf(StorageManager storage) throws Throwable {
    fit(storage, "job", 2, null, -1);
    assertThat(
            Job.logOf(
                () ->
                    fit(
                        storage,
                        "job",
                        3,
                        EarlyStopping.patience(5, "val_acc", MAX).endOnBest(),
                        -1)))
        .contains("Epoch 2 has the best val_acc", "those of epoch 3");
  }

  @Test
  @Tag("large")
  void aLongHistoryDropsItsOldestEpochsButNotTheBest(StorageManager storage) throws Exception {
    Optimizer sgd = Optimizer.sgd().setLearningRateTracker(Tracker.fixed(1e-4f)).build();
    try (Model model = Model.newInstance("long", Device.cpu());
        Run run = Job.run(storage, "job")) {
      model.setBlock(Linear.builder().setUnits(1).build());
      NDArray row = model.getNDManager().ones(new Shape(1, 1));
      Trainer trainer =
          model.newTrainer(new DefaultTrainingConfig(Loss.l2Loss()).optOptimizer(sgd));
      trainer.initialize(new Shape(1, 1));
      Dataset data =
          new ArrayDataset.Builder()
              .setData(row)
              .optLabels(row.mul(50))
              .setSampling(1, false)
              .build();
      try (DjlCheckpointer checkpoints =
          DjlCheckpointer.builder(run, trainer, sgd).everyEpochs(100_000).build()) {
        FitResult result = checkpoints.fit(10_005, data, null);
        assertThat(result.history().keySet()).hasSize(10_000).startsWith(1, 7, 8);
        assertThat(result.bestEpoch("train_loss", MAX)).hasValue(1);
      }
    }
  }
}
