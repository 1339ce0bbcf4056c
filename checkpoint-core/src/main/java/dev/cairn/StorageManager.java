package dev.cairn;

import dev.cairn.internal.admin.Copier;
import dev.cairn.internal.admin.DeterminedImport;
import dev.cairn.internal.admin.Diagnosis;
import dev.cairn.internal.admin.Lineage;
import dev.cairn.internal.admin.RecordsCopy;
import dev.cairn.internal.admin.RunRemoval;
import dev.cairn.internal.admin.Slimming;
import dev.cairn.internal.admin.Verification;
import dev.cairn.internal.commit.PendingCommit;
import dev.cairn.internal.format.Names;
import dev.cairn.internal.format.RunId;
import dev.cairn.internal.io.Interrupts;
import dev.cairn.internal.read.Hold;
import dev.cairn.internal.read.OpenCheckpoint;
import dev.cairn.internal.retention.CleanUp;
import dev.cairn.internal.retention.StorePlan;
import dev.cairn.internal.run.Rollback;
import dev.cairn.internal.shared.Backends;
import dev.cairn.internal.store.AliasMover;
import dev.cairn.internal.store.Aliases;
import dev.cairn.internal.store.Annotator;
import dev.cairn.internal.store.Catalog;
import dev.cairn.internal.store.Deleter;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.store.Runs;
import dev.cairn.internal.store.Survey;
import dev.cairn.spi.Backend;
import dev.cairn.spi.StoreUri;
import java.io.Closeable;
import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Optional;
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
 * also takes an {@linkplain #alias alias}, as {@code @name}. It throws {@link
 * IllegalArgumentException} for text that cannot be one, and, unless it says otherwise, {@link
 * CheckpointNotFoundException} if there is no such checkpoint. For a job that saves again and
 * again, put a {@link Run} on top.
 */
public class StorageManager implements Closeable {
  private final OpenStore store;
  private final Lineage lineage;

  /** For a backend's typed entry point. The manager closes the backend. */
  protected StorageManager(Backend backend, StorageOptions options) {
    this.store = options.open(backend);
    this.lineage = new Lineage(store);
  }

  /**
   * Opens a store at a plain path, or at a {@code file://}, {@code s3://}, {@code gs://}, {@code
   * az://} or {@code hdfs://} URI. Nothing is created until the first write.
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
   * start with {@code _}, {@code .} or {@code @}.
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
    return Interrupts.during(() -> new Checkpoint(opened(storageId)));
  }

  /**
   * Opens a checkpoint, and keeps retention from deleting it until the loader returns. For that it
   * keeps a small blob in the store, which lapses within five minutes if this process dies. Without
   * permission to write it reads all the same. If an alias then moves and its checkpoint is deleted
   * in mid-read, the loader is called again with the new one.
   *
   * @return the loader's result
   */
  public final <T> T read(String storageId, Run.Loader<T> loader) throws IOException {
    return Interrupts.during(() -> Hold.read(store, storageId, Checkpoint.loading(loader)));
  }

  private String resolve(String storageId) throws IOException {
    return new Aliases(store).resolve(storageId);
  }

  /**
   * Also follows a checkpoint into the slim copy that has replaced it, for what marks its weights.
   */
  private String resolveToMark(String storageId) throws IOException {
    return new Catalog(store).heirOf(resolve(storageId));
  }

  private OpenCheckpoint opened(String storageId) throws IOException {
    return new Aliases(store).follow(storageId, id -> new OpenCheckpoint(store, id));
  }

  /** Verifies a checkpoint and presents it as a directory. See {@link Checkpoint#restorePath()}. */
  public final RestoreScope restorePath(String storageId) throws IOException {
    return read(storageId, Checkpoint::restorePath);
  }

  /** Verifies a checkpoint and presents it as a directory. */
  public final RestoreScope restorePath(StorageMetadata metadata) throws IOException {
    return restorePath(metadata.storageId());
  }

  /**
   * Returns the committed checkpoints, oldest first. Those of one run are in commit order, whatever
   * the clocks said. One that is damaged or may not be read is left out with a warning, unless the
   * store lets none at all be read. In a bucket, the metadata of a long run comes from summaries,
   * so there only {@link #verifyAll} finds a damaged manifest.
   */
  public final List<StorageMetadata> list() throws IOException {
    return Interrupts.during(() -> Survey.listAll(store));
  }

  /** Returns the names of the runs that have been started in this store or copied to it, sorted. */
  public final List<String> runs() throws IOException {
    return Interrupts.during(() -> new Runs(store).names());
  }

  /**
   * Records that a read has found a checkpoint damaged, as a resume does. Retention then keeps it
   * for inspection, and deletes no other on the strength of it.
   *
   * @param reason what is wrong, or null to take the record back after a repair
   */
  public final void recordDamage(String storageId, @Nullable String reason) throws IOException {
    if (reason == null) {
      new Annotator(store).clearDamage(resolve(storageId));
    } else {
      new Annotator(store).noteDamage(resolve(storageId), reason);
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
   * @throws CheckpointPinnedException if it is pinned, or an alias points at it
   */
  public final boolean delete(String storageId) throws IOException {
    return Interrupts.during(
        () -> {
          Optional<String> id = new Aliases(store).find(storageId);
          return id.isPresent() && new Deleter(store).delete(id.get());
        });
  }

  /** Deletes a checkpoint, as {@link #delete(String)} does. */
  public final boolean delete(StorageMetadata metadata) throws IOException {
    return delete(metadata.storageId());
  }

  /**
   * Deletes a run's checkpoints, the slim ones too, and its history. Its name is then free for a
   * new run. A mirror is a store of its own, and keeps its copy. It is safe to repeat.
   *
   * @param force whether to stop a live job, and to remove pins and aliases
   * @return the ids of the checkpoints that were deleted, which is none if there is no such run
   * @throws CheckpointPinnedException if a pin or an alias holds one of them. Nothing was deleted.
   * @throws IOException if the run is {@linkplain RunReader#isLive live}. Nothing was deleted.
   */
  public final List<String> deleteRun(String run, boolean force) throws IOException {
    return Interrupts.during(() -> new RunRemoval(store, Names.checkRun(run), force).carryOut());
  }

  /**
   * Points a name at a checkpoint, which {@code @name} then stands for. The move is atomic: a
   * reader gets the earlier checkpoint or this one. An alias protects its checkpoint as a {@link
   * #pin} does, until it moves on.
   *
   * @param name 1 to 100 letters, digits, dots, underscores or hyphens
   * @throws CheckpointNotFoundException if there is no such checkpoint, or its deletion has begun.
   *     The alias has not moved.
   */
  public final void alias(String name, String storageId) throws IOException {
    Interrupts.run(
        () -> new AliasMover(store).point(Aliases.checkName(name), resolveToMark(storageId)));
  }

  /** Removes an alias, and returns false if there was none. Its history stays. */
  public final boolean unalias(String name) throws IOException {
    return Interrupts.during(() -> new AliasMover(store).remove(Aliases.checkName(name)));
  }

  /** Returns the aliases, sorted, each with the id of its checkpoint. */
  public final Map<String, String> aliases() throws IOException {
    return Interrupts.during(() -> new Aliases(store).targets());
  }

  /**
   * Returns each move of an alias, oldest first. The earlier checkpoints may have been deleted
   * since.
   */
  public final List<AliasMove> aliasHistory(String name) throws IOException {
    return Interrupts.during(
        () ->
            new Aliases(store)
                .moves(Aliases.checkName(name)).stream()
                    .map(
                        move ->
                            new AliasMove(
                                Optional.of(move.target()).filter(id -> !id.isEmpty()),
                                move.time()))
                    .toList());
  }

  /**
   * Protects a checkpoint from every retention policy and from {@link #delete(String)}. If this
   * returns, the pin holds, even against a deletion that was running at the same time.
   *
   * @throws CheckpointNotFoundException if there is no such checkpoint, or its deletion has begun.
   *     The pin may then remain on what is left.
   */
  public final void pin(String storageId) throws IOException {
    Interrupts.run(() -> new Annotator(store).pin(resolveToMark(storageId)));
  }

  /** Removes a checkpoint's pin, if it has one. */
  public final void unpin(String storageId) throws IOException {
    Interrupts.run(() -> new Annotator(store).unpin(resolveToMark(storageId)));
  }

  /**
   * Adds a metric that is known only after the save. Adding the same value again does nothing. If
   * retention has slimmed the checkpoint meanwhile, the slim one gets the metric.
   *
   * @throws IOException if the checkpoint has another value for it: metrics never change
   */
  public final void addMetric(String storageId, String name, double value) throws IOException {
    Interrupts.run(() -> new Annotator(store).addMetric(resolve(storageId), name, value));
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
   * @throws CheckpointExistsException if the id is taken by something else, or if this store has
   *     another run with the name of the source's
   * @throws CorruptCheckpointException if the source, or a copy that is here already, is damaged
   * @throws CheckpointNotFoundException if the source is deleted meanwhile
   * @throws CommitUnknownException if the store's answer to the commit was lost
   */
  public final StorageMetadata copy(Checkpoint source) throws IOException {
    return source.held(
        () -> {
          lineage.admit(source.open());
          return new Copier(source.open(), store, source.open().id()).copy();
        });
  }

  /**
   * Copies a checkpoint as {@link #copy(Checkpoint)} does, under another id. The copy belongs to no
   * run. It shares no file, and so no damage, with its source.
   *
   * @throws IllegalArgumentException if the id is not valid, or has the form of a run's
   */
  public final StorageMetadata copy(Checkpoint source, String newId) throws IOException {
    Aliases.refuse(RunId.refuse(Names.checkId(newId)));
    return source.held(() -> new Copier(source.open(), store, newId).copy());
  }

  /**
   * Copies in the histories and the aliases of another store, which completes the move of a run or
   * of a store. {@linkplain #copy(Checkpoint) Copy the checkpoints} first. It is safe to repeat.
   *
   * @param include is given the id of each commit in a history, and that of each alias's checkpoint
   * @throws CheckpointExistsException if an alias of the same name has gone its own way here
   * @throws CheckpointNotFoundException if an alias's checkpoint is not here. Both come after all
   *     the rest has been copied.
   */
  public final void copyRecords(StorageManager source, Predicate<String> include)
      throws IOException {
    Interrupts.run(() -> new RecordsCopy(source.store, store, include).carryOut());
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
    return Interrupts.during(() -> Rollback.to(opened(storageId)));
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
    return Interrupts.during(() -> Rollback.into(Names.checkRun(run), opened(storageId)));
  }

  /**
   * Stores a copy of a checkpoint without some of its files, such as the optimizer's. The copy has
   * the original's time, step, labels, metrics and pin. It is {@linkplain StorageMetadata#partial
   * partial}, so no resume picks it, and no policy deletes it. Under the original's id with {@code
   * -slim} after it, it stays in the original's run. A repeat verifies the copy, and returns it.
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
        () -> new Slimming(opened(storageId), Names.checkId(newId)).without(drop));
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
