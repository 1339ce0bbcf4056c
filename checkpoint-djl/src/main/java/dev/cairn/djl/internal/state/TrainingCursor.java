package dev.cairn.djl.internal.state;

import dev.cairn.Run;
import dev.cairn.djl.internal.engine.SharedGenerator;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;
import java.util.stream.LongStream;

/**
 * The position in training, and the randomness that follows from it. An engine's generator cannot
 * be read, only seeded, so it is seeded anew from the position before everything that draws on it.
 */
public final class TrainingCursor {
  // Stored runs depend on these numbers and on mix(): changing either would change their future.
  public static final int ORDER = 1;
  public static final int DATA = 2;
  private static final int MODEL = 3;
  public static final int VALIDATION = 4;

  /** How far training has come at one moment. */
  public record Place(long step, int epoch, long batch) {
    @Override
    public String toString() {
      return "step " + step + " (epoch " + epoch + ", batch " + batch + ")";
    }
  }

  public final SharedGenerator generator;
  private final int rank;

  long seed;
  public long step;
  public int epoch;
  public long batch;
  public long examples;
  public long datasetSize = -1;
  public double lossSum;
  public long lossCount;

  /** Whether a batch has been handed out whose step has not been counted. */
  public boolean inStep;

  /** The number of epochs asked of a {@code fit} that lacks only its last save, or else -1. */
  public int finishingTotal = -1;

  /** Whether {@code fit} has just taken a step, and none of the user's code has run since. */
  public boolean justStepped;

  public History history = new History(List.of());

  /** What was last measured, for as long as no step has changed the model since. */
  public Map<String, Double> metrics = Map.of();

  TrainingCursor(SharedGenerator generator, int rank, long seed) {
    this.generator = generator;
    this.rank = rank;
    this.seed = seed;
  }

  public long seed() {
    return seed;
  }

  public Place place() {
    return new Place(step, epoch, batch);
  }

  public void nextStep() {
    step++;
    afterBatch();
  }

  /** Counts a batch as trained on, whether or not a step has used its gradients yet. */
  public void afterBatch() {
    finishingTotal = -1;
    inStep = false;
    metrics = Map.of();
  }

  public void nextEpoch(Map<String, Double> measured) {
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
    history = new History(Objects.requireNonNullElse(saved.history(), List.of()));
    finishingTotal = -1;
    inStep = false;
    metrics = Map.of();
  }

  /**
   * Each rank of a new run may have drawn a seed of its own, but all must walk the same batches.
   */
  public void adoptChiefsSeed(Run run) throws IOException {
    byte[] own = ByteBuffer.allocate(Long.BYTES).putLong(seed).array();
    seed = ByteBuffer.wrap(run.gatherOnAllRanks(own).get(0)).getLong();
  }

  /** Seeds the engine, and DJL's Java generator with it, for the step that this rank takes now. */
  public void seedStep() {
    generator.seed(stepSeed());
  }

  /** Seeds them for a step that may follow, and lets other jobs use the engine until then. */
  public void seedNextStep() {
    generator.seedForLater(stepSeed());
  }

  private int stepSeed() {
    return (int) mix(MODEL, rank, step, batch);
  }

  /** Seeds both generators for this rank's work on a batch of this epoch. */
  public void seedBatch(int purpose, long index) {
    generator.seed((int) mix(purpose, rank, 0, index));
  }

  /** Returns the seed for the order of examples, which is the same on every rank. */
  public long orderSeed(long index) {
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
