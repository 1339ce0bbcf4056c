package dev.cairn.internal.run;

import dev.cairn.CorruptCheckpointException;
import dev.cairn.internal.format.RunId;
import dev.cairn.internal.io.Events;
import dev.cairn.internal.read.OpenCheckpoint;
import dev.cairn.internal.store.History;
import dev.cairn.internal.store.OpenStore;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Optional;

/** The chief's choice among the candidates of a run's stores. Each store's damage is its own. */
final class ResumeSources {
  private static final Comparator<OpenCheckpoint> ORDER =
      Comparator.comparing(
          checkpoint -> RunId.parse(checkpoint.id()).orElseThrow(),
          Comparator.comparingLong(RunId::start).thenComparingLong(RunId::sequence));

  /** A checkpoint, and the index of its store. */
  record Choice(int store, OpenCheckpoint checkpoint) {}

  private final RunStores stores;
  private final List<ResumeCandidates> candidates = new ArrayList<>();
  private final boolean mirrorAway;

  /**
   * Reads nothing yet.
   *
   * @param mirrorAway whether the mirror did not answer when the run was opened. It is then asked
   *     only if the first store has nothing whole.
   */
  ResumeSources(RunStores stores, boolean mirrorAway, Events events, boolean skipDiverged) {
    this.stores = stores;
    this.mirrorAway = mirrorAway;
    for (OpenStore view : stores.forListing()) {
      candidates.add(
          ResumeCandidates.newestFirst(view, stores.run()).forWriter(events, skipDiverged));
    }
  }

  ResumeCandidates of(int store) {
    return candidates.get(store);
  }

  /** Returns the newest that is left, from the first store if both have it. */
  Optional<Choice> next() throws IOException {
    Optional<OpenCheckpoint> own = of(0).peek();
    Optional<OpenCheckpoint> mirrored =
        candidates.size() == 1 || (mirrorAway && own.isPresent()) ? Optional.empty() : of(1).peek();
    if (mirrored.isPresent() && (own.isEmpty() || ORDER.compare(mirrored.get(), own.get()) > 0)) {
      return Optional.of(new Choice(1, mirrored.get().in(stores.stores().get(1))));
    } else if (own.isEmpty()) {
      ResumeCandidates.refuseIfDamaged(
          stores.run(),
          stores.first().location(),
          candidates.stream().flatMap(each -> each.damage().stream()).toList());
      Optional<CorruptCheckpointException> loss =
          History.lossIfEmpty(stores.forListing(), stores.run());
      if (loss.isPresent()) {
        // The history may tell of an earlier process's first commit, which came after the first
        // look.
        return Optional.of(new Choice(0, of(0).peek().orElseThrow(loss::get)));
      }
    }
    return own.map(checkpoint -> new Choice(0, checkpoint));
  }
}
