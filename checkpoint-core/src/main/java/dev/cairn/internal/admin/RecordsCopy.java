package dev.cairn.internal.admin;

import dev.cairn.CheckpointExistsException;
import dev.cairn.CheckpointNotFoundException;
import dev.cairn.internal.store.AliasMover;
import dev.cairn.internal.store.Aliases;
import dev.cairn.internal.store.Catalog;
import dev.cairn.internal.store.History;
import dev.cairn.internal.store.OpenStore;
import java.io.IOException;
import java.util.List;
import java.util.function.Predicate;

/** Copies what a store knows of checkpoints outside their directories: histories and aliases. */
public record RecordsCopy(OpenStore from, OpenStore to, Predicate<String> include) {
  public void carryOut() throws IOException {
    for (String run : new History(from).runs()) {
      new History(from).copyTo(to, run, include);
    }
    Aliases aliases = new Aliases(from);
    IOException first = null;
    for (String name : aliases.targets().keySet()) {
      List<Aliases.Move> moves = aliases.moves(name);
      String target = moves.get(moves.size() - 1).target();
      try {
        if (!target.isEmpty() && include.test(target)) {
          requireCopy(name, target);
          new AliasMover(to).follow(name, moves);
        }
      } catch (CheckpointExistsException | CheckpointNotFoundException e) {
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
