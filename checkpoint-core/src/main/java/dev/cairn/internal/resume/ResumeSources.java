package dev.cairn.internal.resume;

import dev.cairn.CorruptCheckpointException;
import dev.cairn.UnsupportedFormatException;
import dev.cairn.internal.format.RunId;
import dev.cairn.internal.io.Events;
import dev.cairn.internal.read.OpenCheckpoint;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.store.History;
import dev.cairn.internal.store.OpenStore;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Optional;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The chief's choice among the candidates of a run's stores. Each store's damage is its own. */
public final class ResumeSources {
  private static final Logger log = LoggerFactory.getLogger(ResumeSources.class);
  private static final Comparator<OpenCheckpoint> ORDER =
      Comparator.comparing(
          checkpoint -> RunId.parse(checkpoint.id()).orElseThrow(),
          Comparator.comparingLong(RunId::start).thenComparingLong(RunId::sequence));

  /** A checkpoint, and the index of its store. */
  public record Choice(int store, OpenCheckpoint checkpoint) {}

  private final RunStores stores;
  private final List<ResumeCandidates> candidates = new ArrayList<>();
  private boolean mirrorUnknown;

  public ResumeSources(RunStores stores, Events events, boolean skipDiverged) {
    this.stores = stores;
    for (OpenStore view : stores.forListing()) {
      candidates.add(
          ResumeCandidates.newestFirst(view, stores.run()).forWriter(events, skipDiverged));
    }
  }

  /** Returns whether a choice was made without the mirror, which could not be read. */
  public boolean isMirrorUnknown() {
    return mirrorUnknown;
  }

  public ResumeCandidates of(int store) {
    return candidates.get(store);
  }

  /**
   * What cannot be read is unknown. A job may go on without knowing, but only from a checkpoint of
   * its first store.
   */
  private Optional<OpenCheckpoint> mirrored(boolean hasOwn) throws IOException {
    try {
      return of(1).peek();
    } catch (UnsupportedFormatException e) {
      throw e;
    } catch (IOException e) {
      if (!hasOwn || Thread.currentThread().isInterrupted()) {
        throw e;
      }
      mirrorUnknown = true;
      log.warn(
          "The mirror {} cannot be read, and may have a newer checkpoint than {}: {}",
          stores.stores().get(1).location(),
          stores.first().location(),
          LocalFiles.reason(e));
      return Optional.empty();
    }
  }

  /** Returns the newest that is left, from the first store if both have it. */
  public Optional<Choice> next() throws IOException {
    Optional<OpenCheckpoint> own = of(0).peek();
    Optional<OpenCheckpoint> mirrored =
        candidates.size() == 1 ? Optional.empty() : mirrored(own.isPresent());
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
