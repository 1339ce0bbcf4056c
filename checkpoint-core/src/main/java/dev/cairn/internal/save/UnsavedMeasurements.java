package dev.cairn.internal.save;

import dev.cairn.StorageMetadata;
import java.util.ArrayDeque;
import java.util.Collections;
import java.util.Deque;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Predicate;

/**
 * What a run has measured since its last commit. It is stored with the next, so measuring makes no
 * request, and what a kill takes back is measured again by the restart.
 */
public final class UnsavedMeasurements {
  /** As a run that cannot save goes on measuring, its oldest values give way. */
  private static final int MOST_VALUES = 100_000;

  private final Deque<StorageMetadata> waiting = new ArrayDeque<>();
  private int values;

  /** Gives a measurement the form of a checkpoint's description, and so the same limits. */
  public static StorageMetadata of(long step, Map<String, Double> metrics) {
    StorageMetadata.Builder measurement = StorageMetadata.builder("measured").step(step);
    metrics.forEach(measurement::metric);
    return measurement.build();
  }

  public synchronized void add(StorageMetadata measurement) {
    if (!measurement.metrics().isEmpty()) {
      waiting.add(measurement);
      values += measurement.metrics().size();
    }
    while (values > MOST_VALUES) {
      values -= waiting.remove().metrics().size();
    }
  }

  /** Returns those up to a commit's step. */
  synchronized List<StorageMetadata> dueAt(StorageMetadata commit) {
    return waiting.stream().filter(each -> isDue(each, commit)).toList();
  }

  private static boolean isDue(StorageMetadata measurement, StorageMetadata commit) {
    return measurement.step().orElse(0) <= commit.step().orElse(0);
  }

  /** Drops what a job that goes back to this checkpoint will measure again. */
  synchronized void forgetAfter(StorageMetadata resumed) {
    removeIf(each -> !isDue(each, resumed));
  }

  synchronized void stored(List<StorageMetadata> measurements) {
    // They all have one id, and so one hash code.
    Set<StorageMetadata> done = Collections.newSetFromMap(new IdentityHashMap<>());
    done.addAll(measurements);
    removeIf(done::contains);
  }

  private void removeIf(Predicate<StorageMetadata> going) {
    waiting.removeIf(going);
    values = waiting.stream().mapToInt(each -> each.metrics().size()).sum();
  }
}
