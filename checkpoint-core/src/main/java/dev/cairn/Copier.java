package dev.cairn;

import java.io.IOException;
import java.util.Map;

/** Copies a checkpoint from any store into a root. */
final class Copier {
  private final Root root;

  Copier(Root root) {
    this.root = root;
  }

  StorageMetadata copy(Checkpoint source) throws IOException {
    Manifest manifest = source.manifest();
    String id = manifest.metadata().storageId();
    if (!holds(manifest)) {
      try (StoreScope scope =
          new StoreScope(root, Reservation.ofChosen(root, id), manifest.metadata(), false)) {
        scope
            .files()
            .copyIn(
                manifest.directories(),
                manifest.files().values().stream()
                    .map(
                        file ->
                            new DraftFiles.Incoming(
                                file.name(), file.size(), () -> source.newChannel(file.name())))
                    .toList());
        // With the source's nonce and time, even the manifest is the same, byte for byte.
        scope.commit(copy -> new Manifest(manifest.nonce(), copy.metadata(), copy.files()));
      }
    }
    Annotator annotator = new Annotator(root);
    if (source.notes().pinned()) {
      annotator.pin(id);
    }
    for (Map.Entry<String, Double> metric : source.notes().metrics().entrySet()) {
      annotator.addMetric(id, metric.getKey(), metric.getValue());
    }
    return new Catalog(root).entry(id).metadata();
  }

  /** A copy that is here already counts only if it is whole: the source may be deleted next. */
  private boolean holds(Manifest source) throws IOException {
    try {
      Checkpoint present = Checkpoint.open(root, source.metadata().storageId());
      if (!present.manifest().nonce().equals(source.nonce())) {
        return false;
      }
      present.verify();
      return true;
    } catch (CheckpointNotFoundException e) {
      return false;
    }
  }
}
