package dev.cairn.djl;

import static dev.cairn.RetentionPolicy.last;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.index.NDIndex;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Parameter;
import ai.djl.nn.SequentialBlock;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.djl.Job.Recipe;
import dev.cairn.testkit.StorageExtension;
import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.nio.ByteBuffer;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;

@ExtendWith(StorageExtension.class)
class DivergenceTest {
  /** Spoils a running mean, because a NaN in the loss makes DJL's own listener throw. */
  private static void spoil(Job job) {
    NDArray mean = job.model.getBlock().getParameters().get("02BatchNorm_runningMean").getArray();
    mean.set(new NDIndex("0"), Float.NaN);
  }

  /** Trains up to six epochs, of which all but the first two end with NaN. */
  private static void diverge(Job job, DjlCheckpointer checkpoints) throws Exception {
    job.dieAtBatch = 25;
    job.death = () -> spoil(job);
    checkpoints.fit(6, job.data, job.data);
  }

  @Test
  void aJobThatGoesOnIsWarnedOnceAndItsNewestFiniteCheckpointStays(StorageManager storage)
      throws Exception {
    ByteArrayOutputStream log = new ByteArrayOutputStream();
    PrintStream err = System.err;
    System.setErr(new PrintStream(log, true, UTF_8));
    try (Job job = new Job(Recipe.ADAM);
        Run run = Run.builder(storage, "job").retain(last(3)).build();
        DjlCheckpointer checkpoints = job.checkpoints(run).stopOnDivergence(false).build()) {
      diverge(job, checkpoints);
    } finally {
      System.setErr(err);
    }
    assertThat(log.toString(UTF_8)).containsOnlyOnce("are not finite");
    assertThat(Job.steps(storage)).containsExactly(20L, 40L, 50L, 60L);
    assertThat(storage.list())
        .extracting(StorageMetadata::diverged)
        .containsExactly(false, true, true, true);
  }

  @ParameterizedTest
  @EnumSource(SaveMode.class)
  void itStopsTheJobAndARestartPassesOverIt(SaveMode mode, StorageManager storage)
      throws Exception {
    try (Job job = new Job(Recipe.ADAM);
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints = job.checkpoints(run).mode(mode).build()) {
      assertThatThrownBy(() -> diverge(job, checkpoints))
          .isInstanceOf(DivergedException.class)
          .hasMessageContaining("step30");
    }
    assertThat(Job.steps(storage)).containsExactly(10L, 20L, 30L);
    try (Job job = new Job(Recipe.ADAM);
        Run run = Run.builder(storage, "job").skipDiverged(true).build();
        DjlCheckpointer checkpoints = job.checkpoints(run).build()) {
      checkpoints.fit(3, job.data, job.data);
    }
    assertThat(Job.result(storage, "job")).isEqualTo(Job.unbroken(storage, Recipe.ADAM));
  }

  @Test
  void aFitThatIsCalledAgainGoesBackToTheNewestFiniteCheckpoint(StorageManager storage)
      throws Exception {
    try (Job job = new Job(Recipe.ADAM);
        Run run = Run.builder(storage, "job").skipDiverged(true).build();
        DjlCheckpointer checkpoints = job.checkpoints(run).build()) {
      job.dieAtBatch = 25;
      job.death = () -> spoil(job);
      assertThatThrownBy(() -> checkpoints.fit(3, job.data, job.data))
          .isInstanceOf(DivergedException.class);
      checkpoints.fit(3, job.data, job.data);
    }
    assertThat(Job.result(storage, "job")).isEqualTo(Job.unbroken(storage, Recipe.ADAM));
  }

  @ParameterizedTest
  @CsvSource({"FLOAT16,65504", "FLOAT32,3.4e38", "FLOAT64,1.7e308"})
  void everyPlaceInEveryTypeIsLookedAtAndAFrozenMaskMayBeInfinite(
      DataType type, double largest, StorageManager storage) throws Exception {
    // An odd length, so that the last element is outside the last whole word, past a whole piece.
    int length = 140_001;
    try (Job job = new Job(Recipe.ADAM);
        Run run = Run.builder(storage, "job").retain(last(1)).build()) {
      Parameter extra = Parameter.builder().setName("extra").setType(Parameter.Type.OTHER).build();
      NDArray values = job.model.getNDManager().zeros(new Shape(length), type);
      extra.setArray(values);
      ((SequentialBlock) job.model.getBlock()).add(new Holder(extra));
      try (DjlCheckpointer checkpoints = job.checkpoints(run).stopOnDivergence(false).build()) {
        checkpoints.resume();
        for (boolean frozen : List.of(false, true)) {
          extra.freeze(frozen);
          for (int place : List.of(0, 3, length - 2, length - 1)) {
            for (double value : List.of(-largest, Double.NaN, Double.NEGATIVE_INFINITY)) {
              double[] all = new double[length];
              all[place] = value;
              ByteBuffer bytes =
                  job.model.getNDManager().create(all).toType(type, false).toByteBuffer();
              values.stopGradient().toByteBuffer(true).put(bytes);
              assertThat(checkpoints.save().orElseThrow().checkpoint().diverged())
                  .as("%s at %d, frozen: %s", value, place, frozen)
                  .isEqualTo(Double.isNaN(value) || (Double.isInfinite(value) && !frozen));
            }
          }
        }
      }
    }
  }

  private static final class Holder extends SequentialBlock {
    Holder(Parameter parameter) {
      addParameter(parameter);
    }
  }
}
