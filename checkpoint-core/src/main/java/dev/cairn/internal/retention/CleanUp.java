package dev.cairn.internal.retention;

import dev.cairn.CheckpointNotFoundException;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.UnsupportedFormatException;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.Names;
import dev.cairn.internal.shared.Durations;
import dev.cairn.internal.store.Abandonment;
import dev.cairn.internal.store.Catalog;
import dev.cairn.internal.store.Deleter;
import dev.cairn.internal.store.Leases;
import dev.cairn.internal.store.Notes;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.store.UnfinishedMarker;
import dev.cairn.internal.task.Io;
import dev.cairn.spi.BlobInfo;
import dev.cairn.spi.PendingUpload;
import java.io.IOException;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** Plans the removal of debris that has lain idle for a grace period. */
public final class CleanUp {
  private final OpenStore store;
  private final Catalog catalog;
  private final Duration grace;
  private final Instant now;

  public CleanUp(OpenStore store, Duration grace) {
    if (grace.isNegative()) {
      throw new IllegalArgumentException("The grace period must not be negative, but is " + grace);
    }
    this.store = store;
    this.catalog = new Catalog(store);
    this.grace = grace;
    this.now = store.now();
  }

  public List<Verdict> plan() throws IOException {
    List<PendingUpload> uploads =
        store.pendingUploads().stream().filter(upload -> owner(upload).isPresent()).toList();
    List<String> ids = catalog.ids().stream().sorted().toList();
    List<Verdict> items = new ArrayList<>();
    store
        .workers()
        .map(ids, id -> inspect(id, uploads))
        .forEach(item -> item.ifPresent(items::add));
    Set<String> active =
        items.stream().filter(Verdict::stays).map(Verdict::name).collect(Collectors.toSet());
    Set<String> going =
        items.stream().filter(item -> !item.stays()).map(Verdict::name).collect(Collectors.toSet());
    for (PendingUpload upload : uploads) {
      String id = owner(upload).orElseThrow();
      if (isIdle(upload.started())
          && !active.contains(id)
          && (going.contains(id) || !mayBeACopys(upload, id))) {
        Io.Call<Boolean> abort =
            () -> {
              upload.abort();
              return true;
            };
        items.add(new Verdict(upload.key(), "an abandoned multipart upload", abort));
      }
    }
    for (String key : Leases.ofReaders(store).lapsed()) {
      Io.Call<Boolean> removal =
          () -> {
            store.blobs().delete(key);
            return true;
          };
      items.add(new Verdict(key, "the lease of a reader that has died", removal));
    }
    return items;
  }

  /** Another tool copies in any order, so the manifest may have arrived before this file. */
  private boolean mayBeACopys(PendingUpload upload, String id) throws IOException {
    List<String> present = store.blobs().keysUnder(Layout.directory(id));
    return !present.isEmpty() && !(present.contains(upload.key()) && catalog.isCommitted(id));
  }

  /** Returns the id that an upload is for, if its key has the shape of one of Cairn's. */
  private static Optional<String> owner(PendingUpload upload) {
    String id = upload.key().split("/", 2)[0];
    return Optional.of(id)
        .filter(unused -> Names.isId(id) && upload.key().startsWith(Layout.files(id)));
  }

  private Optional<Verdict> inspect(String id, List<PendingUpload> uploads) throws IOException {
    Optional<UnfinishedMarker> mark = UnfinishedMarker.read(store, id);
    Notes notes = Notes.read(store, id);
    boolean removing = notes.touched() || Abandonment.exists(store, id);
    if (mark.isEmpty() && !removing) {
      return Optional.empty();
    }
    boolean committed = catalog.isCommitted(id);
    if (committed && notes.deleting()) {
      String reason =
          Notes.hasDeleter(store, id)
              ? "its deletion was begun, but it is still whole. Delete it to finish that"
              : "it is committed, but a removal that raced with that has not ended. A copy can save it";
      return Optional.of(new Verdict(id, reason, null));
    } else if (committed && (mark.isEmpty() || isLaterFormat(id))) {
      return Optional.empty();
    } else if (!committed && !removing && !mark.get().belongsTo(store)) {
      String reason =
          "unfinished, but begun in " + mark.get().root() + ", so it may be a copy in progress";
      return Optional.of(new Verdict(id, reason, null));
    }
    Instant lastChange =
        Stream.concat(
                store.backend().walk(Layout.directory(id)).stream().map(BlobInfo::modified),
                uploads.stream()
                    .filter(u -> u.key().startsWith(Layout.files(id)))
                    .map(PendingUpload::started))
            .max(Comparator.naturalOrder())
            .orElse(now);
    if (!isIdle(lastChange)) {
      String reason = "unfinished, but changed within the last " + Durations.format(grace);
      return committed ? Optional.empty() : Optional.of(new Verdict(id, reason, null));
    }
    Io.Call<Boolean> removal =
        () ->
            UnfinishedMarker.read(store, id).equals(mark)
                && (committed ? unmark(id) : new Deleter(store).sweep(id));
    return Optional.of(
        committed
            ? new Verdict(Layout.mark(id), "a leftover mark on a whole checkpoint", removal)
            : new Verdict(
                id, notes.touched() ? "an unfinished delete" : "an unfinished save", removal));
  }

  /** Whether such a manifest is complete cannot be told, so its mark may still be needed. */
  private boolean isLaterFormat(String id) throws IOException {
    try {
      catalog.manifest(id);
      return false;
    } catch (UnsupportedFormatException
        | CorruptCheckpointException
        | CheckpointNotFoundException e) {
      return e instanceof UnsupportedFormatException;
    }
  }

  private boolean unmark(String id) throws IOException {
    if (!catalog.isCommitted(id)) {
      return false;
    }
    store.blobs().delete(Layout.mark(id));
    return true;
  }

  private boolean isIdle(Instant since) {
    // With no grace at all, a store whose clock runs ahead must not hold things back.
    return grace.isZero() || Duration.between(since, now).compareTo(grace) >= 0;
  }
}
