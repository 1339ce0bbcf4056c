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

  /**
   * A pinner writes its note and then looks for a deleter's mark. A deleter writes its mark and
   * then looks for a pin. So at least one of them sees the other.
   */
  void pin(String id) throws IOException {
    catalog.manifest(id);
    String key = Layout.notes(id) + Notes.PIN;
    root.create(key, Json.strings(Map.of("kind", Notes.PIN)));
    boolean deleting = Mark.read(root, id).filter(Mark::isDeleting).isPresent();
    requireStillThere(id, key);
    if (deleting) {
      // The note stays: another pinner may already be relying on it.
      throw new CheckpointNotFoundException(
          root.describe(id)
              + " is being deleted, so the pin may not hold. If it is still listed later, run a"
              + " clean-up and pin it again");
    }
  }

  void unpin(String id) throws IOException {
    if (!catalog.isCommitted(id)) {
      throw catalog.notFound(id);
    }
    root.delete(Layout.notes(id) + Notes.PIN);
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
