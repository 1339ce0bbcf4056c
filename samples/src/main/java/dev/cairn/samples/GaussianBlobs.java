package dev.cairn.samples;

import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import ai.djl.training.dataset.ArrayDataset;
import ai.djl.training.dataset.Dataset;
import java.util.Random;
import java.util.stream.DoubleStream;

/** Points around a few random centres, to be told apart by their centre. */
record GaussianBlobs(Dataset training, Dataset validation) {
  static final int DIMENSIONS = 64;
  static final int CLASSES = 8;

  static GaussianBlobs generate(NDManager manager, long seed) {
    Random random = new Random(seed);
    double[] centres =
        DoubleStream.generate(() -> 3 * random.nextGaussian())
            .limit(CLASSES * DIMENSIONS)
            .toArray();
    return new GaussianBlobs(
        points(manager, random, centres, 6_000, true),
        points(manager, random, centres, 2_000, false));
  }

  private static Dataset points(
      NDManager manager, Random random, double[] centres, int count, boolean shuffle) {
    float[] points = new float[count * DIMENSIONS];
    long[] labels = new long[count];
    for (int i = 0; i < count; i++) {
      int label = random.nextInt(CLASSES);
      labels[i] = label;
      for (int d = 0; d < DIMENSIONS; d++) {
        points[i * DIMENSIONS + d] =
            (float) (centres[label * DIMENSIONS + d] + random.nextGaussian());
      }
    }
    return new ArrayDataset.Builder()
        .setData(manager.create(points, new Shape(count, DIMENSIONS)))
        .optLabels(manager.create(labels))
        .setSampling(512, shuffle)
        .build();
  }
}
