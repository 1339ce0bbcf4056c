package dev.cairn.internal.run;

import dev.cairn.CommitUnknownException;
import dev.cairn.StaleWriterException;
import dev.cairn.StorageMetadata;
import dev.cairn.internal.commit.CheckpointWriter;
import dev.cairn.internal.commit.DraftFiles;
import dev.cairn.internal.commit.PendingCommit;
import dev.cairn.internal.format.Manifest;
import dev.cairn.internal.format.RunId;
import dev.cairn.internal.retention.Policy;
import dev.cairn.internal.store.Claim;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.task.Io;
import java.io.IOException;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/** The chief's side of a run: it names, commits and rotates the checkpoints, one at a time. */
public final class SeriesWriter {
  private final Claim claim;
  private final OpenStore store;
  private final RunRetention retention;
  private long sequence;
  private @Nullable String continues;

  public SeriesWriter(Claim claim, Policy policy) {
    this.claim = claim;
    this.store = claim.store();
    this.retention = new RunRetention(claim, policy);
    this.sequence = claim.lastSequence();
  }

  public boolean isNewBest(Map<String, Double> metrics) throws IOException {
    return retention.isNewBest(metrics);
  }

  RunRetention retention() {
    return retention;
  }

  public synchronized void continueFrom(String id) {
    continues = id;
  }

  public StorageMetadata save(long step, Io.Task<DraftFiles> writer) throws IOException {
    PendingCommit pending = reserve(step);
    return finish(pending, step, false, writer, manifest -> manifest);
  }

  synchronized PendingCommit reserve(long step) throws IOException {
    claim.check();
    return PendingCommit.ofFresh(
        store, RunId.next(claim.run(), claim.start(), ++sequence, step).id());
  }

  /** Writes the chief's files, lets {@code complete} add those of other ranks, and commits. */
  StorageMetadata finish(
      PendingCommit pending,
      long step,
      boolean shared,
      Io.Task<DraftFiles> writer,
      Io.Mapping<Manifest, Manifest> complete)
      throws IOException {
    StorageMetadata saved;
    try (CheckpointWriter scope =
        new CheckpointWriter(store, pending, describe(pending, step), shared)) {
      writer.run(scope.files());
      saved =
          scope.commit(
              manifest -> {
                Manifest whole = complete.apply(manifest);
                claim.check();
                return whole.committedAt(store.now());
              });
    } catch (CommitUnknownException e) {
      // Its manifest may still land, so its files must stay.
      retention.neverSweep(pending.id());
      throw e;
    } catch (IOException e) {
      throw explain(e);
    }
    continueFrom(saved.storageId());
    retention.afterCommit(saved);
    return saved;
  }

  private synchronized StorageMetadata describe(PendingCommit pending, long step) {
    StorageMetadata.Builder description = StorageMetadata.builder(pending.id()).step(step);
    return (continues == null ? description : description.continues(continues)).build();
  }

  /** A newer writer sweeps this one's unfinished files, which shows here as any kind of failure. */
  private IOException explain(IOException failure) {
    try {
      if (!(failure instanceof StaleWriterException)) {
        claim.check();
      }
    } catch (StaleWriterException stale) {
      stale.addSuppressed(failure);
      return stale;
    } catch (IOException unreachable) {
      return failure;
    }
    return failure;
  }
}
