package dev.cairn.samples;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDArrays;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.index.NDIndex;
import ai.djl.training.Trainer;
import ai.djl.training.listener.TrainingListenerAdapter;
import dev.cairn.Ranks;
import java.io.IOException;
import java.io.UncheckedIOException;

/** Replaces each rank's gradients by the mean over all ranks. DJL calls it just before the step. */
final class GradientAverager extends TrainingListenerAdapter {
  private final Rabit rabit;
  private final Ranks ranks;

  GradientAverager(Rabit rabit, Ranks ranks) {
    this.rabit = rabit;
    this.ranks = ranks;
  }

  @Override
  public void onTrainingBatch(Trainer trainer, BatchData batch) {
    if (ranks.worldSize() == 1) {
      return;
    }
    try (NDManager scope = trainer.getManager().newSubManager()) {
      NDList gradients = new NDList();
      trainer
          .getModel()
          .getBlock()
          .getParameters()
          .values()
          .forEach(parameter -> gradients.add(parameter.getArray().getGradient()));
      gradients.attach(scope);
      // Slices can differ in size, so each counts by its examples. Their total rides along at the
      // end.
      float examples = batch.getBatch().getSize();
      NDList flat =
          new NDList(
              gradients.stream().map(gradient -> gradient.reshape(-1).mul(examples)).toList());
      flat.add(scope.create(new float[] {examples}));
      float[] sums = rabit.sum(NDArrays.concat(flat).toFloatArray());
      NDArray mean = scope.create(sums).divi(sums[sums.length - 1]);
      long offset = 0;
      for (NDArray gradient : gradients) {
        gradient.set(
            new NDIndex("..."),
            mean.get(new NDIndex().addSliceDim(offset, offset + gradient.size()))
                .reshape(gradient.getShape()));
        offset += gradient.size();
      }
    } catch (IOException e) {
      throw new UncheckedIOException(e.getMessage(), e);
    }
  }
}
