package dev.cairn;

import java.io.IOException;
import java.util.Map;

/** Adds notes to committed checkpoints, in step with a deletion that may be under way. */
final class Annotator {
  private final Root root;
  private final Catalog catalog;

  Annotator(Root root) {
    this.root = root;
    this.catalog = new Catalog(root);
  }

  void pin(String id) throws IOException {
    catalog.manifest(id);
    if (!Fate.PINNED.seal(root, id)) {
      throw new CheckpointNotFoundException(
          root.describe(id)
              + " cannot be pinned, because its deletion has begun. If it is still listed, a copy to another store can save it");
    }
    requireStillThere(id, Fate.key(id));
  }

  void unpin(String id) throws IOException {
    if (!catalog.isCommitted(id)) {
      throw catalog.notFound(id);
    }
    if (Fate.read(root, id) == Fate.PINNED) {
      root.delete(Fate.key(id));
    }
  }

  void addMetric(String id, String name, double value) throws IOException {
    StorageMetadata metadata = catalog.entry(id).metadata();
    metadata.toBuilder().metric(name, value); // Refuses what is beyond the limits.
    Double known = metadata.metrics().get(name);
    if (known == null) {
      String key = Layout.notes(id) + Notes.metricNoteName(name);
      boolean added = root.create(key, Notes.metricNote(name, value));
      requireStillThere(id, key);
      known = added ? Double.valueOf(value) : Notes.read(root, id).metrics().get(name);
    }
    if (!Double.valueOf(value).equals(known)) {
      throw new IOException(
          "%s already has %s = %s, and a metric cannot be changed"
              .formatted(root.describe(id), name, known));
    }
  }

  void noteDamage(String id, String reason) throws IOException {
    String key = Layout.notes(id) + Notes.DAMAGED;
    String brief = reason.substring(0, Math.min(reason.length(), 2_000));
    root.create(key, Json.strings(Map.of("kind", Notes.DAMAGED, "reason", brief)));
    requireStillThere(id, key);
  }

  void clearDamage(String id) throws IOException {
    root.delete(Layout.notes(id) + Notes.DAMAGED);
  }

  private void requireStillThere(String id, String note) throws IOException {
    if (!catalog.isCommitted(id)) {
      root.delete(note);
      throw catalog.notFound(id);
    }
  }
}
