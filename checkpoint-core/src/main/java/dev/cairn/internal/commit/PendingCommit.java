package dev.cairn.internal.commit;

import dev.cairn.CheckpointExistsException;
import dev.cairn.CommitUnknownException;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.ManifestJson;
import dev.cairn.internal.format.RunId;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.store.Abandonment;
import dev.cairn.internal.store.Aliases;
import dev.cairn.internal.store.Catalog;
import dev.cairn.internal.store.Deleter;
import dev.cairn.internal.store.Notes;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.store.UnfinishedMarker;
import dev.cairn.spi.WriteRefusedException;
import java.io.IOException;
import java.util.List;
import java.util.Optional;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A writer's hold on one id, from its mark to its manifest. This is the writer's side of the
 * {@linkplain dev.cairn.internal.store table of states}.
 */
public final class PendingCommit {
  private static final Logger log = LoggerFactory.getLogger(PendingCommit.class);

  private final OpenStore store;
  private final String id;
  private final UnfinishedMarker mark;
  private boolean mayBeCommitted;
  private boolean keepMark;
  private boolean inherited;

  private PendingCommit(OpenStore store, String id, UnfinishedMarker mark) {
    this.store = store;
    this.id = id;
    this.mark = mark;
  }

  /** Reserves an id that was made up just now, and so can hold nothing yet. */
  public static PendingCommit ofFresh(OpenStore store, String id) throws IOException {
    return ofFresh(store, id, store);
  }

  /** Reserves a made-up id, with the mark going through another view of the store. */
  public static PendingCommit ofFresh(OpenStore store, String id, OpenStore view)
      throws IOException {
    return reserve(store, id, UnfinishedMarker.forWriting(store, false, ""), view);
  }

  private static PendingCommit reserve(
      OpenStore store, String id, UnfinishedMarker mark, OpenStore view) throws IOException {
    PendingCommit pending = new PendingCommit(store, id, mark);
    if (!pending.mark.place(view, id)) {
      throw taken(store, id, List.of(Layout.MARK));
    }
    return pending;
  }

  /** Reserves an id that the caller chose. */
  public static PendingCommit ofChosen(OpenStore store, String id) throws IOException {
    return ofCopy(store, Aliases.refuse(id), "");
  }

  /**
   * Reserves a chosen id for a copy of the manifest with this nonce, and inherits a killed try at
   * it.
   */
  public static PendingCommit ofCopy(OpenStore store, String id, String copyOf) throws IOException {
    // Before: a mark must never land in someone else's directory, which it would turn into debris.
    List<String> before = store.backend().children(Layout.directory(id));
    if (before.contains(Layout.MARK)) {
      Optional<UnfinishedMarker> left = new Succession(store, id).claim(copyOf);
      if (left.isPresent()) {
        PendingCommit heir = new PendingCommit(store, id, left.get());
        heir.inherited = true;
        return heir;
      }
      before = store.backend().children(Layout.directory(id));
    }
    if (!before.isEmpty()) {
      throw taken(store, id, before);
    }
    PendingCommit pending =
        reserve(store, id, UnfinishedMarker.forWriting(store, true, copyOf), store);
    // After: a rival may have come, committed and removed its own mark in between.
    List<String> after = store.backend().children(Layout.directory(id));
    if (after.contains(Layout.MANIFEST)) {
      store.blobs().delete(Layout.mark(id));
      throw taken(store, id, after);
    }
    Abandonment.erase(store, id);
    return pending;
  }

  private static CheckpointExistsException taken(
      OpenStore store, String id, List<String> children) {
    boolean unfinished =
        (children.contains(Layout.MARK) || children.contains(Layout.NOTES))
            && !children.contains(Layout.MANIFEST);
    return new CheckpointExistsException(
        store.describe(id)
            + (unfinished
                ? " is being written or deleted. If that process has died, delete the id to free it"
                : " exists already, and checkpoints are never overwritten. Choose another id"));
  }

  public String id() {
    return id;
  }

  /** Returns whether files of an earlier try may be there. */
  public boolean isInherited() {
    return inherited;
  }

  String nonce() {
    return mark.nonce();
  }

  /** Publishes files that are all durable by now. */
  void commit(byte[] manifest) throws IOException {
    // After this, a sweep can only have begun once all files were there, and so takes all of them.
    if (Notes.read(store, id).touched() || !mark.isInPlace(store, id)) {
      throw sweptAway();
    }
    boolean won;
    boolean whole;
    try {
      mayBeCommitted = true;
      won = store.blobs().create(Layout.manifest(id), manifest);
      whole = won && survivedAnySweep(manifest);
    } catch (WriteRefusedException e) {
      mayBeCommitted = false;
      throw e;
    } catch (IOException e) {
      throw new CommitUnknownException(
          ("Cannot tell whether %s was committed: %s. Nothing was deleted, and it is either whole"
                  + " or not listed. Check for it when the store answers again")
              .formatted(store.describe(id), LocalFiles.reason(e)),
          e);
    }
    if (!won) {
      throw taken(store, id, List.of());
    } else if (!whole) {
      store.blobs().delete(Layout.manifest(id));
      mayBeCommitted = false;
      throw sweptAway();
    }
  }

  private void removeMark() {
    try {
      if (inherited) {
        store.blobs().deleteUnder(Layout.ranks(id));
      }
      store.deletionLock().removeMark(store, id);
    } catch (IOException e) {
      log.warn(
          "{} is committed, but its mark remains: {}", store.describe(id), LocalFiles.reason(e));
    }
  }

  private boolean survivedAnySweep(byte[] manifest) throws IOException {
    if (Notes.read(store, id).deleting()) {
      throw new IOException("another process began to delete it during the commit");
    } else if (mark.isInPlace(store, id)) {
      removeMark();
      return true;
    }
    Catalog catalog = new Catalog(store);
    return catalog.hasAllFiles(ManifestJson.decode(manifest, id)) && catalog.isCommitted(id);
  }

  private IOException sweptAway() {
    return new IOException(
        store.describe(id) + " was deleted by another process while it was being written");
  }

  /** Makes a discard remove only the files, and leave the rest to a later sweep. */
  public void keepMarkOnDiscard() {
    keepMark = true;
  }

  public boolean mayBeCommitted() {
    return mayBeCommitted;
  }

  /**
   * Removes what was written, unless it may be committed or the id has passed to someone else.
   *
   * @param inDoubt whether a write may still land, which a run would take for a damaged checkpoint
   */
  void discard(boolean inDoubt) throws IOException {
    if (mayBeCommitted) {
      return;
    }
    Optional<UnfinishedMarker> current = UnfinishedMarker.read(store, id);
    if (keepMark && current.equals(Optional.of(mark))) {
      store.blobs().deleteUnder(Layout.files(id));
    } else if (current.isPresent() ? current.get().equals(mark) : retakeId()) {
      if (inDoubt && mark.isForNewId() && RunId.parseManaged(id).isPresent()) {
        Abandonment.record(store, id);
      }
      new Deleter(store).removeAll(id);
    }
  }

  /** After a sweep, files written since then are still this writer's to remove. */
  private boolean retakeId() throws IOException {
    if (!mark.place(store, id)) {
      return false;
    } else if (new Catalog(store).isCommitted(id)) {
      store.blobs().delete(Layout.mark(id));
      return false;
    }
    return true;
  }
}
