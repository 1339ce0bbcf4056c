package dev.cairn;

import dev.cairn.spi.LocalFiles;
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
import java.util.stream.Stream;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Walks through a run's checkpoints in order of preference until one loads. It ends empty-handed
 * only when it is sure that there is none: a writer may commit and delete while it looks.
 */
final class Candidates {
  private static final Logger log = LoggerFactory.getLogger(Candidates.class);
  private static final int MAX_RETRIES = 50;

  /** Lists the ids to try, the preferred one first. */
  interface Listing {
    Iterable<String> get() throws IOException;
  }

  private final Root root;
  private final String run;
  private final Listing listing;
  private final Map<String, String> damaged = new LinkedHashMap<>();
  private int retries;

  Candidates(Root root, String run, Listing listing) {
    this.root = root;
    this.run = run;
    this.listing = listing;
  }

  static Candidates newestFirst(Root root, String run) {
    return new Candidates(
        root,
        run,
        () -> {
          List<RunId> series = new Catalog(root).series(run);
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

  /**
   * Returns the next checkpoint to try, or none if the run has none.
   *
   * @throws CorruptCheckpointException if it has some, and all are damaged
   */
  Optional<Checkpoint> next() throws IOException {
    while (true) {
      Iterable<String> listed = listing.get();
      Deque<String> absent = new ArrayDeque<>();
      Optional<Checkpoint> found = first(listed, absent);
      if ((found.isPresent() && areBeingWritten(absent)) || isSettled(listed, absent)) {
        return found.isPresent() ? found : none();
      }
      vanished();
    }
  }

  private Optional<Checkpoint> first(Iterable<String> listed, Deque<String> absent)
      throws IOException {
    Catalog catalog = new Catalog(root);
    for (String id : listed) {
      try {
        if (!damaged.containsKey(id)) {
          return Optional.of(Checkpoint.open(root, id));
        }
      } catch (CorruptCheckpointException e) {
        damaged(id, LocalFiles.reason(e));
      } catch (CheckpointNotFoundException e) {
        if (catalog.hasLostManifest(id)) {
          damaged(id, LocalFiles.reason(catalog.lostManifest(id)));
        } else if (catalog.isLink(id)) {
          damaged(id, root.describe(id) + " is a symbolic link, which Cairn does not follow");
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
      if (Mark.read(root, id).map(Mark::isDeleting).orElse(true)
          || Fate.read(root, id) == Fate.CONDEMNED) {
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
      if (new Catalog(root).isCommitted(id)) {
        return false;
      }
    }
    Set<String> appeared = new HashSet<>();
    listing.get().forEach(appeared::add);
    listed.forEach(appeared::remove);
    return appeared.isEmpty();
  }

  private Optional<Checkpoint> none() throws CorruptCheckpointException {
    if (!damaged.isEmpty()) {
      throw new CorruptCheckpointException(
          ("Run %s in %s has no checkpoint that is whole, and will not start again from nothing."
                  + " Repair them, or remove them to start over:\n%s")
              .formatted(run, root.location(), String.join("\n", damaged.values())));
    }
    return Optional.empty();
  }

  void damaged(String id, String reason) {
    log.warn("{}. Trying an older checkpoint.", reason);
    damaged.put(id, reason);
  }

  /**
   * Counts a race that was lost to a writer, so that losing for ever is an error and not a hang.
   */
  void vanished() throws IOException {
    if (++retries > MAX_RETRIES) {
      throw new IOException(
          "The checkpoints of run "
              + run
              + " in "
              + root.location()
              + " are deleted faster than they can be read");
    }
  }

  void loaded(Checkpoint checkpoint) {
    if (!damaged.isEmpty()) {
      log.warn("Falling back to {}, past {} damaged", checkpoint.metadata(), damaged.size());
    }
  }
}
