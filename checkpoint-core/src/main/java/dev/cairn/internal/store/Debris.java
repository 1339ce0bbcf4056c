package dev.cairn.internal.store;

import dev.cairn.CorruptCheckpointException;
import dev.cairn.internal.format.Layout;
import java.io.IOException;
import java.nio.file.FileSystemLoopException;

/**
 * Tells what a directory without a manifest is: Cairn's own debris, or something to leave alone.
 */
public final class Debris {
  private final OpenStore store;

  public Debris(OpenStore store) {
    this.store = store;
  }

  /** Returns whether this root's own writer or deleter left what is under an uncommitted id. */
  public boolean isOwn(String id) throws IOException {
    return UnfinishedMarker.read(store, id).filter(mark -> mark.belongsTo(store)).isPresent()
        || Notes.read(store, id).touched()
        || (Abandonment.exists(store, id)
            && !store.backend().children(Layout.directory(id)).isEmpty());
  }

  /** Returns whether there are files that no manifest, mark or record accounts for. */
  public boolean hasLostManifest(String id) throws IOException {
    // A listing is no snapshot, and a commit in between could hide both blobs from it. So look
    // again, in the order in which they come and go.
    return store.backend().children(Layout.directory(id)).contains(Layout.FILES)
        && UnfinishedMarker.read(store, id).isEmpty()
        && !new Catalog(store).isCommitted(id)
        && !Notes.read(store, id).touched()
        && UnfinishedMarker.read(store, id).isEmpty()
        && !store.backend().children(Layout.files(id)).isEmpty()
        && !Abandonment.exists(store, id);
  }

  /** Returns whether an id is a symbolic link, behind which a moved checkpoint would go unseen. */
  public boolean isLink(String id) throws IOException {
    try {
      store.backend().localPath(Layout.directory(id));
      return false;
    } catch (FileSystemLoopException e) {
      return true;
    }
  }

  public CorruptCheckpointException lostManifest(String id) {
    return new CorruptCheckpointException(
        Layout.MANIFEST + " in " + store.describe(id) + " is missing, or is still being copied in");
  }
}
