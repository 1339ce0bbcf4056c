package dev.cairn.cli.internal.serve;

import dev.cairn.Checkpoint;
import dev.cairn.RunReader;
import dev.cairn.StorageMetadata;
import java.io.IOException;
import java.time.Duration;
import java.util.NavigableMap;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * What a rank wrote in saves that only the chief stores. With the same code on every rank, the
 * chief has written the same names. Any other name would be lost. No save waits for the chief, so
 * the names are compared once its checkpoint has appeared.
 */
final class DroppedFiles {
  private static final Logger log = LoggerFactory.getLogger(DroppedFiles.class);
  private static final int MOST_STEPS = 16;
  private static final int POLL_MILLIS = 200;
  private static final Duration LAST_WAIT = Duration.ofSeconds(30);

  private final RunReader reader;
  private final int rank;
  private final Duration patience;
  private final NavigableMap<Long, Set<String>> unchecked = new TreeMap<>();
  private Set<String> chiefs = Set.of();
  private long lastStep = -1;

  /** A step that was saved twice, of which the chief may have committed only the first. */
  private long repeated = -1;

  /** What was newest when this rank opened the run. An earlier script may have written it. */
  private final Optional<String> inherited;

  DroppedFiles(RunReader reader, int rank, Optional<Duration> rankTimeout) {
    this.reader = reader;
    this.rank = rank;
    this.patience =
        rankTimeout.filter(timeout -> timeout.compareTo(LAST_WAIT) < 0).orElse(LAST_WAIT);
    this.inherited = rank == 0 ? Optional.empty() : newest().map(StorageMetadata::storageId);
  }

  void add(long step, Set<String> names) {
    repeated = step == lastStep ? step : repeated;
    lastStep = step;
    if (!chiefs.containsAll(names)) {
      unchecked.put(step, names);
    }
    if (unchecked.size() > MOST_STEPS) {
      unchecked.pollFirstEntry();
    }
  }

  /** Compares what can be compared now. */
  void check() throws IOException {
    check(false);
  }

  /** Gives the chief some time to commit, since nothing would be compared after this. */
  void checkLast() throws IOException {
    for (long waited = 0; waited < patience.toMillis(); waited += POLL_MILLIS) {
      check(false);
      if (unchecked.isEmpty()) {
        return;
      }
      LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(POLL_MILLIS));
    }
    check(true);
  }

  private void check(boolean last) throws IOException {
    Optional<StorageMetadata> newest = unchecked.isEmpty() ? Optional.empty() : newest();
    if (newest.isEmpty()) {
      return;
    }
    StorageMetadata saved = newest.get();
    long step = saved.step().orElse(0);
    Set<String> lost = new TreeSet<>(unchecked.getOrDefault(step, Set.of()));
    lost.removeAll(saved.resources().keySet());
    boolean certain =
        last || (step != repeated && !inherited.equals(Optional.of(saved.storageId())));
    if (certain && !lost.isEmpty()) {
      unchecked.clear();
      throw new IOException(
          ("Rank %s wrote %s at step %s, but the chief did not, so %s lacks it. To store every rank's files,"
                  + " save with all_ranks=True on every rank. Otherwise write them outside the save")
              .formatted(rank, lost.stream().limit(5).toList(), step, saved.storageId()));
    } else if (certain || (lost.isEmpty() && unchecked.containsKey(step))) {
      chiefs = saved.resources().keySet();
      unchecked.headMap(step, true).clear();
      unchecked.values().removeIf(chiefs::containsAll);
    }
  }

  private Optional<StorageMetadata> newest() {
    try {
      return reader.latest(Checkpoint::metadata);
    } catch (IOException e) {
      // A failing store is for the chief to tolerate or to report.
      log.debug("Cannot see what the chief has saved", e);
      return Optional.empty();
    }
  }
}
