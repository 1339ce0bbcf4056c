package dev.cairn;

import dev.cairn.spi.LocalFiles;
import java.io.IOException;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Deque;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Walks through a run's checkpoints in order of preference until one loads. It ends empty-handed
 * only when it is sure that there is none: a writer may commit and delete while it looks.
 */
final class Candidates {
  private static final Logger log = LoggerFactory.getLogger(Candidates.class);
  private static final int MAX_LISTINGS = 50;

  /** Lists the ids to try, the preferred one first. */
  interface Listing {
    List<String> get() throws IOException;
  }

  private final Root root;
  private final String run;
  private final Listing listing;
  private final Map<String, String> damaged = new LinkedHashMap<>();
  private final Deque<String> queue = new ArrayDeque<>();
  private @Nullable List<String> lastListed;
  private int listings;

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
          List<String> ids = new ArrayList<>();
          new Catalog(root).series(run).forEach(id -> ids.add(id.id()));
          Collections.reverse(ids);
          return ids;
        });
  }

  /**
   * Returns the next checkpoint to try, or none if the run has none.
   *
   * @throws CorruptCheckpointException if it has some, and all are damaged
   */
  Optional<Checkpoint> next() throws IOException {
    Catalog catalog = new Catalog(root);
    while (!queue.isEmpty() || listAgain()) {
      String id = queue.remove();
      try {
        return Optional.of(Checkpoint.open(root, id));
      } catch (CorruptCheckpointException e) {
        damaged(id, LocalFiles.reason(e));
      } catch (CheckpointNotFoundException e) {
        if (catalog.hasLostManifest(id)) {
          damaged(id, LocalFiles.reason(catalog.lostManifest(id)));
        }
      }
    }
    if (!damaged.isEmpty()) {
      throw new CorruptCheckpointException(
          ("Run %s in %s has no checkpoint that is whole, and will not start again from nothing."
                  + " Repair them, or remove them to start over:\n%s")
              .formatted(run, root.location(), String.join("\n", damaged.values())));
    }
    return Optional.empty();
  }

  private boolean listAgain() throws IOException {
    while (true) {
      List<String> listed = listing.get();
      if (listed.equals(lastListed) && listings > 1) {
        return false;
      } else if (++listings > MAX_LISTINGS) {
        throw new IOException(
            "The checkpoints of run "
                + run
                + " in "
                + root.location()
                + " are deleted faster than they can be read");
      }
      lastListed = listed;
      listed.stream().filter(id -> !damaged.containsKey(id)).forEach(queue::add);
      if (!queue.isEmpty()) {
        return true;
      }
    }
  }

  void damaged(String id, String reason) {
    log.warn("{}. Trying an older checkpoint.", reason);
    damaged.put(id, reason);
  }

  /**
   * Starts again from a new listing: whatever deleted that checkpoint has committed a newer one.
   */
  void vanished() {
    queue.clear();
    lastListed = null;
  }

  void loaded(Checkpoint checkpoint) {
    if (!damaged.isEmpty()) {
      log.warn("Falling back to {}, past {} damaged", checkpoint.metadata(), damaged.size());
    }
  }
}
