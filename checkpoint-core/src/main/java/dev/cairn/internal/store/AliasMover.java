package dev.cairn.internal.store;

import dev.cairn.CheckpointExistsException;
import dev.cairn.CheckpointNotFoundException;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.internal.format.Json;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.Names;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.Optional;

/** Moves aliases, in step with other moves and with a deletion that may be under way. */
public final class AliasMover {
  /** Releases before 0.3.0 know no {@link AliasHold}, and delete on request all that has no pin. */
  static final String GUARD = "alias";

  private final OpenStore store;
  private final Aliases aliases;

  public AliasMover(OpenStore store) {
    this.store = store;
    this.aliases = new Aliases(store);
  }

  /** Points an alias at a checkpoint. A repeat adds no move. */
  public void point(String name, String id) throws IOException {
    if (new Catalog(store).entry(id).notes().aliases().contains(name) && current(name).equals(id)) {
      placeGuard(id);
      return;
    }
    while (!land(
        name, new Aliases.Move(aliases.nextNumber(name), id, store.now(), Names.newNonce()))) {
      // Another move has taken the number, and this one comes after it.
    }
  }

  /** Returns false if there is no such alias. */
  public boolean remove(String name) throws IOException {
    while (true) {
      long number = aliases.nextNumber(name);
      if (current(name).isEmpty()) {
        return false;
      } else if (land(name, new Aliases.Move(number, "", store.now(), Names.newNonce()))) {
        return true;
      }
    }
  }

  /** A damaged move is mended by the next, so here it is only a target that is unknown. */
  private String current(String name) throws IOException {
    try {
      return aliases.target(name).orElse("");
    } catch (CorruptCheckpointException e) {
      return "_unknown";
    }
  }

  /**
   * Gives this store the moves that an alias has made in another. Its checkpoint must be here.
   *
   * @throws CheckpointExistsException if an alias of that name has gone its own way here
   */
  public void follow(String name, List<Aliases.Move> moves) throws IOException {
    Aliases.Move last = moves.get(moves.size() - 1);
    Optional<Aliases.Move> own = aliases.current(name);
    if (own.isPresent() && !moves.contains(own.get())) {
      if (last.target().isEmpty()) {
        return;
      } else if (own.get().target().isEmpty() || own.get().target().equals(last.target())) {
        point(name, last.target());
        return;
      }
    } else if (own.equals(Optional.of(last)) || land(name, last)) {
      // After the last, so that no reader meets an earlier one.
      store
          .workers()
          .forEach(
              moves, move -> store.blobs().create(Aliases.key(name, move.number()), move.toJson()));
      return;
    }
    throw new CheckpointExistsException(
        "The alias %s in %s points at another checkpoint than %s, and was left so. To move it, set it there"
            .formatted(name, store.location(), last.target()));
  }

  /** Returns false if the move's number is taken. */
  private boolean land(String name, Aliases.Move move) throws IOException {
    String before = current(name);
    if (!move.target().isEmpty()) {
      hold(new AliasHold(name, move.number(), Names.newNonce()), move.target());
    }
    boolean landed = store.blobs().create(Aliases.key(name, move.number()), move.toJson());
    String released = landed ? before : move.target();
    if (Names.isId(released)) {
      store.tidy(Layout.notes(released), () -> removeSpentHolds(released));
    }
    return landed;
  }

  private void hold(AliasHold hold, String id) throws IOException {
    store.blobs().create(hold.key(id), Json.strings(Map.of("kind", GUARD)));
    placeGuard(id);
    if (!new Annotator(store).seesNoRemover(id) || !new Catalog(store).isCommitted(id)) {
      store.blobs().delete(hold.key(id));
      removeSpentHolds(id);
      throw new CheckpointNotFoundException(
          store.describe(id)
              + " cannot be given an alias, because its deletion has begun. If it is still listed, a copy to another store can save it");
    }
  }

  private void placeGuard(String id) throws IOException {
    if (!Notes.needsSecondPin(PinState.read(store, id))) {
      store.blobs().create(Notes.secondPin(id), Json.strings(Map.of("kind", GUARD)));
    }
  }

  private void removeSpentHolds(String id) throws IOException {
    boolean held = false;
    for (AliasHold hold : AliasHold.on(store, id)) {
      if (hold.counts(store, id)) {
        held = true;
      } else {
        store.blobs().delete(hold.key(id));
      }
    }
    if (!held && Notes.hasGuard(store, id, PinState.read(store, id))) {
      store.blobs().delete(Notes.secondPin(id));
      // Another alias may have come meanwhile, and have found the guard in place.
      if (!AliasHold.on(store, id).isEmpty()) {
        placeGuard(id);
      }
    }
  }

  /**
   * Takes the numbers of the moves to a checkpoint that were killed. One that is alive tries again.
   */
  void callOffMovesTo(String id) throws IOException {
    for (AliasHold hold : AliasHold.on(store, id)) {
      if (hold.counts(store, id)) {
        store
            .blobs()
            .create(
                Aliases.key(hold.alias(), hold.number()),
                Json.strings(Map.of("kind", Aliases.VOID)));
      }
    }
  }
}
