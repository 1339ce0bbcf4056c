package dev.cairn.samples;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDScope;
import dev.cairn.Run;
import dev.cairn.djl.DjlCheckpointer;
import java.io.IOException;
import java.util.List;
import java.util.stream.IntStream;

/** A background save of a large state that is overwritten at once, and the restores after it. */
record RoundTrip(Times restore, boolean sameBits) {
  private static final int ROUNDS = 3;

  static RoundTrip measure(TimedJob job) throws IOException {
    try (NDScope scope = new NDScope();
        Run run = job.openRun();
        DjlCheckpointer checkpoints = job.checkpoints(run, 1).build()) {
      checkpoints.resume();
      List<NDArray> weights = job.weights().stream().map(NDArray::stopGradient).toList();
      // Unlike every stored checkpoint, so that none but the next can pass.
      weights.forEach(NDArray::negi);
      List<NDArray> expected = weights.stream().map(NDArray::duplicate).toList();
      checkpoints.afterStep();
      weights.forEach(weight -> weight.muli(0));
      // This one waits for the save.
      checkpoints.resume();
      boolean same =
          IntStream.range(0, weights.size())
              .allMatch(i -> weights.get(i).contentEquals(expected.get(i)));
      Times restore = new Times();
      for (int round = 0; round < ROUNDS; round++) {
        long start = System.nanoTime();
        checkpoints.resume();
        restore.addSince(start);
      }
      return new RoundTrip(restore, same);
    }
  }
}
