package dev.cairn.internal.resume;

import static java.util.Objects.requireNonNull;

import dev.cairn.CheckpointNotFoundException;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.StorageMetadata;
import dev.cairn.internal.format.RunId;
import dev.cairn.internal.read.Hold;
import dev.cairn.internal.read.OpenCheckpoint;
import dev.cairn.internal.retention.KnownSeries;
import dev.cairn.internal.retention.Ranking;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.store.Catalog;
import dev.cairn.internal.store.CatalogEntry;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.store.Runs;
import dev.cairn.internal.task.Workers;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Collections;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Queue;
import java.util.Set;
import java.util.TreeSet;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Hands out a run's checkpoints as they come, and holds each until the next is asked for. */
public final class Following implements AutoCloseable {
  private static final Logger log = LoggerFactory.getLogger(Following.class);
  private static final Duration SHORTEST_PAUSE = Duration.ofMillis(50);
  private static final Duration LONGEST_PAUSE = Duration.ofSeconds(5);

  /**
   * A late metric most likely comes to one of these many newest. The others are looked at less
   * often.
   */
  private static final int LIKELY_TO_BE_SCORED = 16;

  private static final Duration BETWEEN_FULL_LOOKS = Duration.ofMinutes(1);

  /** What a checkpoint has in common with its slim copies. */
  private record Place(long start, long sequence) {
    Place(RunId id) {
      this(id.start(), id.sequence());
    }
  }

  private final OpenStore store;
  private final String run;
  private final @Nullable Ranking ranking;
  private final KnownSeries known;
  private final Set<Place> passed = new HashSet<>();

  /** These ids are of no use, although another form of the same commit may be. */
  private final Set<String> unusable = new HashSet<>();

  private final Queue<RunId> backlog = new ArrayDeque<>();
  private @Nullable Map<String, Double> toBeat;
  private @Nullable Hold hold;
  private @Nullable Duration mostIdle;
  private long lastActive = System.nanoTime();
  private long lastFound = lastActive;
  private long nextLook = lastActive;
  private long lastFullLook = lastActive;
  private boolean begun;
  private boolean toldOfMetric;
  private boolean ended;

  /** Follows each commit, or with a ranking each that beats the one before. */
  public Following(OpenStore store, String run, @Nullable Ranking ranking) {
    this.store = store;
    this.run = run;
    this.ranking = ranking;
    this.known = new KnownSeries(store, false);
  }

  public void endWhenIdle(Duration idle) {
    mostIdle = idle;
  }

  public boolean hasEnded() {
    return ended;
  }

  /** Returns nothing if the time is up, or if this has ended. */
  public Optional<OpenCheckpoint> poll(Duration timeout) throws IOException {
    release();
    warnOfATypo();
    for (long start = System.nanoTime(); !ended; ) {
      Duration pause = Duration.ofNanos(nextLook - System.nanoTime());
      Duration left = timeout.minus(since(start));
      if (!pause.isNegative() && !timeout.isZero()) {
        Workers.pause(Math.max(0, Collections.min(List.of(pause, left)).toMillis()));
        if (left.compareTo(pause) < 0) {
          break;
        }
      }
      // First, so that a writer's last commit cannot fall between the two looks.
      boolean live = mostIdle == null || new Runs(store).isLive(run);
      boolean isLast = !live && since(lastActive).compareTo(requireNonNull(mostIdle)) >= 0;
      Hold found = ranking == null ? next() : nextBest(ranking, isLast);
      if (live || found != null) {
        lastActive = System.nanoTime();
      }
      if (found != null) {
        hold = found;
        lastFound = lastActive;
        return Optional.of(found.checkpoint());
      } else if (isLast) {
        ended = true;
        new Runs(store).require(run);
      }
      // Each look lists the store, which a bucket bills. So a slow run is looked at less often.
      nextLook =
          System.nanoTime()
              + Math.min(
                  LONGEST_PAUSE.toNanos(),
                  Math.max(SHORTEST_PAUSE.toNanos(), since(lastFound).toNanos() / 10));
      if (since(start).compareTo(timeout) >= 0) {
        break;
      }
    }
    return Optional.empty();
  }

  private static Duration since(long nanoTime) {
    return Duration.ofNanos(System.nanoTime() - nanoTime);
  }

  /** An evaluator may well start before its job. */
  private void warnOfATypo() throws IOException {
    try {
      if (!begun) {
        begun = true;
        new Runs(store).require(run);
      }
    } catch (CheckpointNotFoundException e) {
      log.warn("{}. Waiting for it to start", e.getMessage());
    }
  }

  private @Nullable Hold next() throws IOException {
    Hold found = backlog.isEmpty() ? null : holdIfNew(backlog.remove());
    if (found == null) {
      // That one may have been slimmed since the listing, and its copy comes before the rest.
      backlog.clear();
      new Catalog(store)
          .members(run).stream()
              .sorted()
              .filter(id -> !passed.contains(new Place(id)) && !unusable.contains(id.id()))
              .forEach(backlog::add);
    }
    while (found == null && !backlog.isEmpty()) {
      found = holdIfNew(backlog.remove());
    }
    return found;
  }

  private @Nullable Hold holdIfNew(RunId id) throws IOException {
    Hold found = passed.contains(new Place(id)) ? null : hold(id);
    if (found != null) {
      passed.add(new Place(id));
    }
    return found;
  }

  private @Nullable Hold nextBest(Ranking by, boolean isLast) throws IOException {
    known.update(new Catalog(store).members(run));
    List<String> unscored =
        known.oldestFirst().stream()
            .filter(
                entry ->
                    entry.notes().deleting()
                        || !entry.metadata().metrics().containsKey(by.metric()))
            .map(CatalogEntry::id)
            .toList();
    boolean full = isLast || since(lastFullLook).compareTo(BETWEEN_FULL_LOOKS) >= 0;
    known.refresh(
        unscored.subList(
            full ? 0 : Math.max(0, unscored.size() - LIKELY_TO_BE_SCORED), unscored.size()));
    lastFullLook = full ? System.nanoTime() : lastFullLook;
    List<StorageMetadata> candidates =
        known.oldestFirst().stream()
            .filter(entry -> !entry.notes().deleting() && !unusable.contains(entry.id()))
            .map(CatalogEntry::metadata)
            .toList();
    Optional<StorageMetadata> best =
        by.bestFirst(candidates).stream()
            .findFirst()
            .filter(top -> toBeat == null || by.beats(top.metrics(), toBeat));
    if (best.isEmpty()) {
      tellOfAMissingMetric(by.metric(), candidates);
      return null;
    }
    Hold found = hold(idOf(best.get().storageId()));
    if (found != null) {
      toBeat = best.get().metrics();
      return found;
    }
    // A fresh look shows what has become of it, and which is the best without it.
    known.forget(List.of(best.get().storageId()));
    return nextBest(by, false);
  }

  /** It may be late, or else misspelt. */
  private void tellOfAMissingMetric(String metric, List<StorageMetadata> checkpoints) {
    Set<String> reported = new TreeSet<>();
    checkpoints.forEach(each -> reported.addAll(each.metrics().keySet()));
    if (!toldOfMetric && !reported.isEmpty() && !reported.contains(metric)) {
      toldOfMetric = true;
      log.warn(
          "Waiting for a checkpoint of run {} that has {}. So far they have only {}",
          run,
          metric,
          reported);
    }
  }

  private static RunId idOf(String id) {
    return RunId.parseMember(id).orElseThrow();
  }

  /** Returns null for one that is not committed yet, is being deleted, or is of no use. */
  private @Nullable Hold hold(RunId id) throws IOException {
    try {
      OpenCheckpoint checkpoint = new OpenCheckpoint(store, id.id());
      if (checkpoint.metadata().diverged() || checkpoint.metadata().damaged()) {
        return passOver(
            id,
            checkpoint
                + (checkpoint.metadata().damaged()
                    ? " was found damaged"
                    : " has weights that are not finite"));
      } else if (checkpoint.notes().deleting()) {
        return null;
      }
      Hold taken = Hold.on(checkpoint);
      if (!taken.isContested()) {
        return taken;
      }
      taken.close();
      return null;
    } catch (CheckpointNotFoundException e) {
      return null;
    } catch (CorruptCheckpointException e) {
      return passOver(id, LocalFiles.reason(e));
    }
  }

  private @Nullable Hold passOver(RunId id, String reason) {
    log.warn("{}, so it is passed over", reason);
    unusable.add(id.id());
    return null;
  }

  private void release() {
    if (hold != null) {
      hold.close();
      hold = null;
    }
  }

  @Override
  public void close() {
    ended = true;
    release();
  }
}
