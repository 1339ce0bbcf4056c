package dev.cairn.internal.admin;

import dev.cairn.CheckpointExistsException;
import dev.cairn.CheckpointNotFoundException;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.internal.format.RunId;
import dev.cairn.internal.store.AliasMover;
import dev.cairn.internal.store.Aliases;
import dev.cairn.internal.store.Catalog;
import dev.cairn.internal.store.History;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.store.Runs;
import java.io.IOException;
import java.util.List;
import java.util.Optional;
import java.util.function.Predicate;

/** Copies what a store knows of checkpoints outside their directories: histories and aliases. */
public record RecordsCopy(OpenStore from, OpenStore to, Predicate<String> include) {
  public void carryOut() throws IOException {
    for (String run : new Runs(from).names()) {
      boolean wanted = new History(from).ids(run).stream().map(RunId::id).anyMatch(include);
      // The checkpoints of a namesake were refused, with the reason.
      if (wanted && !new Lineage(to).hasNamesake(from, run)) {
        new History(from).copyTo(to, run, include);
      }
    }
    IOException first = null;
    for (String name : new Aliases(from).names()) {
      try {
        copyAlias(name);
      } catch (CheckpointExistsException
          | CheckpointNotFoundException
          | CorruptCheckpointException e) {
        if (first == null) {
          first = e;
        } else {
          first.addSuppressed(e);
        }
      }
    }
    if (first != null) {
      throw first;
    }
  }

  /** One that was removed goes with the checkpoint that it had last. */
  private void copyAlias(String name) throws IOException {
    List<Aliases.Move> moves = new Aliases(from).moves(name);
    Optional<String> last =
        moves.stream()
            .map(Aliases.Move::target)
            .filter(id -> !id.isEmpty())
            .reduce((older, newer) -> newer);
    if (last.filter(include).isPresent()) {
      if (!moves.get(moves.size() - 1).target().isEmpty()) {
        requireCopy(name, last.get());
      }
      new AliasMover(to).follow(name, moves);
    }
  }

  /** Another checkpoint may have the same id there. */
  private void requireCopy(String alias, String id) throws IOException {
    Catalog there = new Catalog(to);
    if (!there.isCommitted(id)
        || !there.manifest(id).nonce().equals(new Catalog(from).manifest(id).nonce())) {
      throw new CheckpointNotFoundException(
          "The alias %s was not copied, because %s has no copy of %s"
              .formatted(alias, to.location(), from.describe(id)));
    }
  }
}
