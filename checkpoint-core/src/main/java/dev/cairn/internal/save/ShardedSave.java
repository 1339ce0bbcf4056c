package dev.cairn.internal.save;

import static java.util.Objects.requireNonNull;

import dev.cairn.StaleWriterException;
import dev.cairn.StorageMetadata;
import dev.cairn.internal.commit.DraftFiles;
import dev.cairn.internal.commit.PendingCommit;
import dev.cairn.internal.ranks.Membership;
import dev.cairn.internal.ranks.RankGroup;
import dev.cairn.internal.sharded.ShardCollector;
import dev.cairn.internal.sharded.ShardDelivery;
import dev.cairn.internal.sharded.ShardMessages;
import dev.cairn.internal.store.Catalog;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.task.Io;
import java.io.IOException;
import java.util.List;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/**
 * One rank's part in a checkpoint that all ranks write. Only the id is agreed through the
 * collective. Delivery goes through the store, so it can run off the training thread, and the chief
 * can name the rank that is missing.
 */
final class ShardedSave {
  private static final String NO_ROOM = " without room";

  private final OpenStore store;
  private final Membership membership;
  private final @Nullable SeriesWriter chief;
  private final long step;
  private volatile String id = "";
  private boolean saved;
  private String fallback = "";
  private @Nullable PendingCommit pending;

  ShardedSave(OpenStore store, Membership membership, @Nullable SeriesWriter chief, long step) {
    this.store = store;
    this.membership = membership;
    this.chief = chief;
    this.step = step;
  }

  String id() {
    return id;
  }

  /** Returns the checkpoint with which this one must share no file. */
  String fallback() {
    return fallback;
  }

  /**
   * Agrees on the id with the other ranks, or returns false if one of them has no room for its
   * snapshot.
   *
   * @param reserveNow whether the caller's thread may wait for the store
   */
  boolean agree(boolean room, boolean reserveNow) throws IOException {
    RankGroup group = membership.group().in("saveOnAllRanks");
    String[] decision;
    try {
      decision =
          group
              .decide(step + (room ? "" : NO_ROOM), said -> decide(said, reserveNow))
              .split("/", -1);
    } catch (IOException | RuntimeException e) {
      // The other ranks may have heard the id all the same.
      tellOthers(e);
      throw e;
    }
    id = decision[0];
    if (id.isEmpty() && !decision[1].isEmpty()) {
      throw new IOException(
          "The ranks want to save different steps into one checkpoint: " + decision[1]);
    }
    fallback = decision[1];
    return !id.isEmpty();
  }

  void agreeOrFail(boolean reserveNow) throws IOException {
    if (!agree(true, reserveNow)) {
      throw new IOException(
          "Another rank saves step "
              + step
              + " from live state in the background, and this one does not");
    }
  }

  /** Has the next {@link #write} try under another id, on which the ranks have agreed. */
  void startOver(String newId) {
    id = newId;
    pending = null;
  }

  /**
   * Has the next {@link #write} accept the commit that another rank has seen, and this one has not.
   */
  void wasSaved() {
    saved = true;
  }

  /**
   * Returns the id and the fallback, with a slash between them. With no id, it has the steps if
   * they differ.
   */
  private String decide(List<String> said, boolean reserveNow) throws IOException {
    List<String> steps = said.stream().map(each -> each.replace(NO_ROOM, "")).toList();
    if (Set.copyOf(steps).size() > 1) {
      return "/" + steps;
    } else if (!said.equals(steps)) {
      return "/";
    }
    SeriesWriter writer = requireNonNull(chief);
    pending = reserveNow ? writer.reserve(step) : null;
    String next = pending != null ? pending.id() : writer.nextId(step);
    return next + "/" + writer.fallbackOf(StorageMetadata.builder(next).step(step).build());
  }

  StorageMetadata write(Io.Task<DraftFiles> writer) throws IOException {
    if (saved) {
      StorageMetadata found = new Catalog(membership.patient()).manifest(id).metadata();
      return chief == null ? found : chief.committed(found);
    } else if (chief == null) {
      return new ShardDelivery(store, id, membership).deliver(writer);
    } else if (pending == null) {
      pending = chief.reserve(id, membership.patient());
    }
    // A slow rank may write on after a failure. The mark keeps what it leaves recognisable.
    pending.keepMarkOnDiscard();
    try {
      return chief.finish(
          pending,
          step,
          true,
          writer,
          new ShardCollector(membership.patient(), id, membership)::collect);
    } catch (IOException | RuntimeException e) {
      tellOthers(e);
      throw e;
    }
  }

  private void tellOthers(Exception failure) {
    if (pending != null && !pending.mayBeCommitted()) {
      new ShardMessages(membership.patient(), pending.id()).report(ShardMessages.ABORTED, failure);
    } else if (pending != null && !(failure instanceof StaleWriterException)) {
      new ShardMessages(membership.patient(), pending.id()).report(ShardMessages.UNKNOWN, failure);
    }
  }
}
