package dev.cairn.djl;

import ai.djl.engine.Engine;
import java.util.Arrays;
import java.util.Collections;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.LongStream;

/**
 * The position in training, and the randomness that follows from it. An engine's generator cannot
 * be read, only seeded, so it is seeded anew from the position before everything that draws on it.
 */
final class Cursor {
  // Stored runs depend on these numbers and on mix(): changing either would change their future.
  static final int ORDER = 1;
  static final int DATA = 2;
  static final int MODEL = 3;
  static final int VALIDATION = 4;

  private final Engine engine;
  private final int rank;

  long seed;
  long step;
  int epoch;
  long batch;
  long examples;
  long datasetSize = -1;
  double lossSum;
  long lossCount;

  /** Whether a batch has been handed out whose step has not been counted. */
  boolean inStep;

  /** The total of a {@code fit} that lacks only its last save, or else -1. */
  int finishing = -1;

  /** What the last epoch measured, for as long as no step has changed the model since. */
  Map<String, Double> metrics = Map.of();

  Cursor(Engine engine, int rank, long seed) {
    this.engine = engine;
    this.rank = rank;
    this.seed = seed;
  }

  Position position() {
    return new Position(step, epoch, batch);
  }

  void nextStep() {
    step++;
    finishing = -1;
    inStep = false;
    metrics = Map.of();
  }

  void nextEpoch(Map<String, Double> measured) {
    metrics = Collections.unmodifiableMap(new TreeMap<>(measured));
    inStep = false;
    epoch++;
    batch = 0;
    examples = 0;
    lossSum = 0;
    lossCount = 0;
  }

  void restore(TrainingRecord saved) {
    seed = saved.seed();
    step = saved.step();
    epoch = saved.epoch();
    batch = saved.batch();
    examples = saved.examples();
    datasetSize = saved.datasetSize();
    lossSum = Double.parseDouble(saved.lossSum());
    lossCount = saved.lossCount();
    finishing = -1;
    inStep = false;
    metrics = Map.of();
  }

  /** Seeds the engine, and DJL's Java generator with it, for this rank's next step. */
  void seedStep() {
    engine.setRandomSeed((int) mix(MODEL, rank, step, batch));
  }

  /** Seeds both generators for this rank's work on a batch of this epoch. */
  void seedBatch(int purpose, long index) {
    engine.setRandomSeed((int) mix(purpose, rank, 0, index));
  }

  /** Returns the seed for the order of examples, which is the same on every rank. */
  long orderSeed(long index) {
    return mix(ORDER, 0, 0, index);
  }

  /** Folds the parts in with the SplitMix64 finalizer. */
  private long mix(long... parts) {
    long hash = seed;
    for (long part : LongStream.concat(LongStream.of(epoch), Arrays.stream(parts)).toArray()) {
      hash += 0x9E3779B97F4A7C15L * (part + 1);
      hash = (hash ^ (hash >>> 30)) * 0xBF58476D1CE4E5B9L;
      hash = (hash ^ (hash >>> 27)) * 0x94D049BB133111EBL;
      hash ^= hash >>> 31;
    }
    return hash;
  }
}
