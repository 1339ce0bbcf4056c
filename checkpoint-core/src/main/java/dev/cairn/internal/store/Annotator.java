package dev.cairn.internal.store;

import dev.cairn.CheckpointNotFoundException;
import dev.cairn.StorageMetadata;
import dev.cairn.internal.format.Json;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.Names;
import dev.cairn.internal.format.RunId;
import dev.cairn.internal.request.Backoff;
import java.io.IOException;
import java.util.List;
import java.util.Map;

/** Adds notes to committed checkpoints, in step with a deletion that may be under way. */
public final class Annotator {
  private static final int LOOKS = 6;
  private static final int MOST_REPLACEMENTS = 3;

  private final OpenStore store;
  private final Catalog catalog;

  public Annotator(OpenStore store) {
    this.store = store;
    this.catalog = new Catalog(store);
  }

  public void pin(String id) throws IOException {
    catalog.manifest(id);
    boolean holds = !Notes.read(store, id).deleting();
    if (holds) {
      byte[] note = Json.strings(Map.of("kind", Notes.PIN));
      String key = PinState.key(id);
      while (!store.blobs().create(key, note)) {
        PinState found = PinState.read(store, id);
        if (Notes.needsSecondPin(found)) {
          key = Notes.secondPin(id);
          store.blobs().create(key, note);
        }
        if (found != PinState.OPEN) {
          break;
        }
      }
      holds = seesNoRemover(id);
      requireStillThere(id, key);
    }
    if (!holds) {
      throw new CheckpointNotFoundException(
          store.describe(id)
              + " cannot be pinned, because its deletion has begun. If it is still listed, a copy to another store can save it");
    }
  }

  /**
   * A remover that has seen the caller's pin, alias or lease withdraws, which takes it a moment.
   */
  public boolean seesNoRemover(String id) throws IOException {
    for (int looks = 1; Notes.read(store, id).deleting(); looks++) {
      if (looks == LOOKS) {
        return false;
      }
      Backoff.pause(looks);
    }
    return true;
  }

  public void unpin(String id) throws IOException {
    if (!catalog.isCommitted(id)) {
      throw catalog.notFound(id);
    }
    PinState first = PinState.read(store, id);
    if (Notes.hasSecondPin(store, id, first)) {
      store.blobs().delete(Notes.secondPin(id));
    }
    if (first == PinState.PINNED) {
      store.blobs().delete(PinState.key(id));
    }
  }

  /**
   * Adds a metric to a checkpoint, and to the slim copy that replaces it. Whoever slims announces
   * the deletion and then passes the metrics on, so one of the two sees the other.
   */
  public void addMetric(String id, String name, double value) throws IOException {
    if (RunId.parseManaged(id).isEmpty()) {
      addMetricTo(id, name, value);
      return;
    }
    boolean added = false;
    List<String> targets = List.of(id);
    for (int round = 0; round <= MOST_REPLACEMENTS && !targets.isEmpty(); round++) {
      for (String target : targets) {
        try {
          addMetricTo(target, name, value);
          added = true;
          if (!Notes.read(store, target).deleting() && catalog.isCommitted(target)) {
            return;
          }
        } catch (CheckpointNotFoundException e) {
          // A slim copy may have taken its place.
        }
      }
      targets = catalog.slimCopiesOf(id);
    }
    if (!added) {
      throw catalog.notFound(id);
    }
  }

  private void addMetricTo(String id, String name, double value) throws IOException {
    StorageMetadata metadata = catalog.entry(id).metadata();
    metadata.toBuilder().metric(name, value); // Refuses what is beyond the limits.
    Double known = metadata.metrics().get(name);
    if (known == null) {
      String key = Layout.notes(id) + Notes.metricNoteName(name);
      boolean added = store.blobs().create(key, Notes.metricNote(name, value));
      requireStillThere(id, key);
      known = added ? Double.valueOf(value) : catalog.entry(id).metadata().metrics().get(name);
    }
    if (!Double.valueOf(value).equals(known)) {
      throw new IOException(
          "%s already has %s = %s, and a metric cannot be changed"
              .formatted(store.describe(id), name, known));
    }
  }

  public void noteDamage(String id, String reason) throws IOException {
    String key = Layout.notes(id) + Notes.DAMAGED;

    store
        .blobs()
        .create(key, Json.strings(Map.of("kind", Notes.DAMAGED, "reason", Names.brief(reason))));
    requireStillThere(id, key);
  }

  public void clearDamage(String id) throws IOException {
    store.blobs().delete(Layout.notes(id) + Notes.DAMAGED);
  }

  private void requireStillThere(String id, String note) throws IOException {
    if (!catalog.isCommitted(id)) {
      store.blobs().delete(note);
      throw catalog.notFound(id);
    }
  }
}
