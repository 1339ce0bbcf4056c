package dev.cairn.internal.retention;

import dev.cairn.CheckpointNotFoundException;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.internal.admin.Slimming;
import dev.cairn.internal.format.Manifest;
import dev.cairn.internal.format.RunId;
import dev.cairn.internal.read.OpenCheckpoint;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.store.Annotator;
import dev.cairn.internal.store.Catalog;
import dev.cairn.internal.store.CatalogEntry;
import dev.cairn.internal.store.Deleter;
import dev.cairn.internal.store.Leases;
import dev.cairn.internal.store.Notes;
import dev.cairn.internal.store.OpenStore;
import java.io.IOException;
import java.util.HashMap;
import java.util.Map;

/**
 * Replaces a run's checkpoint by a copy without its optimizer's state. The copy is committed first,
 * and is looked at again after the deletion has been announced. So a kill leaves one of the two, or
 * both, and of two processes that would each replace one by the other, one gives way.
 */
record Slimmer(OpenStore store, Deleter deleter) {
  /** Returns whether the whole one is gone. */
  boolean slim(String id) throws IOException {
    String copy = RunId.newSlimId(id);
    try {
      OpenCheckpoint whole = new OpenCheckpoint(store, id);
      if (whole.notes().protection().isPresent() || Leases.ofReaders(store).isHeld(id)) {
        return false;
      }
      new Slimming(whole, copy).asReplacement(OptimizerFiles.of(whole.metadata()));
    } catch (CheckpointNotFoundException e) {
      return false;
    } catch (CorruptCheckpointException e) {
      new Annotator(store).noteDamage(id, LocalFiles.reason(e));
      throw e;
    } catch (IllegalArgumentException e) {
      throw new IOException(e.getMessage(), e);
    }
    return handOver(id, copy);
  }

  /**
   * Deletes a checkpoint, or a second slim copy of it, on the strength of a copy that a kill or a
   * race has left. Nothing is known of that copy, so it is read first.
   */
  boolean replace(String id, String copy) throws IOException {
    try {
      new OpenCheckpoint(store, copy).verify(name -> true);
    } catch (CheckpointNotFoundException e) {
      return false;
    } catch (CorruptCheckpointException e) {
      new Annotator(store).noteDamage(copy, LocalFiles.reason(e));
      throw e;
    }
    return handOver(id, copy);
  }

  private boolean handOver(String id, String copy) throws IOException {
    return deleter.deleteUnused(id, notes -> false, notes -> takesOver(copy, notes));
  }

  /** Gives the copy the late metrics, unless it cannot be relied on. */
  private boolean takesOver(String copy, Notes notes) throws IOException {
    Catalog catalog = new Catalog(store);
    try {
      Manifest manifest = catalog.manifest(copy);
      CatalogEntry entry = catalog.withNotes(manifest.metadata());
      if (entry.notes().deleting() || entry.notes().damaged()) {
        return false;
      } else if (!catalog.hasAllFiles(manifest)) {
        if (catalog.isCommitted(copy)) {
          new Annotator(store).noteDamage(copy, "Some of its files are missing");
        }
        return false;
      }
      Map<String, Double> missing = new HashMap<>(notes.metrics());
      missing.keySet().removeAll(entry.metadata().metrics().keySet());
      for (Map.Entry<String, Double> metric : missing.entrySet()) {
        new Annotator(store).addMetric(copy, metric.getKey(), metric.getValue());
      }
      // Somebody who has not seen those metrics may have begun to delete the copy meanwhile.
      return missing.isEmpty()
          || (!Notes.read(store, copy).deleting() && catalog.isCommitted(copy));
    } catch (CheckpointNotFoundException e) {
      return false;
    }
  }
}
