package dev.cairn;

import dev.cairn.internal.admin.Copier;
import dev.cairn.internal.admin.DeterminedImport;
import dev.cairn.internal.admin.Diagnosis;
import dev.cairn.internal.admin.Slimming;
import dev.cairn.internal.admin.Verification;
import dev.cairn.internal.commit.PendingCommit;
import dev.cairn.internal.format.Names;
import dev.cairn.internal.format.RunId;
import dev.cairn.internal.io.Interrupts;
import dev.cairn.internal.read.OpenCheckpoint;
import dev.cairn.internal.retention.CleanUp;
import dev.cairn.internal.retention.StorePlan;
import dev.cairn.internal.run.Rollback;
import dev.cairn.internal.shared.Backends;
import dev.cairn.internal.store.Annotator;
import dev.cairn.internal.store.Deleter;
import dev.cairn.internal.store.History;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.store.Survey;
import dev.cairn.spi.Backend;
import dev.cairn.spi.StoreUri;
import java.io.Closeable;
import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.UUID;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/**
 * A set of checkpoints, by id, under one root. After a kill at any instant a checkpoint is whole or
 * not listed, and no byte that fails its checksum is handed back as good.
 *
 * <pre>{@code
 * try (StorageManager storage = StorageManager.open("s3://bucket/exp-7")) {
 *   StorageMetadata saved;
 *   try (StoreScope scope = storage.storePath()) {
 *     Files.writeString(scope.path().resolve("root.txt"), "root file");
 *     saved = scope.step(1200).commit();
 *   }
 *   try (RestoreScope scope = storage.restorePath(saved)) {
 *     Files.readString(scope.path().resolve("root.txt"));
 *   }
 * }
 * }</pre>
 *
 * <p>It is thread-safe, and any number of processes can share a root. A method that takes an id
 * throws {@link IllegalArgumentException} for text that cannot be one, and, unless it says
 * otherwise, {@link CheckpointNotFoundException} if there is no such checkpoint. For a job that
 * saves again and again, put a {@link Run} on top.
 */
public class StorageManager implements Closeable {
  private final OpenStore store;

  /** For a backend's typed entry point. The manager closes the backend. */
  protected StorageManager(Backend backend, StorageOptions options) {
    this.store = options.open(backend);
  }

  /**
   * Opens a store at a plain path, or at a {@code file://}, {@code s3://} or {@code gs://} URI.
   * Nothing is created until the first write.
   *
   * @throws IllegalArgumentException if the URI is malformed, or its backend is not on the
   *     classpath
   */
  public static StorageManager open(String uri) throws IOException {
    return open(uri, StorageOptions.defaults());
  }

  /** Opens a store, as {@link #open(String)} does, with options. */
  public static StorageManager open(String uri, StorageOptions options) throws IOException {
    return of(Backends.open(StoreUri.parse(uri)), options);
  }

  /** Returns a manager over a backend, which it closes when it is closed. */
  public static StorageManager of(Backend backend) {
    return of(backend, StorageOptions.defaults());
  }

  /** Returns a manager over a backend, with options. */
  public static StorageManager of(Backend backend, StorageOptions options) {
    return new StorageManager(backend, options);
  }

  /** Returns the root's URI, which holds no credentials. */
  public final String location() {
    return store.location();
  }

  /** Starts a checkpoint under a new random id. */
  public final StoreScope storePath() throws IOException {
    return Interrupts.during(
        () -> new StoreScope(store, PendingCommit.ofFresh(store, UUID.randomUUID().toString())));
  }

  /**
   * Starts a checkpoint under the caller's id: one path segment of at most 160 bytes that does not
   * start with {@code _} or {@code .}.
   *
   * @throws CheckpointExistsException if anything has that name, or someone else is writing it
   */
  public final StoreScope storePath(String storageId) throws IOException {
    return Interrupts.during(
        () -> new StoreScope(store, PendingCommit.ofChosen(store, Names.checkId(storageId))));
  }

  /**
   * Stores a copy of a directory. For an id or metadata, see {@link StoreScope#addAll}.
   *
   * @throws CommitUnknownException if the store's answer to the commit was lost
   * @throws IOException if the directory cannot be read or stored. Nothing was committed.
   */
  public final StorageMetadata store(Path directory) throws IOException {
    try (StoreScope scope = storePath()) {
      return scope.addAll(directory).commit();
    }
  }

  /**
   * Opens a checkpoint, to stream it, verify it or restore part of it. Only the manifest is read.
   *
   * @throws CorruptCheckpointException if the manifest is damaged
   * @throws UnsupportedFormatException if it is in a later format
   */
  public final Checkpoint checkpoint(String storageId) throws IOException {
    return Interrupts.during(
        () -> new Checkpoint(new OpenCheckpoint(store, Names.checkId(storageId))));
  }

  /** Verifies a checkpoint and presents it as a directory. See {@link Checkpoint#restorePath()}. */
  public final RestoreScope restorePath(String storageId) throws IOException {
    return checkpoint(storageId).restorePath();
  }

  /** Verifies a checkpoint and presents it as a directory. */
  public final RestoreScope restorePath(StorageMetadata metadata) throws IOException {
    return restorePath(metadata.storageId());
  }

  /**
   * Returns the committed checkpoints, oldest first. Those of one run are in commit order, whatever
   * the clocks said. One that is damaged or may not be read is left out with a warning, unless the
   * store lets none at all be read.
   */
  public final List<StorageMetadata> list() throws IOException {
    return Interrupts.during(() -> Survey.of(store, id -> true).listing());
  }

  /** Returns the names of the runs that have been started in this store or copied to it, sorted. */
  public final List<String> runs() throws IOException {
    return Interrupts.during(() -> new History(store).runs());
  }

  /**
   * Records that a read has found a checkpoint damaged, as a resume does. Retention then keeps it
   * for inspection, and deletes no other on the strength of it.
   *
   * @param reason what is wrong, or null to take the record back after a repair
   */
  public final void recordDamage(String storageId, @Nullable String reason) throws IOException {
    if (reason == null) {
      new Annotator(store).clearDamage(Names.checkId(storageId));
    } else {
      new Annotator(store).noteDamage(Names.checkId(storageId), reason);
    }
  }

  /**
   * Reads every byte of every checkpoint, and returns a finding for each, sorted by its subject,
   * which is the id. A failed one has a line for each damaged file.
   */
  public final List<Finding> verifyAll() throws IOException {
    return verifyAll(id -> true);
  }

  /** Reads the checkpoints whose ids match, as {@link #verifyAll()} does. */
  public final List<Finding> verifyAll(Predicate<String> include) throws IOException {
    return Interrupts.during(
        () -> Verification.of(store, include).stream().map(Finding::new).toList());
  }

  /**
   * Deletes a checkpoint, whether it is whole, damaged or unfinished. It is safe to repeat, and it
   * never touches a directory that Cairn did not write.
   *
   * @return false if there was nothing to delete
   * @throws CheckpointPinnedException if it is pinned
   */
  public final boolean delete(String storageId) throws IOException {
    return Interrupts.during(() -> new Deleter(store).delete(Names.checkId(storageId)));
  }

  /** Deletes a checkpoint, as {@link #delete(String)} does. */
  public final boolean delete(StorageMetadata metadata) throws IOException {
    return delete(metadata.storageId());
  }

  /**
   * Protects a checkpoint from every retention policy and from {@link #delete(String)}. If this
   * returns, the pin holds, even against a deletion that was running at the same time.
   *
   * @throws CheckpointNotFoundException if there is no such checkpoint, or its deletion has begun.
   *     The pin may then remain on what is left.
   */
  public final void pin(String storageId) throws IOException {
    Interrupts.run(() -> new Annotator(store).pin(Names.checkId(storageId)));
  }

  /** Removes a checkpoint's pin, if it has one. */
  public final void unpin(String storageId) throws IOException {
    Interrupts.run(() -> new Annotator(store).unpin(Names.checkId(storageId)));
  }

  /**
   * Adds a metric that is known only after the save. Adding the same value again does nothing.
   *
   * @throws IOException if the checkpoint has another value for it: metrics never change
   */
  public final void addMetric(String storageId, String name, double value) throws IOException {
    Interrupts.run(() -> new Annotator(store).addMetric(Names.checkId(storageId), name, value));
  }

  /**
   * Works out what a policy would delete across the whole root, and changes nothing. Whatever the
   * policy, the plan keeps what a {@link Run} would, and all that are pinned, partial, known to be
   * damaged or not fully readable. It keeps {@linkplain RetentionPolicy#includingNamed named
   * checkpoints} unless the policy includes them.
   *
   * <p>Where a run would lose a checkpoint, the one that it would resume is read whole first. If
   * that is damaged, it stays and does not count.
   */
  public final Plan plan(RetentionPolicy policy) throws IOException {
    return Interrupts.during(
        () -> new Plan(store.workers(), new StorePlan(store, policy.policy).make()));
  }

  /**
   * Finds what killed processes left of unfinished saves and deletes, and abandoned multipart
   * uploads, and changes nothing. The plan never removes a checkpoint, or files without Cairn's
   * mark, such as a copy that another tool is still making.
   *
   * @param grace how long something must have been idle to count as abandoned
   * @throws IllegalArgumentException if that is negative
   */
  public final Plan planCleanUp(Duration grace) throws IOException {
    return Interrupts.during(() -> new Plan(store.workers(), new CleanUp(store, grace).plan()));
  }

  /**
   * Copies in a checkpoint from any store, with its id, metadata, later metrics and pin, and with
   * the fields and notes that this version does not know. The files are streamed and verified, and
   * the manifest comes last. A repeat finishes a copy that was killed. An identical copy is
   * verified, and gains only the notes that it lacks.
   *
   * @return the copy's metadata
   * @throws CheckpointExistsException if the id is taken by something else
   * @throws CorruptCheckpointException if the source, or a copy that is here already, is damaged
   * @throws CheckpointNotFoundException if the source is deleted meanwhile
   * @throws CommitUnknownException if the store's answer to the commit was lost
   */
  public final StorageMetadata copy(Checkpoint source) throws IOException {
    return Interrupts.during(() -> new Copier(source.open(), store, source.open().id()).copy());
  }

  /**
   * Copies a checkpoint as {@link #copy(Checkpoint)} does, under another id. The copy belongs to no
   * run. It shares no file, and so no damage, with its source.
   *
   * @throws IllegalArgumentException if the id is not valid, or has the form of a run's
   */
  public final StorageMetadata copy(Checkpoint source, String newId) throws IOException {
    return Interrupts.during(
        () -> new Copier(source.open(), store, RunId.refuse(Names.checkId(newId))).copy());
  }

  /**
   * Makes an older checkpoint of a run its latest, by committing a copy of it. Nothing is deleted.
   * A writer that is still running gets {@link StaleWriterException} at its next save, and the next
   * start resumes from the copy.
   *
   * @return the copy, which has the original's step, labels and metrics
   * @throws CorruptCheckpointException if the checkpoint is damaged. The writer is then left alone.
   * @throws IllegalArgumentException if the checkpoint belongs to no run, or is partial
   */
  public final StorageMetadata rollback(String storageId) throws IOException {
    return Interrupts.during(
        () -> Rollback.to(new OpenCheckpoint(store, Names.checkId(storageId))));
  }

  /**
   * Starts a new run in this store from a copy of any checkpoint. With the checkpoint's own run, it
   * is a {@link #rollback}.
   *
   * @return the new run's first checkpoint
   * @throws CheckpointExistsException if that run has checkpoints already
   * @throws CorruptCheckpointException if the checkpoint is damaged
   */
  public final StorageMetadata fork(String storageId, String run) throws IOException {
    return Interrupts.during(
        () ->
            Rollback.into(
                Names.checkRun(run), new OpenCheckpoint(store, Names.checkId(storageId))));
  }

  /**
   * Stores a copy of a checkpoint without some of its files, such as the optimizer's. The copy has
   * the original's time, step, labels, metrics and pin. It is {@linkplain StorageMetadata#partial
   * partial} and belongs to no run, so no resume picks it. A repeat verifies the copy, and returns
   * it.
   *
   * @param drop is given the name of each file and directory
   * @return the copy
   * @throws CheckpointExistsException if the new id is taken by something else
   * @throws CorruptCheckpointException if a file that is kept is damaged
   * @throws IllegalArgumentException if no file, every file or only a part of a family of tensors
   *     would be dropped, or if the new id has the form of a run's
   */
  public final StorageMetadata slim(String storageId, String newId, Predicate<String> drop)
      throws IOException {
    return Interrupts.during(
        () ->
            new Slimming(new OpenCheckpoint(store, Names.checkId(storageId)), Names.checkId(newId))
                .without(drop));
  }

  /**
   * Copies in the {@code <uuid>/} directories that Determined wrote in another store, keeping their
   * ids and {@code steps_completed}. The source is only read, and a repeat skips what is here
   * already. Determined marks nothing as complete, so only what is there now can be vouched for.
   *
   * @return the checkpoints that this call added
   * @throws IOException if there is nothing to import, or after the others if some could not be
   * @throws IllegalArgumentException if the source is this store
   */
  public final List<StorageMetadata> importDetermined(StorageManager source) throws IOException {
    return Interrupts.during(() -> new DeterminedImport(source.store, store).run());
  }

  /**
   * Tries the store for real, under a scratch prefix that it removes again, and reports which of
   * Cairn's assumptions hold there. A failure is a finding, not an exception.
   */
  public final List<Finding> diagnose() {
    return new Diagnosis(store).run().stream().map(Finding::new).toList();
  }

  OpenStore openStore() {
    return store;
  }

  /** Releases threads and connections. Close scopes and runs first. */
  @Override
  public final void close() throws IOException {
    store.close();
  }

  @Override
  public final String toString() {
    return location();
  }
}
