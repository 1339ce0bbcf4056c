package dev.cairn;

import dev.cairn.spi.PendingUpload;
import dev.cairn.spi.WriteRefusedException;
import java.io.IOException;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.function.Predicate;

/**
 * The one class that removes checkpoints. It marks, removes the manifest, then the files, then the
 * mark, so a kill leaves a whole checkpoint or recognisable debris, and it can always be repeated.
 */
final class Deleter {
  private static final int MARK_ATTEMPTS = 5;

  private final Root root;
  private final Catalog catalog;

  Deleter(Root root) {
    this.root = root;
    this.catalog = new Catalog(root);
  }

  /**
   * Deletes what a user named: a checkpoint, readable or not, or an unfinished one.
   *
   * @return whether there was anything of Cairn's under the id
   */
  boolean delete(String id) throws IOException {
    if (catalog.isCommitted(id)) {
      if (!deleteUnless(id, Notes::pinned)) {
        throw new CheckpointPinnedException(
            root.describe(id) + " is pinned. Unpin it before deleting it");
      }
      return true;
    }
    return Mark.read(root, id).isPresent() && (sweep(id) || delete(id));
  }

  /** Deletes a committed checkpoint, unless its notes say otherwise once it is marked. */
  boolean deleteUnless(String id, Predicate<Notes> spare) throws IOException {
    boolean marked = place(Mark.forDeleting(root), id);
    if ((spare.test(Notes.read(root, id)) || !Fate.CONDEMNED.seal(root, id))
        && catalog.isCommitted(id)) {
      return giveWay(id, marked);
    }
    removeAll(id);
    return true;
  }

  /** A mark that was there before is another deleter's to remove. */
  private boolean giveWay(String id, boolean ownMark) throws IOException {
    if (ownMark) {
      root.delete(Layout.mark(id));
    }
    return false;
  }

  /** A manifest that lands late can be pinned like any other. A full disk has room for neither. */
  private boolean isPinnedAfterAll(String id) throws IOException {
    try {
      return !Fate.CONDEMNED.seal(root, id) && catalog.isCommitted(id);
    } catch (WriteRefusedException e) {
      return false;
    }
  }

  /**
   * Removes an unfinished checkpoint. Its writer may be alive and about to commit, so the mark is
   * taken over first: the writer checks its mark after committing, and this checks for a commit
   * after marking.
   *
   * @return false if the checkpoint turned out to be committed, and was left
   */
  boolean sweep(String id) throws IOException {
    boolean marked = place(Mark.forDeleting(root), id);
    if (catalog.isCommitted(id) || isPinnedAfterAll(id)) {
      return giveWay(id, marked);
    }
    abortUploads(id);
    removeAll(id);
    return true;
  }

  private void abortUploads(String id) throws IOException {
    for (PendingUpload upload : root.pendingUploads()) {
      if (upload.key().startsWith(Layout.files(id))) {
        upload.abort();
      }
    }
  }

  /** Makes sure of a deleter's mark, and returns whether it is this one. */
  private boolean place(Mark mark, String id) throws IOException {
    for (int attempt = 0; attempt < MARK_ATTEMPTS; attempt++) {
      try {
        if (mark.place(root, id)) {
          return true;
        }
      } catch (WriteRefusedException e) {
        // A full disk has no room for a mark, but must still let debris go.
        if (Mark.read(root, id).isPresent() && !catalog.isCommitted(id)) {
          return false;
        }
        throw e;
      }
      Optional<Mark> other = Mark.read(root, id);
      if (other.isPresent() && other.get().isDeleting() && other.get().belongsTo(root)) {
        return false;
      } else if (other.isPresent()) {
        root.delete(Layout.mark(id));
      }
    }
    throw new IOException("Cannot mark " + root.describe(id) + " for deletion: it keeps changing");
  }

  /** Removes a marked checkpoint. If anything cannot be removed, the mark stays. */
  void removeAll(String id) throws IOException {
    root.delete(Layout.manifest(id));
    List<String> left = contents(id);
    // A second round takes what a racing writer or annotator added during the first.
    for (int round = 0; round < 2 && !left.isEmpty(); round++) {
      root.backend().delete(left);
      left = contents(id);
    }
    if (!left.isEmpty()) {
      throw new IOException(
          ("%s is no longer a checkpoint, but %s could not be removed; a process may have it open."
                  + " Delete it again later")
              .formatted(root.describe(id), left.get(0)));
    }
    // Last, because it is what shows a manifest that lands in the meantime for what it is.
    root.delete(Fate.key(id));
    root.delete(Layout.mark(id));
  }

  private List<String> contents(String id) throws IOException {
    Set<String> last = Set.of(Layout.mark(id), Fate.key(id));
    return root.keysUnder(Layout.directory(id)).stream()
        .filter(key -> !last.contains(key))
        .toList();
  }
}
