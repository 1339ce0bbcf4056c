package dev.cairn.internal.admin;

import dev.cairn.CheckpointPinnedException;
import dev.cairn.internal.format.Names;
import dev.cairn.internal.format.RunId;
import dev.cairn.internal.store.AliasMover;
import dev.cairn.internal.store.Aliases;
import dev.cairn.internal.store.Annotator;
import dev.cairn.internal.store.Attempt;
import dev.cairn.internal.store.Catalog;
import dev.cairn.internal.store.Claim;
import dev.cairn.internal.store.Deleter;
import dev.cairn.internal.store.Notes;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.store.Runs;
import dev.cairn.spi.WriteRefusedException;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Iterator;
import java.util.List;
import java.util.Optional;

/**
 * Deletes a run with its history. One claim stays, marked as deleted. It stops a writer that is
 * still there, and no later run of the name can take that writer's number.
 */
public record RunRemoval(OpenStore store, String run, boolean force) {
  /** Returns the ids of the checkpoints that it has deleted. */
  public List<String> carryOut() throws IOException {
    Runs runs = new Runs(store);
    if (!runs.names().contains(run)) {
      return List.of();
    } else if (!force) {
      refuseIfInUse();
    }
    List<String> deleted = new ArrayList<>();
    Claim claim = claim(deleted);
    // After a kill the run still has its newest, or else the mark that it was emptied on purpose.
    for (RunId id : oldestFirst()) {
      if (id.start() < claim.start()) {
        delete(id.id(), deleted);
      }
    }
    runs.erase(claim);
    return deleted;
  }

  private List<RunId> oldestFirst() throws IOException {
    return new Catalog(store).members(run).stream().sorted().toList();
  }

  /**
   * A full disk is when deleting matters most, so checkpoints go until there is room for the claim.
   */
  private Claim claim(List<String> deleted) throws IOException {
    Iterator<RunId> going = oldestFirst().iterator();
    while (true) {
      try {
        return Claim.take(store, run, Attempt.NONE);
      } catch (IOException e) {
        if (!(e.getCause() instanceof WriteRefusedException) || !going.hasNext()) {
          throw e;
        }
      }
      delete(going.next().id(), deleted);
    }
  }

  private void delete(String id, List<String> deleted) throws IOException {
    if (force) {
      release(id);
    }
    if (new Deleter(store).delete(id)) {
      deleted.add(id);
    }
  }

  private void refuseIfInUse() throws IOException {
    if (new Runs(store).isLive(run)) {
      throw new IOException(
          "Run %s in %s is live, so nothing was deleted. Stop its job, or force the deletion. A job that was killed on another machine counts as live for five minutes"
              .formatted(run, store.location()));
    }
    List<String> held = new ArrayList<>();
    Collection<String> targets = new Aliases(store).targets().values();
    store
        .workers()
        .map(
            new Catalog(store).members(run),
            id -> {
              Notes notes = Notes.read(store, id.id());
              return notes
                  .keeper()
                  .filter(unused -> notes.pinned() || targets.contains(id.id()))
                  .map(why -> id.id() + " is " + why);
            })
        .forEach(reason -> reason.ifPresent(held::add));
    if (!held.isEmpty()) {
      throw new CheckpointPinnedException(
          "Nothing of run %s in %s was deleted, because %s. Release them, or force the deletion"
              .formatted(run, store.location(), Names.brief(String.join(", and ", held))));
    }
  }

  private void release(String id) throws IOException {
    Notes notes = Notes.read(store, id);
    if (notes.pinned() && new Catalog(store).isCommitted(id)) {
      new Annotator(store).unpin(id);
    }
    for (String alias : notes.aliases()) {
      if (new Aliases(store).target(alias).equals(Optional.of(id))) {
        new AliasMover(store).remove(alias);
      }
    }
  }
}
