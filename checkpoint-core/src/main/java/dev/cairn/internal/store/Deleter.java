package dev.cairn.internal.store;

import dev.cairn.CheckpointNotFoundException;
import dev.cairn.CheckpointPinnedException;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.UnsupportedFormatException;
import dev.cairn.internal.format.Json;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.Names;
import dev.cairn.internal.format.RunId;
import dev.cairn.internal.task.Io;
import dev.cairn.spi.PendingUpload;
import dev.cairn.spi.WriteRefusedException;
import java.io.IOException;
import java.nio.file.AccessDeniedException;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeSet;
import java.util.function.Predicate;
import java.util.stream.Stream;

/**
 * The one class that removes checkpoints and their debris. A kill at any point leaves a whole
 * checkpoint or recognisable debris, so it can always be repeated. The {@linkplain
 * dev.cairn.internal.store table of states} says why it cannot win against a commit or a pin.
 */
public final class Deleter {
  private final OpenStore store;
  private final Catalog catalog;
  private final Debris debris;
  private final boolean forWriter;

  public Deleter(OpenStore store) {
    this(store, false);
  }

  /**
   * Returns a deleter. One that works for a run's own writer leaves no {@link RemovalHint}, and
   * does not soon repeat what the store has refused.
   */
  public Deleter(OpenStore store, boolean forWriter) {
    this.forWriter = forWriter;
    this.store = store;
    this.catalog = new Catalog(store);
    this.debris = new Debris(store);
  }

  /**
   * Deletes what a user named: a checkpoint, readable or not, or an unfinished one.
   *
   * @return whether there was anything of Cairn's under the id
   */
  public boolean delete(String id) throws IOException {
    if (catalog.isCommitted(id)) {
      new AliasMover(store).callOffMovesTo(id);
      Predicate<Notes> kept = notes -> notes.keeper().isPresent();
      if (!deleteUnless(id, () -> false, kept, notes -> recordInHistory(id))) {
        throw refusal(id);
      }
      return true;
    }
    boolean ours =
        UnfinishedMarker.read(store, id).isPresent()
            || debris.isOwn(id)
            || (RunId.parseMember(id).isPresent() && debris.hasLostManifest(id));
    if (ours && debris.hasLostManifest(id)) {
      new History(store).recordIfLast(id);
    }
    return ours && (sweep(id) || delete(id));
  }

  private CheckpointPinnedException refusal(String id) throws IOException {
    Notes notes = Notes.read(store, id);
    return new CheckpointPinnedException(
        "%s is %s. %s before deleting it"
            .formatted(
                store.describe(id),
                notes.keeper().orElse("pinned"),
                notes.aliases().isEmpty() ? "Unpin it" : "Move or remove the alias"));
  }

  private boolean recordInHistory(String id) throws IOException {
    try {
      if (RunId.parseMember(id).isPresent()) {
        new History(store).record(catalog.entry(id).metadata());
      }
    } catch (CheckpointNotFoundException
        | CorruptCheckpointException
        | UnsupportedFormatException e) {
      // Nothing is known of it, and it must go all the same.
    }
    new History(store).recordIfLast(id);
    return true;
  }

  /**
   * Deletes a committed checkpoint for retention, unless its notes protect it or somebody reads it.
   *
   * @param spare a further reason in its notes to leave it
   * @param lastStep gets the final notes when nothing else can stop the deletion, and returns false
   *     to call it off
   */
  public boolean deleteUnused(
      String id, Predicate<Notes> spare, Io.Mapping<Notes, Boolean> lastStep) throws IOException {
    // The lease first: a reader that has let go by then has added its metric by then.
    return deleteUnless(
        id,
        () -> Leases.ofReaders(store).isHeld(id),
        spare.or(notes -> notes.protection().isPresent()),
        lastStep);
  }

  private boolean deleteUnless(
      String id,
      Io.Call<Boolean> inUse,
      Predicate<Notes> spare,
      Io.Mapping<Notes, Boolean> lastStep)
      throws IOException {
    throwRecentRefusal(id);
    // An announcement that a kill leaves bars pins and aliases, so none is made in vain.
    if ((spare.test(Notes.read(store, id)) || inUse.call()) && catalog.isCommitted(id)) {
      return false;
    }
    store.deletionLock().check(store, id);
    Optional<String> hint = RemovalHint.key(id).filter(unused -> !forWriter);
    hint.ifPresent(
        key ->
            store.tidy(key, () -> store.blobs().create(key, Json.strings(Map.of("kind", "hint")))));
    boolean deleted =
        announceAndDelete(
            id,
            () -> {
              boolean used = inUse.call();
              Notes notes = Notes.read(store, id);
              return (used || spare.test(notes) || !lastStep.apply(notes))
                  && catalog.isCommitted(id);
            });
    hint.ifPresent(key -> store.tidy(key, () -> store.blobs().delete(key)));
    return deleted;
  }

  private boolean announceAndDelete(String id, Io.Call<Boolean> hasLost) throws IOException {
    String announcement = newAnnouncement(id);
    Io.Action warn = () -> announce(announcement, "deletion");
    boolean announced = isWritten(warn);
    if (withdraws(announcement, hasLost)) {
      return false;
    } else if (!announced) {
      makeRoom(id, Layout.manifest(id), warn);
    }
    try {
      removeAll(id);
    } catch (AccessDeniedException e) {
      // A hold on the manifest has left the checkpoint whole, and it may yet be pinned.
      if (withdraws(announcement, () -> catalog.isCommitted(id))) {
        store.deletionLock().noteRefusal(store, id, e);
      }
      throw e;
    }
    return true;
  }

  private void throwRecentRefusal(String id) throws IOException {
    Optional<IOException> refusal = store.deletionLock().recentRefusal(store, id);
    if (forWriter && refusal.isPresent()) {
      throw refusal.get();
    }
  }

  /**
   * Removes an unfinished checkpoint, whose writer may be alive and about to commit.
   *
   * @return false if the checkpoint turned out to be committed, and was left
   */
  public boolean sweep(String id) throws IOException {
    if (catalog.isCommitted(id)) {
      return false;
    } else if (store.deletionLock().isLocked(store) && removesLastAnnouncements(id)) {
      return true;
    }
    throwRecentRefusal(id);
    store.deletionLock().check(store, id);
    boolean wasSave =
        UnfinishedMarker.read(store, id).filter(UnfinishedMarker::isForNewId).isPresent();
    String announcement = newAnnouncement(id);
    Io.Action warn = () -> announce(announcement, "sweep");
    if (!isWritten(warn)) {
      // Losing its mark stops a writer just as well.
      makeRoom(id, Layout.mark(id), warn);
    }
    if (withdraws(announcement, () -> catalog.isCommitted(id))) {
      return false;
    }
    boolean recorded = !wasSave || Abandonment.record(store, id);
    for (PendingUpload upload : store.pendingUploads()) {
      if (upload.key().startsWith(Layout.files(id))) {
        upload.abort();
      }
    }
    removeAll(id);
    if (!recorded) {
      Abandonment.record(store, id);
    }
    return true;
  }

  /**
   * In a locked store an announcement outlives its deletion, and so would one that was made to
   * sweep it.
   */
  private boolean removesLastAnnouncements(String id) throws IOException {
    Set<String> traces = new TreeSet<>();
    boolean spent =
        contents(id, traces).isEmpty()
            && !traces.isEmpty()
            && !traces.contains(Layout.mark(id))
            && !catalog.isCommitted(id);
    if (spent) {
      removeAnnouncements(traces);
    }
    return spent;
  }

  private void removeAnnouncements(Set<String> keys) throws IOException {
    try {
      store.backend().delete(keys);
    } catch (IOException e) {
      // They are too young to go, and a later sweep takes them.
      if (!DeletionLock.isRefusal(e) || !store.deletionLock().isLocked(store)) {
        throw e;
      }
    }
  }

  /** Takes an announcement back if a pin or a commit has won, or if that cannot be told. */
  private boolean withdraws(String announcement, Io.Call<Boolean> hasLost) throws IOException {
    try {
      if (!hasLost.call()) {
        return false;
      }
    } catch (IOException e) {
      store.tidy(announcement, () -> store.blobs().delete(announcement));
      throw e;
    }
    try {
      store.blobs().delete(announcement);
    } catch (IOException e) {
      store.tidy(announcement, () -> store.blobs().delete(announcement));
      throw e;
    }
    return true;
  }

  private static String newAnnouncement(String id) {
    return Layout.notes(id) + Notes.ANNOUNCEMENT + Names.newNonce();
  }

  private void announce(String key, String kind) throws IOException {
    store.blobs().create(key, Json.strings(Map.of("kind", kind)));
  }

  private static boolean isWritten(Io.Action write) throws IOException {
    try {
      write.run();
      return true;
    } catch (WriteRefusedException e) {
      return false;
    }
  }

  /** A full disk is when deleting matters most, so it goes ahead even if no trace can be left. */
  private void makeRoom(String id, String key, Io.Action leaveTrace) throws IOException {
    // A disk that is failing, rather than full, must stop this before the only trace is gone.
    store.backend().sync(Layout.directory(id));
    store.blobs().delete(key);
    // If it is still full, a kill from here on leaves files that only an explicit delete removes.
    isWritten(leaveTrace);
  }

  /**
   * Removes an id's directory if it holds only empty directories, temporary files and messages of
   * ranks. A kill leaves that just before the first trace is made, or after the last is removed.
   */
  public void removeIfEmpty(String id) throws IOException {
    List<String> keys = store.blobs().keysUnder(Layout.directory(id));
    Predicate<String> worthless =
        key ->
            key.startsWith(Layout.ranks(id))
                || Stream.of(Layout.directory(id), Layout.notes(id))
                    .anyMatch(parent -> key.equals(parent) || key.startsWith(parent + ".cairn-"));
    if (keys.stream().allMatch(worthless)) {
      store.backend().delete(keys);
    }
  }

  /** Removes everything under an id. If something cannot be removed, the traces stay. */
  public void removeAll(String id) throws IOException {
    store.blobs().delete(Layout.manifest(id));
    Set<String> traces = new TreeSet<>();
    List<String> left = contents(id, traces);
    // A second round takes what a racing writer or annotator added during the first.
    for (int round = 0; round < 2 && !left.isEmpty(); round++) {
      store.backend().delete(left);
      left = contents(id, traces);
    }
    if (!left.isEmpty()) {
      throw new IOException(
          "%s is no longer a checkpoint, but %s could not be removed; a process may have it open. Delete it again later"
              .formatted(store.describe(id), left.get(0)));
    }
    if (traces.remove(Layout.mark(id))) {
      store.blobs().delete(Layout.mark(id));
    }
    removeAnnouncements(traces);
  }

  /** Lists what is under an id, but adds the mark and the announcements to the traces instead. */
  private List<String> contents(String id, Set<String> traces) throws IOException {
    List<String> keys = store.blobs().keysUnder(Layout.directory(id));
    String notes = Layout.notes(id);
    keys.stream()
        .filter(
            key ->
                key.equals(Layout.mark(id))
                    || (key.startsWith(notes)
                        && Notes.isAnnouncement(key.substring(notes.length()))))
        .forEach(traces::add);
    return keys.stream().filter(key -> !traces.contains(key)).toList();
  }
}
