package dev.cairn.djl;

import static org.assertj.core.api.Assertions.assertThat;

import ai.djl.Device;
import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Parameter;
import ai.djl.nn.core.Linear;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.Trainer;
import ai.djl.training.initializer.UniformInitializer;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.support.Child;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

@Tag("large")
class LargeModelTest {
  private static void roundTrip(Path root, long rows, long columns, String... options)
      throws IOException {
    List<String> jvm = new ArrayList<>(List.of("-Xmx128m", "-Djava.io.tmpdir=/dev/null/tmp"));
    jvm.addAll(List.of(options));
    assertThat(Child.run(Child.java(LargeModelTest.class, jvm, root, rows, columns)))
        .isEqualToIgnoringNewLines("identical");
  }

  @Test
  void aGibibyteSavesAndRestoresInASmallHeap(@TempDir Path root) throws IOException {
    roundTrip(root, 1 << 14, 1 << 14);
  }

  @Test
  void theCopyingPathCutsEvenSingleRows(@TempDir Path root) throws IOException {
    roundTrip(root, 2, 20_000_001, "-Ddev.cairn.djl.forceCopy=true");
  }

  @Test
  void aTensorAboveTwoGibibytesSavesAndRestores(@TempDir Path root) throws IOException {
    roundTrip(root, 1 << 15, 18_000);
  }

  public static void main(String[] args) throws IOException {
    Optimizer optimizer = Optimizer.adam().build();
    try (Model model = Model.newInstance("large", Device.cpu());
        StorageManager storage = StorageManager.open(args[0]);
        Run run = Job.run(storage, "job")) {
      model.setBlock(Linear.builder().setUnits(Long.parseLong(args[1])).build());
      model.getBlock().setInitializer(new UniformInitializer(), Parameter.Type.WEIGHT);
      Trainer trainer =
          model.newTrainer(new DefaultTrainingConfig(Loss.l2Loss()).optOptimizer(optimizer));
      trainer.initialize(new Shape(1, Long.parseLong(args[2])));
      NDArray weight = model.getBlock().getParameters().get("weight").getArray().stopGradient();
      NDArray original = weight.duplicate();
      try (DjlCheckpointer checkpoints =
          DjlCheckpointer.builder(run, trainer, optimizer).everySteps(1).build()) {
        checkpoints.resume();
        checkpoints.afterStep();
        weight.muli(0);
        checkpoints.resume();
      }
      System.out.println(
          weight.contentEquals(original) && original.max().getFloat() > 0
              ? "identical"
              : "different");
    }
  }
}
