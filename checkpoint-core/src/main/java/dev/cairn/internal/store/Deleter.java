package dev.cairn.internal.store;

import dev.cairn.CheckpointPinnedException;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.RunId;
import dev.cairn.spi.PendingUpload;
import dev.cairn.spi.WriteRefusedException;
import java.io.IOException;
import java.util.List;
import java.util.Set;
import java.util.function.Predicate;
import java.util.stream.Stream;

/**
 * The one class that removes checkpoints. It marks, condemns, removes the manifest, then the files,
 * then its own traces. So a kill leaves a whole checkpoint or recognisable debris, and it can
 * always be repeated.
 */
public final class Deleter {
  private final OpenStore store;
  private final Catalog catalog;

  public Deleter(OpenStore store) {
    this.store = store;
    this.catalog = new Catalog(store);
  }

  /**
   * Deletes what a user named: a checkpoint, readable or not, or an unfinished one.
   *
   * @return whether there was anything of Cairn's under the id
   */
  public boolean delete(String id) throws IOException {
    if (catalog.isCommitted(id)) {
      if (!deleteUnless(id, Notes::pinned)) {
        throw new CheckpointPinnedException(
            store.describe(id) + " is pinned. Unpin it before deleting it");
      }
      return true;
    }
    boolean ours =
        UnfinishedMarker.read(store, id).isPresent()
            || PinState.read(store, id) == PinState.CONDEMNED
            || (RunId.parse(id).isPresent() && catalog.hasLostManifest(id));
    return ours && (sweep(id) || delete(id));
  }

  /** Returns whether this root's own writer or deleter left an id that has no manifest. */
  public boolean isOwnDebris(String id) throws IOException {
    return UnfinishedMarker.read(store, id).filter(mark -> mark.belongsTo(store)).isPresent()
        || PinState.read(store, id) == PinState.CONDEMNED;
  }

  /**
   * Removes an id's directory if nothing is in it but empty directories and temporary files. A kill
   * leaves that just before the first trace is made, or just after the last is removed.
   */
  public void removeIfEmpty(String id) throws IOException {
    List<String> keys = store.blobs().keysUnder(Layout.directory(id));
    Predicate<String> empty =
        key ->
            Stream.of(Layout.directory(id), Layout.notes(id))
                .anyMatch(
                    directory -> key.equals(directory) || key.startsWith(directory + ".cairn-"));
    if (keys.stream().allMatch(empty)) {
      store.backend().delete(keys);
    }
  }

  /** Deletes a committed checkpoint, unless its notes say otherwise or a pin gets there first. */
  public boolean deleteUnless(String id, Predicate<Notes> spare) throws IOException {
    if (spare.test(Notes.read(store, id)) && catalog.isCommitted(id)) {
      return false;
    }
    boolean ownMark = false;
    try {
      ownMark = UnfinishedMarker.forDeleting(store).place(store, id);
      if (!PinState.CONDEMNED.seal(store, id) && catalog.isCommitted(id)) {
        return yieldToPin(id, ownMark);
      }
    } catch (WriteRefusedException e) {
      // Nothing was sealed, so nothing has kept a pin out since the first look.
      if (PinState.read(store, id) == PinState.PINNED && catalog.isCommitted(id)) {
        return yieldToPin(id, ownMark);
      }
      makeRoom(id, Layout.manifest(id));
    }
    removeAll(id);
    return true;
  }

  private boolean yieldToPin(String id, boolean ownMark) throws IOException {
    if (ownMark) {
      store.blobs().delete(Layout.mark(id));
    }
    return false;
  }

  /**
   * Removes an unfinished checkpoint. Its writer may be alive and about to commit. That writer
   * looks at the fate after committing, and this looks for a commit after condemning, so one of the
   * two sees the other.
   *
   * @return false if the checkpoint turned out to be committed, and was left
   */
  public boolean sweep(String id) throws IOException {
    if (catalog.isCommitted(id)) {
      return false;
    }
    try {
      PinState.CONDEMNED.seal(store, id);
    } catch (WriteRefusedException e) {
      // Losing its mark stops a writer just as well.
      makeRoom(id, Layout.mark(id));
    }
    if (catalog.isCommitted(id)) {
      return false;
    }
    for (PendingUpload upload : store.pendingUploads()) {
      if (upload.key().startsWith(Layout.files(id))) {
        upload.abort();
      }
    }
    removeAll(id);
    return true;
  }

  /** A full disk is when deleting matters most, so it goes ahead even if no trace can be left. */
  private void makeRoom(String id, String key) throws IOException {
    // A disk that is failing, rather than full, must stop this before the only trace is gone.
    store.backend().sync(Layout.directory(id));
    store.blobs().delete(key);
    try {
      PinState.CONDEMNED.seal(store, id);
    } catch (WriteRefusedException stillFull) {
      // A kill from here on leaves files that only an explicit delete, or rm -r, removes.
    }
  }

  /** Removes everything under an id. If something cannot be removed, the traces stay. */
  public void removeAll(String id) throws IOException {
    store.blobs().delete(Layout.manifest(id));
    List<String> left = contents(id);
    // A second round takes what a racing writer or annotator added during the first.
    for (int round = 0; round < 2 && !left.isEmpty(); round++) {
      store.backend().delete(left);
      left = contents(id);
    }
    if (!left.isEmpty()) {
      throw new IOException(
          "%s is no longer a checkpoint, but %s could not be removed; a process may have it open. Delete it again later"
              .formatted(store.describe(id), left.get(0)));
    }
    // In this order, a writer that finds no fate and then its own mark knows that it was not swept.
    store.blobs().delete(Layout.mark(id));
    store.blobs().delete(PinState.key(id));
  }

  private List<String> contents(String id) throws IOException {
    Set<String> traces = Set.of(Layout.mark(id), PinState.key(id));
    return store.blobs().keysUnder(Layout.directory(id)).stream()
        .filter(key -> !traces.contains(key))
        .toList();
  }
}
