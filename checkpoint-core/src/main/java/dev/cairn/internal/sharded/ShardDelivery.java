package dev.cairn.internal.sharded;

import static java.util.Objects.requireNonNull;

import dev.cairn.CheckpointNotFoundException;
import dev.cairn.CommitUnknownException;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.StorageMetadata;
import dev.cairn.internal.commit.DraftFiles;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.ManifestJson;
import dev.cairn.internal.ranks.Membership;
import dev.cairn.internal.ranks.PollDeadline;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.store.Abandonment;
import dev.cairn.internal.store.Catalog;
import dev.cairn.internal.store.CatalogEntry;
import dev.cairn.internal.store.Notes;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.store.UnfinishedMarker;
import dev.cairn.internal.task.Io;
import dev.cairn.spi.WriteRefusedException;
import java.io.IOException;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/**
 * The part of a rank other than the chief in a sharded save. Once its receipt may have arrived, the
 * outcome is the chief's to decide: this rank repeats that verdict, or says that it does not know.
 */
public record ShardDelivery(OpenStore store, String id, Membership membership) {

  private static final String BEING_DELETED = "another process has begun to delete it";

  /** What became of the save, as opposed to what became of one look at the store. */
  private record Verdict(
      @Nullable StorageMetadata saved, @Nullable IOException failure, boolean tidy) {
    static Optional<Verdict> failed(IOException failure) {
      return Optional.of(new Verdict(null, failure, false));
    }
  }

  private OpenStore patient() {
    return membership.patient();
  }

  public StorageMetadata deliver(Io.Task<DraftFiles> writer) throws IOException {
    ShardMessages messages = new ShardMessages(patient(), id);
    String receipt = messages.key(ShardMessages.receipt(membership.ranks().rank()));
    String failure = ShardMessages.failure(membership.ranks().rank());
    boolean sent = false;
    boolean reported = false;
    try {
      byte[] part = write(writer);
      sent = true;
      patient().blobs().create(receipt, part);
    } catch (IOException | RuntimeException e) {
      messages.report(failure, e);
      reported = true;
      if (!sent || e instanceof WriteRefusedException) {
        throw e;
      }
    }
    Verdict verdict = awaitVerdict(messages);
    if (verdict.saved() == null) {
      throw requireNonNull(verdict.failure());
    }
    // A repeated request can have put a message back after the chief removed it.
    if (reported || !verdict.tidy()) {
      store.tidy(receipt, () -> store.backend().delete(List.of(receipt, messages.key(failure))));
    }
    return verdict.saved();
  }

  private byte[] write(Io.Task<DraftFiles> writer) throws IOException {
    // The mark shows that this rank sees the chief's store, and not a local directory of that name.
    PollDeadline deadline = membership.deadline(1);
    while (!patient().backend().children(Layout.directory(id)).contains(Layout.MARK)) {
      if (deadline.isTimeForACloserLook()) {
        checkStillComing(deadline);
      }
      if (!deadline.pause()) {
        throw deadline.timedOut(
            List.of(0), "to begin " + store.describe(id) + ". Do all ranks use the same store?");
      }
    }
    try (DraftFiles files = new DraftFiles(store, StorageMetadata.builder(id).build(), true)) {
      writer.run(files);
      return ManifestJson.encode(files.seal(""));
    }
  }

  private void checkStillComing(PollDeadline deadline) throws IOException {
    if (Abandonment.exists(patient(), id)) {
      throw notCommitted("it was given up, and has been removed");
    } else if (deadline.isGettingLong()) {
      new ShardMessages(patient(), id).checkCurrent();
    }
    if (patient().backend().localPath("").isPresent()) {
      // NFS remembers that the directory was not found, until its parent is listed.
      patient().backend().names("");
    }
  }

  private Verdict awaitVerdict(ShardMessages messages) throws CommitUnknownException {
    // The chief waits one time-out for the slowest rank, and its verdict says more than ours would.
    PollDeadline deadline = membership.deadline(2);
    try {
      deadline.letOthersCatchUp();
      do {
        Optional<Verdict> verdict = look(messages, deadline.isTimeForACloserLook());
        if (verdict.isPresent()) {
          return verdict.get();
        } else if (deadline.isGettingLong() && deadline.isTimeForACloserLook()) {
          messages.checkCurrent();
        }
      } while (deadline.pause());
      throw deadline.timedOut(List.of(0), "to commit it");
    } catch (IOException e) {
      throw unknown(LocalFiles.reason(e), e);
    }
  }

  private Optional<Verdict> look(ShardMessages messages, boolean closely) throws IOException {
    if (!closely) {
      // The chief removes the receipts before it commits, so one listing mostly shows that it has
      // not.
      Set<String> names = messages.names();
      if (names.contains(ShardMessages.PARTS) && !names.contains(ShardMessages.ABORTED)) {
        return Optional.empty();
      }
    }
    List<String> children = patient().backend().children(Layout.directory(id));
    // A listing is no snapshot, so the mark's absence counts only with a second look.
    if ((children.contains(Layout.MANIFEST) || !children.contains(Layout.MARK))
        && (UnfinishedMarker.read(patient(), id).isEmpty()
            || (closely && new Catalog(patient()).isCommitted(id)))) {
      return settled(!children.contains(Layout.RANKS));
    }
    Set<String> names = children.contains(Layout.RANKS) ? messages.names() : Set.of();
    if (names.contains(ShardMessages.ABORTED)) {
      return Verdict.failed(notCommitted(messages.reasonIn(ShardMessages.ABORTED)));
    } else if (names.contains(ShardMessages.UNKNOWN)) {
      return Verdict.failed(
          new CommitUnknownException(
              "The chief says: " + messages.reasonIn(ShardMessages.UNKNOWN)));
    } else if (children.contains(Layout.NOTES) && Notes.read(patient(), id).deleting()) {
      // A sweep takes the messages too.
      return Verdict.failed(unknown(BEING_DELETED, null));
    }
    return Optional.empty();
  }

  private Optional<Verdict> settled(boolean tidy) throws IOException {
    try {
      CatalogEntry entry = new Catalog(patient()).inspect(id, null);
      return entry.notes().deleting()
          ? Verdict.failed(unknown(BEING_DELETED, null))
          : Optional.of(new Verdict(entry.metadata(), null, tidy));
    } catch (CheckpointNotFoundException | CorruptCheckpointException e) {
      return Verdict.failed(
          Abandonment.exists(patient(), id)
              ? notCommitted("it was given up, and has been removed")
              : unknown(LocalFiles.reason(e), e));
    }
  }

  private IOException notCommitted(String reason) {
    return new IOException(store.describe(id) + " was not committed: " + reason);
  }

  private CommitUnknownException unknown(String reason, @Nullable IOException cause) {
    return new CommitUnknownException(
        "Rank %s cannot tell whether %s was committed: %s"
            .formatted(membership.ranks().rank(), store.describe(id), reason),
        cause);
  }
}
