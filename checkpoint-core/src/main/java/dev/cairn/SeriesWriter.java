package dev.cairn;

import java.io.IOException;
import org.jspecify.annotations.Nullable;

/** The chief's side of a run: it names, commits and rotates the checkpoints, one at a time. */
final class SeriesWriter {
  private final Claim claim;
  private final Root root;
  private final Housekeeper housekeeper;
  private long sequence;
  private @Nullable String continues;

  SeriesWriter(Claim claim, RetentionPolicy policy) {
    this.claim = claim;
    this.root = claim.root();
    this.housekeeper = new Housekeeper(claim, policy);
    this.sequence = claim.lastSequence();
  }

  Claim claim() {
    return claim;
  }

  Housekeeper housekeeper() {
    return housekeeper;
  }

  synchronized void continueFrom(String id) {
    continues = id;
  }

  StorageMetadata save(long step, Run.Writer writer) throws IOException {
    Reservation reservation = reserve(step);
    return finish(reservation, step, false, writer, manifest -> manifest);
  }

  synchronized Reservation reserve(long step) throws IOException {
    claim.check();
    return Reservation.ofFresh(root, RunId.next(claim.run(), claim.epoch(), ++sequence, step).id());
  }

  /** Writes the chief's files, lets {@code complete} add those of other ranks, and commits. */
  StorageMetadata finish(
      Reservation reservation,
      long step,
      boolean shared,
      Run.Writer writer,
      StoreScope.BeforeCommit complete)
      throws IOException {
    StorageMetadata saved;
    try (StoreScope scope =
        new StoreScope(root, reservation, describe(reservation, step), shared)) {
      writer.write(scope.files());
      saved =
          scope.commit(
              manifest -> {
                Manifest whole = complete.apply(manifest);
                claim.check();
                return scope.stamp(whole);
              });
    } catch (CommitUnknownException e) {
      // Its manifest may still land, so its files must stay.
      housekeeper.neverSweep(reservation.id());
      throw e;
    } catch (IOException e) {
      throw explain(e);
    }
    continueFrom(saved.storageId());
    housekeeper.afterCommit(saved);
    return saved;
  }

  private synchronized StorageMetadata describe(Reservation reservation, long step) {
    StorageMetadata.Builder description = StorageMetadata.builder(reservation.id()).step(step);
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
