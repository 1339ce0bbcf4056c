package dev.cairn;

import dev.cairn.spi.LocalFiles;
import dev.cairn.spi.WriteRefusedException;
import java.io.IOException;
import java.util.List;
import java.util.Optional;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** A writer's hold on one id, from its mark to its manifest. This is the commit protocol. */
final class Reservation {
  private static final Logger log = LoggerFactory.getLogger(Reservation.class);

  private final Root root;
  private final String id;
  private final Mark mark;
  private boolean mayBeCommitted;
  private boolean keepMark;

  private Reservation(Root root, String id) {
    this.root = root;
    this.id = id;
    this.mark = Mark.forWriting(root);
  }

  /** Reserves an id that was made up just now, and so can hold nothing yet. */
  static Reservation ofFresh(Root root, String id) throws IOException {
    Reservation reservation = new Reservation(root, id);
    if (!reservation.mark.place(root, id)) {
      throw taken(root, id, List.of(Layout.MARK));
    }
    return reservation;
  }

  /** Reserves an id that the caller chose. */
  static Reservation ofChosen(Root root, String id) throws IOException {
    // Before: a mark must never land in someone else's directory, which it would turn into debris.
    List<String> before = root.backend().children(Layout.directory(id));
    if (!before.isEmpty()) {
      throw taken(root, id, before);
    }
    Reservation reservation = ofFresh(root, id);
    // After: a rival may have come, committed and removed its own mark in between.
    List<String> after = root.backend().children(Layout.directory(id));
    if (after.contains(Layout.MANIFEST)) {
      root.delete(Layout.mark(id));
      throw taken(root, id, after);
    }
    return reservation;
  }

  private static CheckpointExistsException taken(Root root, String id, List<String> children) {
    boolean unfinished = children.contains(Layout.MARK) && !children.contains(Layout.MANIFEST);
    return new CheckpointExistsException(
        root.describe(id)
            + (unfinished
                ? " is being written or deleted. If that process has died, delete the id to free it"
                : " exists already, and checkpoints are never overwritten. Choose another id"));
  }

  String id() {
    return id;
  }

  String nonce() {
    return mark.nonce();
  }

  /** Publishes files that are all durable by now. */
  void commit(byte[] manifest) throws IOException {
    // After this, a sweep can only have begun once all files were there, and so takes all of them.
    if (Fate.read(root, id) == Fate.CONDEMNED || !mark.isInPlace(root, id)) {
      throw sweptAway();
    }
    boolean won;
    boolean whole;
    try {
      mayBeCommitted = true;
      won = root.create(Layout.manifest(id), manifest);
      whole = won && survivedAnySweep(manifest);
    } catch (WriteRefusedException e) {
      mayBeCommitted = false;
      throw e;
    } catch (IOException e) {
      throw new CommitUnknownException(
          ("Cannot tell whether %s was committed: %s. Nothing was deleted, and it is either whole"
                  + " or not listed. Check for it when the store answers again")
              .formatted(root.describe(id), LocalFiles.reason(e)),
          e);
    }
    if (!won) {
      throw taken(root, id, List.of());
    } else if (!whole) {
      root.delete(Layout.manifest(id));
      mayBeCommitted = false;
      throw sweptAway();
    }
  }

  private void removeMark() {
    try {
      root.delete(Layout.mark(id));
    } catch (IOException e) {
      log.warn(
          "{} is committed, but its mark remains: {}", root.describe(id), LocalFiles.reason(e));
    }
  }

  /** A sweeper that is at work has condemned the id, and one that is done has removed the mark. */
  private boolean survivedAnySweep(byte[] manifest) throws IOException {
    if (Fate.read(root, id) == Fate.CONDEMNED) {
      throw new IOException("another process began to delete it during the commit");
    } else if (mark.isInPlace(root, id)) {
      removeMark();
      return true;
    }
    Catalog catalog = new Catalog(root);
    return catalog.hasAllFiles(ManifestJson.decode(manifest, id)) && catalog.isCommitted(id);
  }

  private IOException sweptAway() {
    return new IOException(
        root.describe(id) + " was deleted by another process while it was being written");
  }

  /** Makes a discard remove only the files, and leave the rest to a later sweep. */
  void keepMarkOnDiscard() {
    keepMark = true;
  }

  boolean mayBeCommitted() {
    return mayBeCommitted;
  }

  /** Removes what was written, unless it may be committed or the id has passed to someone else. */
  void discard() throws IOException {
    if (mayBeCommitted) {
      return;
    }
    Optional<Mark> current = Mark.read(root, id);
    if (keepMark && current.equals(Optional.of(mark))) {
      root.deleteUnder(Layout.files(id));
    } else if (current.isPresent() ? current.get().equals(mark) : retakeId()) {
      new Deleter(root).removeAll(id);
    }
  }

  /** After a sweep, files written since then are still this writer's to remove. */
  private boolean retakeId() throws IOException {
    if (!mark.place(root, id)) {
      return false;
    } else if (new Catalog(root).isCommitted(id)) {
      root.delete(Layout.mark(id));
      return false;
    }
    return true;
  }
}
