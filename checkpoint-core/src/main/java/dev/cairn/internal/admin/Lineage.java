package dev.cairn.internal.admin;

import dev.cairn.CheckpointExistsException;
import dev.cairn.internal.format.RunId;
import dev.cairn.internal.read.OpenCheckpoint;
import dev.cairn.internal.store.Catalog;
import dev.cairn.internal.store.History;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.store.Runs;
import java.io.IOException;
import java.util.Iterator;
import java.util.List;
import java.util.NavigableSet;
import java.util.Optional;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.ConcurrentHashMap;

/**
 * Keeps a copy from joining two runs that share only their name. A resume would then take the other
 * job's model, and retention would delete this one's.
 */
public final class Lineage {
  private record Start(String source, String run, long number) {}

  /** What one store knows of a run. */
  private record Known(
      NavigableSet<RunId> commits, Optional<RunId> newest, boolean hasHistory, long deletedBefore) {
    static Known in(OpenStore store, String run) throws IOException {
      Catalog catalog = new Catalog(store);
      // In this order, a checkpoint that is being deleted is found in one place or the other.
      NavigableSet<RunId> members = new TreeSet<>(catalog.members(run));
      Optional<RunId> newest = Optional.empty();
      for (Iterator<RunId> ids = members.descendingIterator();
          newest.isEmpty() && ids.hasNext(); ) {
        RunId id = ids.next();
        newest = catalog.isCommitted(id.id()) ? Optional.of(id) : newest;
      }
      List<RunId> recorded = new History(store).ids(run);
      members.addAll(recorded);
      return new Known(members, newest, !recorded.isEmpty(), new Runs(store).deletedBefore(run));
    }

    /** Returns whether this store would know a commit if it were its own run's, and does not. */
    boolean disowns(RunId commit) {
      if (commits.stream().anyMatch(commit::isSameCommit)) {
        return false;
      }
      boolean placeIsTaken =
          commits.stream()
              .anyMatch(
                  own -> own.start() == commit.start() && own.sequence() == commit.sequence());
      boolean isSurrounded =
          hasHistory && commits.lower(commit) != null && commits.higher(commit) != null;
      return placeIsTaken || isSurrounded || commit.start() < deletedBefore;
    }
  }

  private final OpenStore target;

  /** A start is compared once, and not for each of its checkpoints. */
  private final Set<Start> admitted = ConcurrentHashMap.newKeySet();

  public Lineage(OpenStore target) {
    this.target = target;
  }

  private static boolean differ(Known one, Known other) {
    return one.newest.filter(other::disowns).isPresent()
        || other.newest.filter(one::disowns).isPresent();
  }

  /** Returns whether the run of this name here is another than in a source. */
  boolean hasNamesake(OpenStore source, String run) throws IOException {
    Known here = Known.in(target, run);
    return here.newest.isPresent() && differ(here, Known.in(source, run));
  }

  /** Throws if a checkpoint's run has a namesake here. */
  public void admit(OpenCheckpoint source) throws IOException {
    RunId id = RunId.parseMember(source.id()).orElse(null);
    if (id == null
        || admitted.contains(new Start(source.store().location(), id.run(), id.start()))) {
      return;
    }
    Known here = Known.in(target, id.run());
    if (here.newest.isEmpty()) {
      new Runs(target).revive(id.run());
    } else if (differ(here, Known.in(source.store(), id.run()))) {
      if (here.commits.stream().anyMatch(id::isSameCommit)) {
        // It is from before the two went their own ways.
        return;
      }
      throw new CheckpointExistsException(
          "%s has another run named %s, or one that went its own way, so %s was not copied. Choose another store, delete the run there, or give the copy an id of its own"
              .formatted(target.location(), id.run(), source));
    }
    admitted.add(new Start(source.store().location(), id.run(), id.start()));
  }
}
