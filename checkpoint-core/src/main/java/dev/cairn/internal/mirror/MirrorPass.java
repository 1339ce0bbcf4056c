package dev.cairn.internal.mirror;

import dev.cairn.CheckpointNotFoundException;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.StorageMetadata;
import dev.cairn.internal.admin.Copier;
import dev.cairn.internal.commit.PendingCommit;
import dev.cairn.internal.format.Labels;
import dev.cairn.internal.format.RunId;
import dev.cairn.internal.io.Events;
import dev.cairn.internal.read.OpenCheckpoint;
import dev.cairn.internal.retention.KnownSeries;
import dev.cairn.internal.retention.Policy;
import dev.cairn.internal.retention.RetentionPlanner;
import dev.cairn.internal.retention.RunRetention;
import dev.cairn.internal.retention.Verdict;
import dev.cairn.internal.store.Annotator;
import dev.cairn.internal.store.Catalog;
import dev.cairn.internal.store.CatalogEntry;
import dev.cairn.internal.store.Claim;
import dev.cairn.internal.store.Deleter;
import dev.cairn.internal.store.OpenStore;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Brings the mirror one step closer to the first store. One thread uses it. */
final class MirrorPass {
  private static final Logger log = LoggerFactory.getLogger(MirrorPass.class);

  private final MirrorClaim claims;
  private final OpenStore store;
  private final Claim claim;
  private final Policy policy;
  private final RunRetention retention;
  private final Consumer<String> hold;
  private final KnownSeries sources;
  private final Set<String> settled = new HashSet<>();

  /** The checkpoints that this process has committed, and that nobody has tried to copy yet. */
  final Set<String> untried = ConcurrentHashMap.newKeySet();

  /** What this start resumed, until the mirror has been compared with it. */
  volatile @Nullable StorageMetadata base;

  MirrorPass(
      MirrorClaim claims,
      OpenStore first,
      OpenStore mirror,
      Policy policy,
      Events events,
      Consumer<String> hold) {
    this.claims = claims;
    this.store = first;
    this.claim = claims.first().in(mirror);
    this.policy = policy;
    this.retention = new RunRetention(claim, policy, events);
    this.hold = hold;
    this.sources = new KnownSeries(store, policy.looksAtFiles());
  }

  static RunId placeOf(StorageMetadata checkpoint) {
    return RunId.parseManaged(checkpoint.storageId()).orElseThrow();
  }

  /** A copy may have another suffix, but keeps its place in the series and its time. */
  private static String identity(CatalogEntry entry) {
    RunId id = placeOf(entry.metadata());
    return id.start() + " " + id.sequence() + " " + entry.metadata().createdAt();
  }

  private static Map<String, CatalogEntry> sound(List<CatalogEntry> entries) {
    Map<String, CatalogEntry> sound = new HashMap<>();
    entries.stream()
        .filter(entry -> !entry.notes().damaged() && !entry.notes().deleting())
        .forEach(
            entry ->
                sound.merge(
                    identity(entry),
                    entry,
                    (first, next) -> next.metadata().partial() ? first : next));
    return sound;
  }

  /** Returns the checkpoints that the mirror should have and lacks, newest first. */
  List<CatalogEntry> due() throws IOException {
    claims.place(claim.store());
    Map<String, CatalogEntry> mirrored = sound(retention.survey());
    RetentionPlanner planner = new RetentionPlanner(store, policy, new Deleter(store));
    List<RunId> listed = new Catalog(store).managed(claim.run());
    sources.update(listed);
    sources.refresh(planner.changeable(sources.oldestFirst()));
    // A first store that is unmounted, or that a newer writer trims, may seem to have nothing to
    // copy.
    claims.first().in(store).check(listed);
    for (Map.Entry<String, IOException> unknown : sources.refused().entrySet()) {
      if (untried.contains(unknown.getKey())) {
        // Otherwise a commit that cannot be read would pass for one that needs no copy.
        throw unknown.getValue();
      }
    }
    Map<String, CatalogEntry> own = sound(sources.oldestFirst());
    own.keySet()
        .removeIf(identity -> settled.contains(identity) && !mirrored.containsKey(identity));

    keepWhatWasMissed(mirrored, own);
    for (CatalogEntry entry : own.values()) {
      CatalogEntry copy = mirrored.get(identity(entry));
      if (copy != null
          && ((entry.notes().pinned() && !copy.notes().pinned())
              || !copy.metadata()
                  .metrics()
                  .keySet()
                  .containsAll(entry.metadata().metrics().keySet()))) {
        passOnNotes(entry, copy);
      }
    }
    Map<String, CatalogEntry> both = new HashMap<>(mirrored);
    both.putAll(own);
    List<CatalogEntry> due = new ArrayList<>(CatalogEntry.oldestFirst(both.values()));
    Set<String> going =
        Set.copyOf(
            Verdict.going(planner.plan(due).stream().filter(verdict -> !verdict.slims()).toList()));
    due.removeIf(entry -> going.contains(entry.id()) || mirrored.containsKey(identity(entry)));
    Collections.reverse(due);
    return due;
  }

  private void passOnNotes(CatalogEntry entry, CatalogEntry copy) throws IOException {
    try {
      new Copier(new OpenCheckpoint(store, entry.id()), claim.store(), copy.id()).passOnNotes();
    } catch (CheckpointNotFoundException | CorruptCheckpointException e) {
      log.debug("Cannot pass on the notes of {}", entry.id(), e);
    }
    retention.forget(copy.id());
  }

  /** A start that could not see the mirror may have gone on from an outdated checkpoint. */
  private void keepWhatWasMissed(Map<String, CatalogEntry> mirrored, Map<String, CatalogEntry> own)
      throws IOException {
    StorageMetadata resumed = base;
    List<CatalogEntry> all =
        CatalogEntry.oldestFirst(mirrored.values()).stream()
            .filter(entry -> !entry.metadata().diverged() && !entry.metadata().partial())
            .toList();
    if (resumed != null && !all.isEmpty()) {
      CatalogEntry newest = all.get(all.size() - 1);
      boolean rolledBack =
          resumed.labels().containsKey(Labels.COPY_OF)
              && placeOf(resumed).compareTo(placeOf(newest.metadata())) > 0;
      if (!rolledBack
          && !own.containsKey(identity(newest))
          && newest.metadata().step().orElse(0) > resumed.step().orElse(0)) {
        new Annotator(claim.store()).pin(newest.id());
        log.warn(
            "This start went on from {}, but the mirror had come as far as {}. That is now pinned in {}. To go on from it, roll back to it there",
            resumed,
            newest.metadata(),
            claim.store().location());
      }
    }
    base = retention.hasSeenAll() ? null : resumed;
  }

  /**
   * Copies one checkpoint, unless it is gone, and then applies the mirror's policy. A damaged one
   * fails once.
   */
  void copy(CatalogEntry entry) throws IOException {
    // A paused process may still be removing an earlier try, and must not reach this one.
    String id = untried.remove(entry.id()) ? entry.id() : RunId.withNewSuffix(entry.id());
    hold.accept(entry.id());
    StorageMetadata copied;
    try {
      Copier copier = new Copier(new OpenCheckpoint(store, entry.id()), claim.store(), id);
      copied = copier.commit(PendingCommit.ofFresh(claim.store(), id), claim::check);
      copier.passOnNotes();
    } catch (CheckpointNotFoundException e) {
      sources.forget(List.of(entry.id()));
      return;
    } catch (CorruptCheckpointException e) {
      settled.add(identity(entry));
      throw e;
    } finally {
      hold.accept("");
    }
    settled.add(identity(entry));
    retention.afterCommit(copied);
    retention.forget(id);
  }

  /** Returns whether a refusal by the mirror's claims means that a newer writer is there. */
  boolean isSuperseded() throws IOException {
    return !claims.isPlaced()
        || Claim.tickets(claim.store(), claim.run()).highest() > claim.start();
  }
}
