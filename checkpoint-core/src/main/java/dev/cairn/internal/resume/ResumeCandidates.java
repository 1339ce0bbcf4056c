package dev.cairn.internal.resume;

import dev.cairn.CheckpointNotFoundException;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.StorageMetadata;
import dev.cairn.internal.format.RunId;
import dev.cairn.internal.io.Events;
import dev.cairn.internal.read.Hold;
import dev.cairn.internal.read.LoadAttempt;
import dev.cairn.internal.read.OpenCheckpoint;
import dev.cairn.internal.retention.Ranking;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.store.Catalog;
import dev.cairn.internal.store.Debris;
import dev.cairn.internal.store.History;
import dev.cairn.internal.store.Notes;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.store.Survey;
import dev.cairn.internal.store.UnfinishedMarker;
import dev.cairn.internal.task.Io;
import java.io.IOException;
import java.util.ArrayDeque;
import java.util.Collection;
import java.util.Comparator;
import java.util.Deque;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeSet;
import java.util.function.BiConsumer;
import java.util.function.Predicate;
import java.util.stream.Stream;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Walks through a run's checkpoints in order of preference until one loads. It ends empty-handed
 * only when it is sure that there is none: a writer may commit and delete while it looks.
 */
public final class ResumeCandidates {
  private static final Logger log = LoggerFactory.getLogger(ResumeCandidates.class);
  private static final int MAX_RETRIES = 50;

  private final OpenStore store;
  private final String run;
  private final Io.Call<Iterable<String>> listing;
  private final Map<String, String> damaged = new LinkedHashMap<>();
  private final Set<String> gone = new HashSet<>();
  private Predicate<StorageMetadata> unwanted = StorageMetadata::diverged;
  private BiConsumer<String, String> onDamage = ResumeCandidates::warn;
  private int retries;

  public ResumeCandidates(OpenStore store, String run, Io.Call<Iterable<String>> listing) {
    this.store = store;
    this.run = run;
    this.listing = listing;
  }

  public static ResumeCandidates newestFirst(OpenStore store, String run) {
    return new ResumeCandidates(
        store,
        run,
        () -> {
          List<RunId> series = new Catalog(store).series(run);
          // The newest nearly always loads, so the others are sorted only if it comes to them.
          return () ->
              Stream.concat(
                      series.stream().max(Comparator.naturalOrder()).stream(),
                      Stream.of(series)
                          .flatMap(all -> all.stream().sorted(Comparator.reverseOrder()).skip(1)))
                  .map(RunId::id)
                  .iterator();
        });
  }

  /** Loads the newest that is whole and finite, as {@link #load} does. */
  public static <T> Optional<T> latest(
      OpenStore store, String run, Io.Mapping<OpenCheckpoint, T> loader) throws IOException {
    Optional<T> loaded = newestFirst(store, run).load(loader);
    if (loaded.isPresent()) {
      return loaded;
    }
    Optional<CorruptCheckpointException> loss = History.lossIfEmpty(List.of(store), run);
    if (loss.isEmpty()) {
      return loaded;
    }
    // The history may tell of a first commit that came after the first look.
    return Optional.of(newestFirst(store, run).load(loader).orElseThrow(loss::get));
  }

  public static ResumeCandidates bestFirst(OpenStore store, String run, Ranking ranking) {
    return new ResumeCandidates(
        store,
        run,
        () -> {
          Survey survey = Survey.ofRun(store, run).complete();
          List<StorageMetadata> ranked =
              ranking.bestFirst(
                  // Only the first form of a commit is ranked, so that must not be one that is
                  // known to be damaged.
                  survey.metadata().stream()
                      .sorted(Comparator.comparing(StorageMetadata::damaged))
                      .toList());
          if (ranked.isEmpty()) {
            store.warnOnce(whyNoBest(store, run, ranking, survey.metadata()));
          }
          // One that cannot be read may have the metric, so it turns "none" into an error.
          return Stream.concat(
                  ranked.stream().map(StorageMetadata::storageId),
                  survey.unreadable().keySet().stream())
              .toList();
        });
  }

  private static String whyNoBest(
      OpenStore store, String run, Ranking ranking, List<StorageMetadata> all) {
    Set<String> metrics = new TreeSet<>();
    all.forEach(checkpoint -> metrics.addAll(checkpoint.metrics().keySet()));
    return "Run %s in %s has no best checkpoint by %s. %s"
        .formatted(
            run,
            store.location(),
            ranking.metric(),
            all.isEmpty()
                ? "It has no checkpoint at all"
                : "Its checkpoints have the metrics " + metrics);
  }

  /** Loads the first that is whole in what the loader reads, and holds it meanwhile. */
  public <T> Optional<T> load(Io.Mapping<OpenCheckpoint, T> loader) throws IOException {
    for (Optional<OpenCheckpoint> next = next(); next.isPresent(); next = next()) {
      OpenCheckpoint checkpoint = next.get();
      LoadAttempt<T> attempt;
      try (Hold unused = Hold.on(checkpoint)) {
        attempt = LoadAttempt.of(() -> loader.apply(checkpoint)).blaming(checkpoint);
      } catch (CheckpointNotFoundException e) {
        vanished(checkpoint.id());
        continue;
      }
      switch (attempt.outcome()) {
        case DAMAGED -> damaged(checkpoint.id(), attempt.reason());
        case VANISHED -> vanished(checkpoint.id());
        default -> {
          T value = attempt.valueOrThrow();
          loaded(checkpoint);
          return Optional.of(value);
        }
      }
    }
    return Optional.empty();
  }

  /**
   * Returns the next checkpoint to try, or none if the run has none.
   *
   * @throws CorruptCheckpointException if it has some, and all are damaged
   */
  public Optional<OpenCheckpoint> next() throws IOException {
    Optional<OpenCheckpoint> found = peek();
    if (found.isEmpty()) {
      refuseIfDamaged(run, store.location(), damage());
    }
    return found;
  }

  /** Returns the next checkpoint to try, or none if all that are left are damaged. */
  public Optional<OpenCheckpoint> peek() throws IOException {
    while (true) {
      Iterable<String> listed = listing.call();
      Deque<String> absent = new ArrayDeque<>();
      Optional<OpenCheckpoint> found = first(listed, absent);
      if ((found.isPresent() && areBeingWritten(absent)) || isSettled(listed, absent)) {
        return found;
      }
      countRetry();
    }
  }

  private Optional<OpenCheckpoint> first(Iterable<String> listed, Deque<String> absent)
      throws IOException {
    Debris debris = new Debris(store);
    for (String id : listed) {
      try {
        if (gone.contains(id) && !new Catalog(store).isCommitted(id)) {
          absent.push(id);
        } else if (!damaged.containsKey(id)) {
          OpenCheckpoint checkpoint = new OpenCheckpoint(store, id);
          if (!unwanted.test(checkpoint.metadata())) {
            return Optional.of(checkpoint);
          }
          damaged(id, checkpoint + " has weights that are not finite");
        }
      } catch (CorruptCheckpointException e) {
        damaged(id, LocalFiles.reason(e));
      } catch (CheckpointNotFoundException e) {
        if (debris.hasLostManifest(id)) {
          damaged(id, LocalFiles.reason(debris.lostManifest(id)));
        } else if (debris.isLink(id)) {
          damaged(id, store.describe(id) + " is a symbolic link, which Cairn does not follow");
        } else {
          absent.push(id);
        }
      }
    }
    return Optional.empty();
  }

  /** Passing over a save that has not ended loses nothing. Passing over a deleted one may. */
  private boolean areBeingWritten(Collection<String> absent) throws IOException {
    for (String id : absent) {
      if (UnfinishedMarker.read(store, id).map(UnfinishedMarker::isDeleting).orElse(true)
          || Notes.read(store, id).touched()) {
        return false;
      }
    }
    return true;
  }

  /**
   * A checkpoint is deleted only after a newer one has been committed. So a second look that goes
   * from the oldest upwards, and ends with a listing, cannot miss that one.
   */
  private boolean isSettled(Iterable<String> listed, Collection<String> absentOldestFirst)
      throws IOException {
    for (String id : absentOldestFirst) {
      if (new Catalog(store).isCommitted(id)) {
        return false;
      }
    }
    Set<String> appeared = new HashSet<>();
    listing.call().forEach(appeared::add);
    listed.forEach(appeared::remove);
    return appeared.isEmpty();
  }

  public static void refuseIfDamaged(String run, String location, List<String> damage)
      throws CorruptCheckpointException {
    if (!damage.isEmpty()) {
      throw new CorruptCheckpointException(
          ("Run %s in %s has no checkpoint that is whole and finite, and will not start again from nothing."
                  + " Repair them, or remove them to start over:\n%s")
              .formatted(run, location, String.join("\n", damage)));
    }
  }

  /** Also tells a listener what is passed over, and takes diverged checkpoints on request. */
  public ResumeCandidates forWriter(Events events, boolean skipDiverged) {
    unwanted = checkpoint -> skipDiverged && checkpoint.diverged();
    onDamage =
        onDamage.andThen((id, reason) -> events.tell(listener -> listener.passedOver(id, reason)));
    return this;
  }

  public ResumeCandidates quietly() {
    onDamage = (id, reason) -> {};
    return this;
  }

  public List<String> damage() {
    return List.copyOf(damaged.values());
  }

  public void damaged(String id, String reason) {
    onDamage.accept(id, reason);
    damaged.put(id, reason);
  }

  private static void warn(String id, String reason) {
    log.warn("{}. Trying an older checkpoint.", reason);
  }

  /** Notes an id that could be opened, and then proved to be no checkpoint. */
  public void vanished(String id) throws IOException {
    gone.add(id);
    countRetry();
  }

  /**
   * Counts a race that was lost to a writer, so that losing for ever is an error and not a hang.
   */
  private void countRetry() throws IOException {
    if (++retries > MAX_RETRIES) {
      throw new IOException(
          "The checkpoints of run %s in %s are deleted faster than they can be read"
              .formatted(run, store.location()));
    }
  }

  public void loaded(OpenCheckpoint checkpoint) {
    if (!damaged.isEmpty()) {
      log.warn(
          "Falling back to {}, past {} damaged or diverged", checkpoint.metadata(), damaged.size());
    }
  }
}
