package dev.cairn.internal.save;

import dev.cairn.CommitUnknownException;
import dev.cairn.StaleWriterException;
import dev.cairn.StorageMetadata;
import dev.cairn.UnsupportedFormatException;
import dev.cairn.internal.admin.Copier;
import dev.cairn.internal.commit.CheckpointWriter;
import dev.cairn.internal.commit.Completeness;
import dev.cairn.internal.commit.DraftFiles;
import dev.cairn.internal.commit.FileReuse;
import dev.cairn.internal.commit.PendingCommit;
import dev.cairn.internal.commit.Twins;
import dev.cairn.internal.format.Labels;
import dev.cairn.internal.format.Manifest;
import dev.cairn.internal.format.RunId;
import dev.cairn.internal.io.Events;
import dev.cairn.internal.read.OpenCheckpoint;
import dev.cairn.internal.resume.ResumeCandidates;
import dev.cairn.internal.retention.Policy;
import dev.cairn.internal.retention.RunRetention;
import dev.cairn.internal.store.Claim;
import dev.cairn.internal.store.History;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.task.Io;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** The chief's side of a run: it names, commits and rotates the checkpoints, one at a time. */
public final class SeriesWriter {
  private final Claim claim;
  private final OpenStore store;
  private final RunRetention retention;
  private final boolean repeats;
  private final Consumer<StorageMetadata> onCommit;
  private final UnsavedMeasurements measurements = new UnsavedMeasurements();
  private volatile @Nullable StorageMetadata lastCommit;
  private long sequence;
  private @Nullable String continues;
  private volatile Set<String> filesBefore = Set.of();
  private @Nullable String justResumed;
  private boolean hasCommitted;

  /**
   * Writes under a claim.
   *
   * @param repeats whether a save is repeated if its commit is unknown, so that its files need not
   *     stay
   * @param onCommit hears of a commit before anything is deleted
   */
  public SeriesWriter(
      Claim claim,
      Policy policy,
      Events events,
      boolean repeats,
      Consumer<StorageMetadata> onCommit) {
    this.repeats = repeats;
    this.onCommit = onCommit;
    this.claim = claim;
    this.store = claim.store();
    this.retention = new RunRetention(claim, policy, events);
    this.sequence = claim.lastSequence();
  }

  public RunRetention retention() {
    return retention;
  }

  public UnsavedMeasurements measurements() {
    return measurements;
  }

  /**
   * Stores what was measured after the last commit, at its step or before. A restart measures the
   * rest again.
   */
  public void storeLateMeasurements(OpenStore view) {
    StorageMetadata last = lastCommit;
    if (last != null) {
      measurements.stored(storeMeasurements(view, last));
    }
  }

  /** Returns those that need not be stored again if the commit succeeds. */
  private List<StorageMetadata> storeMeasurements(OpenStore view, StorageMetadata commit) {
    List<StorageMetadata> due = measurements.dueAt(commit);
    return new History(view).recordMeasured(commit, due) ? due : List.of();
  }

  public synchronized void resumed(StorageMetadata checkpoint) {
    measurements.forgetAfter(checkpoint);
    if (checkpoint.run().equals(Optional.of(claim.run()))) {
      lastCommit = checkpoint;
    }
    continueFrom(checkpoint);
    justResumed = hasCommitted ? null : checkpoint.storageId();
  }

  private synchronized void continueFrom(StorageMetadata checkpoint) {
    continues = checkpoint.storageId();
    filesBefore = checkpoint.resources().keySet();
  }

  private void catchUp() {
    String resumed;
    synchronized (this) {
      resumed = justResumed;
      justResumed = null;
    }
    if (resumed != null) {
      retention.catchUp(resumed);
    }
  }

  private synchronized boolean isFirstCommit() {
    boolean first = !hasCommitted;
    hasCommitted = true;
    return first;
  }

  /** Saves the chief's files alone, in a job of this many ranks. */
  public StorageMetadata save(String id, long step, int ranks, Io.Task<DraftFiles> writer)
      throws IOException {
    return finish(
        reserve(id, store),
        step,
        false,
        writer,
        manifest -> {
          if (ranks > 1) {
            Completeness.checkNotOneShare(manifest.files().keySet(), filesBefore, ranks);
          }
          return manifest;
        });
  }

  /** Commits a copy of a checkpoint as the newest of the series, and deletes nothing. */
  public StorageMetadata commitCopyOf(OpenCheckpoint source) throws IOException {
    StorageMetadata original = source.metadata();
    long step = original.step().orElse(0);
    String newest = newestFinite();
    continueFrom(original);
    Io.Task<DraftFiles> copy =
        files -> {
          files.describe(
              description -> {
                original.labels().forEach(description::label);
                original.metrics().forEach(description::metric);
                original.framework().ifPresent(description::framework);
                original.format().ifPresent(description::format);
                description.label(Labels.COPY_OF, source.id());
              });
          files.reuse().keepApartFrom(() -> newest, new Twins());
          if (source.store().location().equals(store.location())) {
            Copier.copyFiles(source, files);
          } else {
            files.reuse().takeBack(source);
          }
        };
    return announce(commit(reserve(step), step, false, copy, manifest -> manifest));
  }

  /** Returns what a resume would try after the next commit. */
  private String newestFinite() throws IOException {
    try {
      return ResumeCandidates.newestFirst(store, claim.run())
          .quietly()
          .peek()
          .map(OpenCheckpoint::id)
          .orElse("");
    } catch (UnsupportedFormatException e) {
      return FileReuse.UNKNOWN_FALLBACK;
    }
  }

  /**
   * Returns the checkpoint that a resume would try after one with this description, or an empty id
   * if none would be kept. It makes no request.
   */
  public String fallbackOf(StorageMetadata next) {
    return retention
        .newestBeside(next.toBuilder().createdAt(store.now()).build())
        .orElseGet(this::previous);
  }

  private synchronized String previous() {
    return Objects.requireNonNullElse(
        continues, claim.lastSequence() == 0 ? "" : FileReuse.UNKNOWN_FALLBACK);
  }

  public synchronized String nextId(long step) {
    return RunId.next(claim.run(), claim.start(), ++sequence, step).id();
  }

  public PendingCommit reserve(long step) throws IOException {
    return reserve(nextId(step), store);
  }

  /** Reserves an id. If other ranks know it already, the view must not give up easily. */
  public PendingCommit reserve(String id, OpenStore view) throws IOException {
    claim.in(view).check();
    return PendingCommit.ofFresh(store, id, view);
  }

  /** Writes the chief's files, lets {@code complete} add those of other ranks, and commits. */
  public StorageMetadata finish(
      PendingCommit pending,
      long step,
      boolean shared,
      Io.Task<DraftFiles> writer,
      Io.Mapping<Manifest, Manifest> complete)
      throws IOException {
    catchUp();
    return committed(
        commit(pending, step, shared, writer, own -> checked(complete.apply(own), shared)));
  }

  private Manifest checked(Manifest whole, boolean shared) throws IOException {
    Completeness.checkNotEmpty(whole.files().keySet());
    Completeness.check(store, whole);
    if (shared) {
      Completeness.checkMerged(whole.files().keySet());
    }
    return whole;
  }

  private StorageMetadata commit(
      PendingCommit pending,
      long step,
      boolean shared,
      Io.Task<DraftFiles> writer,
      Io.Mapping<Manifest, Manifest> complete)
      throws IOException {
    StorageMetadata saved;
    List<StorageMetadata> measured = new ArrayList<>();
    try (CheckpointWriter scope =
        new CheckpointWriter(store, pending, describe(pending, step), shared)) {
      try {
        writer.run(scope.files());
        saved =
            scope.commit(
                manifest -> {
                  Manifest whole = complete.apply(manifest);
                  measured.addAll(storeMeasurements(store, whole.metadata()));
                  claim.check();
                  return whole.committedAt(store.now());
                });
      } catch (IOException | IllegalArgumentException e) {
        if (e instanceof IllegalArgumentException
            || e.getCause() instanceof IllegalArgumentException) {
          scope.refused();
        }
        throw e;
      }
    } catch (CommitUnknownException e) {
      // Its manifest may still land, so its files must stay.
      if (!repeats) {
        retention.neverSweep(pending.id());
      }
      throw e;
    } catch (IOException e) {
      throw explain(e);
    }
    measurements.stored(measured);
    lastCommit = saved;
    return saved;
  }

  /**
   * The one way in which a save succeeds. The mirror and the history hear of it before anything is
   * deleted.
   */
  StorageMetadata committed(StorageMetadata saved) throws StaleWriterException {
    retention.afterCommit(announce(saved));
    return saved;
  }

  private StorageMetadata announce(StorageMetadata saved) {
    continueFrom(saved);
    onCommit.accept(saved);
    if (isFirstCommit()) {
      new History(store).recordFirst(saved.storageId());
    }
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
