package dev.cairn.internal.admin;

import dev.cairn.CheckpointNotFoundException;
import dev.cairn.StorageMetadata;
import dev.cairn.internal.commit.CheckpointWriter;
import dev.cairn.internal.commit.PendingCommit;
import dev.cairn.internal.commit.Uploads;
import dev.cairn.internal.format.Manifest;
import dev.cairn.internal.read.OpenCheckpoint;
import dev.cairn.internal.store.Annotator;
import dev.cairn.internal.store.Catalog;
import dev.cairn.internal.store.OpenStore;
import java.io.IOException;
import java.util.Map;

/** Copies a checkpoint from any store into a root. */
public final class Copier {
  private final OpenStore store;

  public Copier(OpenStore store) {
    this.store = store;
  }

  public StorageMetadata copy(OpenCheckpoint source) throws IOException {
    Manifest manifest = source.manifest();
    String id = manifest.id();
    if (!holds(manifest)) {
      try (CheckpointWriter writer =
          new CheckpointWriter(
              store, PendingCommit.ofChosen(store, id), manifest.metadata(), false)) {
        writer
            .files()
            .uploads()
            .copyIn(
                manifest.directories(),
                manifest.files().values().stream()
                    .map(
                        file ->
                            new Uploads.Incoming(
                                file.name(),
                                file.size(),
                                () -> source.newChannel(file, 0, file.size())))
                    .toList());
        // With the source's nonce and time, even the manifest is the same, byte for byte.
        writer.commit(copy -> new Manifest(manifest.nonce(), copy.metadata(), copy.files()));
      }
    }
    Annotator annotator = new Annotator(store);
    if (source.notes().pinned()) {
      annotator.pin(id);
    }
    for (Map.Entry<String, Double> metric : source.notes().metrics().entrySet()) {
      annotator.addMetric(id, metric.getKey(), metric.getValue());
    }
    return new Catalog(store).entry(id).metadata();
  }

  /** A copy that is here already counts only if it is whole: the source may be deleted next. */
  private boolean holds(Manifest source) throws IOException {
    try {
      OpenCheckpoint present = new OpenCheckpoint(store, source.id());
      if (!present.manifest().nonce().equals(source.nonce())) {
        return false;
      }
      present.verify(name -> true);
      return true;
    } catch (CheckpointNotFoundException e) {
      return false;
    }
  }
}
