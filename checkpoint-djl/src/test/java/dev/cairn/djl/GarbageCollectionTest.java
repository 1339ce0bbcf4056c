package dev.cairn.djl;

import static org.assertj.core.api.Assertions.assertThat;

import ai.djl.Device;
import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.NDScope;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Parameter;
import ai.djl.nn.SequentialBlock;
import ai.djl.nn.core.Linear;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.EasyTrain;
import ai.djl.training.GradientCollector;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.ArrayDataset;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.initializer.Initializer;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.testkit.StorageExtension;
import java.lang.ref.WeakReference;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.Arrays;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.locks.LockSupport;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** The model is w * 0.5 * 4, and collects garbage between its forward and its backward pass. */
@ExtendWith(StorageExtension.class)
class GarbageCollectionTest {
  private final Model model = Model.newInstance("scaled", Device.cpu());
  private final NDManager manager = model.getNDManager();
  private final Optimizer sgd =
      Optimizer.sgd().setLearningRateTracker(Tracker.fixed(0.125f)).build();
  private final Dataset data =
      new ArrayDataset.Builder()
          .setData(manager.ones(new Shape(2, 1)))
          .optLabels(manager.zeros(new Shape(2, 1)))
          .setSampling(1, false)
          .build();
  private Trainer trainer;
  private Run run;
  private DjlCheckpointer checkpoints;

  enum Loop {
    FIT,
    WARM_UP,
    BATCHES,
    BATCHES_IN_A_SCOPE,
    OWN_BATCHES
  }

  @BeforeEach
  void open(StorageManager storage) throws Exception {
    model.setBlock(
        new SequentialBlock()
            .add(Linear.builder().setUnits(1).optBias(false).build())
            .addSingleton(GarbageCollectionTest::scale));
    trainer =
        model.newTrainer(
            new DefaultTrainingConfig(Loss.l2Loss())
                .optOptimizer(sgd)
                .optInitializer(Initializer.ONES, Parameter.Type.WEIGHT));
    trainer.initialize(new Shape(1, 1));
    run = Job.run(storage, "job");
    checkpoints = DjlCheckpointer.builder(run, trainer, sgd).build();
  }

  @AfterEach
  void close() throws Exception {
    checkpoints.close();
    run.close();
    trainer.close();
    model.close();
  }

  private static NDArray scale(NDArray input) {
    NDArray scaled;
    try (NDArray mask = input.getManager().create(new float[] {4})) {
      scaled = input.mul(0.5f).mul(mask);
    }
    System.gc();
    // Another thread frees the buffers that were collected.
    LockSupport.parkNanos(Duration.ofMillis(20).toNanos());
    return scaled;
  }

  @ParameterizedTest
  @EnumSource
  void aCollectionInAStepLeavesItsGradientsRight(Loop loop) throws Exception {
    switch (loop) {
      case FIT -> checkpoints.fit(1, data, null);
      case WARM_UP -> checkpoints.warmUp(() -> EasyTrain.fit(trainer, 1, data, null));
      case BATCHES, BATCHES_IN_A_SCOPE, OWN_BATCHES -> {
        checkpoints.resume();
        for (Batch batch :
            loop == Loop.OWN_BATCHES ? trainer.iterateDataset(data) : checkpoints.batches(data)) {
          try (batch;
              NDScope unused = loop == Loop.BATCHES_IN_A_SCOPE ? new NDScope() : null) {
            EasyTrain.trainBatch(trainer, batch);
            trainer.step();
          }
          checkpoints.afterStep();
        }
      }
    }
    // The gradient is 4w, so each of the two steps halves w.
    assertThat(weight()).isEqualTo(0.25f);
  }

  /** As a GAN's generator is, whose critic takes its step in between. */
  @Test
  void aGraphMayOutliveItsCollectorAndAnotherCheckpointer(StorageManager storage) throws Exception {
    checkpoints.resume();
    NDList predictions;
    try (GradientCollector unused = trainer.newGradientCollector()) {
      predictions = trainer.forward(new NDList(manager.ones(new Shape(1, 1))));
    }
    try (Job other = new Job(Job.Recipe.CNN);
        Run otherRun = Job.run(storage, "other");
        DjlCheckpointer another = other.checkpoints(otherRun).build()) {
      another.resume();
    }
    try (GradientCollector collector = trainer.newGradientCollector()) {
      collector.backward(scale(predictions.head()));
    }
    trainer.step();
    assertThat(weight()).isEqualTo(0.5f);
  }

  private float weight() {
    return model.getBlock().getParameters().valueAt(0).getArray().getFloat(0, 0);
  }

  @Test
  void memoryIsHeldUntilTheStepEndsAndWithinALimit() throws Exception {
    checkpoints.resume();
    WeakReference<ByteBuffer> number = closedArray(1);
    WeakReference<ByteBuffer> first = closedArray(20 << 20);
    assertThat(isCollected(first)).isFalse();
    WeakReference<ByteBuffer> second = closedArray(20 << 20);
    assertThat(isCollected(closedArray(40 << 20))).isTrue();
    assertThat(isCollected(first)).isTrue();
    assertThat(isCollected(second)).isFalse();
    assertThat(isCollected(number)).isFalse();
    checkpoints.afterStep();
    assertThat(isCollected(second)).isTrue();
    assertThat(isCollected(number)).isTrue();
  }

  @Test
  void aPoolsThreadHoldsNothingOnceItsJobIsClosed() throws Exception {
    ExecutorService pool = Executors.newSingleThreadExecutor();
    try {
      pool.submit(() -> checkpoints.fit(1, data, null)).get();
      assertThat(weight()).isEqualTo(0.25f);
      checkpoints.close();
      assertThat(isCollected(pool.submit(() -> closedArray(1)).get())).isTrue();
    } finally {
      pool.shutdown();
    }
  }

  private WeakReference<ByteBuffer> closedArray(int size) {
    ByteBuffer bytes = manager.allocateDirect(size);
    manager.create(bytes, new Shape(size), DataType.UINT8).close();
    return new WeakReference<>(bytes);
  }

  private static boolean isCollected(WeakReference<ByteBuffer> bytes) {
    System.gc();
    return bytes.get() == null;
  }

  @Test
  void theScriptsScopesCloseWhatTheyWouldWithoutACheckpointer() throws Exception {
    NDArray[] arrays = new NDArray[5];
    try (NDScope unused = new NDScope()) {
      arrays[0] = manager.create(0f);
      checkpoints.resume();
      try (NDScope alsoUnused = new NDScope()) {
        arrays[1] = manager.create(1f);
        arrays[2] = manager.create(2f);
        NDScope.unregister(arrays[2]);
      }
      assertThat(arrays[1].isReleased()).isTrue();
      assertThat(arrays[0].isReleased()).isFalse();
      checkpoints.close();
      arrays[3] = manager.create(3f);
    }
    arrays[4] = manager.create(4f);
    assertThat(Arrays.stream(arrays).map(NDArray::isReleased))
        .containsExactly(true, true, false, true, false);
  }
}
