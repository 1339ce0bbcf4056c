package dev.cairn.internal.retention;

import dev.cairn.StaleWriterException;
import dev.cairn.StorageMetadata;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.RunId;
import dev.cairn.internal.io.Events;
import dev.cairn.internal.io.StagingDirectory;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.store.Catalog;
import dev.cairn.internal.store.CatalogEntry;
import dev.cairn.internal.store.Claim;
import dev.cairn.internal.store.Debris;
import dev.cairn.internal.store.Deleter;
import dev.cairn.internal.store.History;
import dev.cairn.internal.store.Notes;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.store.RemovalHint;
import dev.cairn.internal.store.Summaries;
import dev.cairn.internal.store.Survey;
import dev.cairn.internal.task.Workers;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Future;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Applies a run's policy and sweeps its debris after each commit. */
public final class RunRetention {
  private static final Logger log = LoggerFactory.getLogger(RunRetention.class);

  /**
   * A run that keeps everything looks for debris among this many more of its older ids after each
   * commit.
   */
  private static final int IDS_PER_COMMIT = 16;

  /** A series that may be longer than this is read on another thread. */
  private static final int LONG_SERIES = 64;

  private final OpenStore store;
  private final Claim claim;
  private final Policy policy;
  private final Events events;
  private final KnownSeries series;
  private final SlipWarnings warnings;
  private volatile String held = "";
  private final Set<String> undecided = ConcurrentHashMap.newKeySet();
  private volatile boolean surveyed;
  private volatile @Nullable List<CatalogEntry> inherited;
  private volatile @Nullable Future<?> earlySurvey;
  private volatile boolean tolerant;

  public RunRetention(Claim claim, Policy policy, Events events) {
    this.events = events;
    this.store = claim.store();
    this.claim = claim;
    this.policy = policy;
    this.series = new KnownSeries(store, policy.looksAtFiles());
    this.warnings = new SlipWarnings(claim, policy);
  }

  /** Records what a resume found. A damaged checkpoint is left alone even if no note can say so. */
  public void setDamaged(String id, boolean damaged) {
    series.leaveAlone(id, damaged);
    inherited = null;
  }

  /** Has the next listing read a checkpoint anew, whose notes the caller has changed. */
  public void forget(String id) {
    series.forget(List.of(id));
  }

  /** Spares one checkpoint, or none if the id is empty, while it is being copied to the mirror. */
  public void hold(String id) {
    held = id;
  }

  /**
   * Makes room, and gets ahead with reading the series, as the run opens.
   *
   * @param tolerant whether {@link #holdsAgainstCommitted} must never depend on the store
   */
  public void prepare(boolean tolerant) throws IOException {
    this.tolerant = tolerant;
    if (claim.lastSequence() > 0) {
      store.tidy(Layout.claims(claim.run()), this::sweepKilledSaves);
    }
    if (policy.equals(Policy.KEEP_ALL)) {
      return;
    } else if (claim.lastSequence() > LONG_SERIES && store.workers().width() > 1) {
      earlySurvey = store.workers().start(this::survey);
    } else if (tolerant && !policy.rankings().isEmpty()) {
      survey();
    }
  }

  private void sweepKilledReaders() throws IOException {
    Optional<Path> readers = store.backend().localPath(Layout.READERS);
    if (readers.isPresent()) {
      StagingDirectory.reclaimShared(readers.get());
    }
  }

  /**
   * What a killed save has left may fill the disk, so that no commit would ever come to sweep it.
   */
  private void sweepKilledSaves() throws IOException {
    sweepKilledReaders();
    Catalog catalog = new Catalog(store);
    for (RunId id :
        catalog.series(claim.run()).stream().sorted(Comparator.reverseOrder()).toList()) {
      if (id.start() >= claim.start() || catalog.isCommitted(id.id())) {
        return;
      }
      sweep(id.id());
    }
  }

  /**
   * Does, before a start's first save, what a kill after the last commit may have left undone. A
   * long series is left to {@link #afterCommit}, since one checkpoint is little of its space.
   *
   * @param resumed the checkpoint that this start has verified and goes on from
   */
  public void catchUp(String resumed) {
    if (policy.equals(Policy.KEEP_ALL)) {
      return;
    }
    store.tidy(
        Layout.claims(claim.run()),
        () -> {
          List<RunId> listed = new Catalog(store).managed(claim.run());
          if (listed.size() > LONG_SERIES
              || listed.stream().noneMatch(id -> id.id().equals(resumed))) {
            return;
          }
          awaitEarlySurvey();
          claim.check(listed);
          // Other ranks may be writing this start's first checkpoint already.
          series.update(listed.stream().filter(id -> id.start() < claim.start()).toList());
          series.uncommitted().forEach(this::sweep);
          retain(resumed);
        });
  }

  /** Its failure only means that the series is read again when it is needed. */
  private void awaitEarlySurvey() {
    Future<?> running = earlySurvey;
    try {
      if (running != null) {
        Workers.await(running);
      }
    } catch (IOException | RuntimeException e) {
      log.debug("Cannot read run {} ahead", claim.run(), e);
    }
    earlySurvey = null;
  }

  /** Reads the series now. No save may be running. */
  public List<CatalogEntry> survey() throws IOException {
    List<RunId> listed = new Catalog(store).managed(claim.run());
    claim.check(listed);
    series.update(listed);
    surveyed = true;
    return series.oldestFirst();
  }

  /** Returns whether the last survey could read every checkpoint that is not damaged. */
  public boolean hasSeenAll() {
    return series.refused().isEmpty();
  }

  /** Keeps the files of a save whose manifest may yet land. If it does, retention takes over. */
  public void neverSweep(String id) {
    undecided.add(id);
  }

  /**
   * The order is what makes this safe beside a newer writer: commit, list, check claims, delete.
   */
  public void afterCommit(StorageMetadata committed) throws StaleWriterException {
    awaitEarlySurvey();
    series.remember(new CatalogEntry(committed, Notes.NONE));
    try {
      List<RunId> listed = new Catalog(store).managed(claim.run());
      List<String> hinted = claim.check(listed);
      series.update(listed, policy.equals(Policy.KEEP_ALL) ? IDS_PER_COMMIT : Integer.MAX_VALUE);
      surveyed = true;
      try {
        followHints(hinted, listed);
        outdateDeletion(committed, listed);
        warnings.after(committed, series.oldestFirst());
        retain(committed.storageId());
      } finally {
        series.uncommitted().stream().filter(id -> !undecided.contains(id)).forEach(this::sweep);
        store.tidy(Layout.READERS, this::sweepKilledReaders);
        RunId newest = RunId.parse(committed.storageId()).orElseThrow();
        store.tidy(
            Layout.claims(claim.run()), () -> new Summaries(store).afterCommit(newest, listed));
      }
    } catch (StaleWriterException e) {
      throw new StaleWriterException(
          store.describe(committed.storageId())
              + " was committed, but is this process's last. "
              + e.getMessage());
    } catch (IOException | RuntimeException e) {

      log.warn(
          "{} is committed, but older checkpoints could not be cleaned up; the next save tries again: {}",
          committed,
          LocalFiles.reason(e));
    } finally {
      inherited = null;
    }
  }

  /**
   * If somebody deleted the commit before this one, the history says that the run was emptied on
   * purpose.
   */
  private void outdateDeletion(StorageMetadata committed, List<RunId> listed) {
    if (committed
        .continues()
        .filter(last -> listed.stream().noneMatch(id -> id.id().equals(last)))
        .isPresent()) {
      new History(store).recordFirst(committed.storageId());
    }
  }

  private void followHints(List<String> hinted, List<RunId> listed) throws IOException {
    for (String id : hinted) {
      Optional<String> key = RemovalHint.key(id);
      if (listed.stream().anyMatch(each -> each.id().equals(id))) {
        series.refresh(List.of(id));
      } else if (key.isPresent()) {
        store.tidy(key.get(), () -> store.blobs().delete(key.get()));
      }
    }
  }

  private void retain(String spared) throws IOException {
    if (policy.equals(Policy.KEEP_ALL)) {
      return;
    }
    RetentionPlanner planner = new RetentionPlanner(store, policy, new Deleter(store, true));
    series.refresh(planner.changeable(series.oldestFirst()));
    List<Verdict> plan = planner.plan(series.oldestFirst());
    plan.removeIf(verdict -> verdict.name().equals(held) || verdict.name().equals(spared));
    // Whatever happens to them, the next listing finds out.
    series.forget(Verdict.going(plan));
    for (String id : Verdict.carryOut(store.workers(), plan)) {
      log.debug("Deleted {}", store.describe(id));
      events.tell(listener -> listener.deleted(id, store.location()));
    }
  }

  private void sweep(String id) {
    store.tidy(
        id,
        () -> {
          if (new Debris(store).isOwn(id)) {
            new Deleter(store, true).sweep(id);
          } else {
            new Deleter(store).removeIfEmpty(id);
          }
        });
  }

  /**
   * Returns the newest checkpoint that would stay beside a new one, or an empty id for none. It
   * returns nothing where it cannot tell without a request, or without calling a user's function.
   */
  public Optional<String> newestBeside(StorageMetadata next) {
    if (!surveyed || policy.custom() || policy.equals(Policy.KEEP_ALL)) {
      return Optional.empty();
    }
    List<CatalogEntry> entries = new ArrayList<>(series.oldestFirst());
    entries.removeIf(entry -> entry.notes().damaged() || entry.notes().deleting());
    entries.add(new CatalogEntry(next, Notes.NONE));
    List<Verdict> plan = new RetentionPlanner(store, policy, new Deleter(store)).plan(entries);
    return Optional.of(
        plan.subList(0, plan.size() - 1).stream()
            .filter(Verdict::stays)
            .map(Verdict::name)
            .filter(id -> !RunId.isSlim(id))
            .reduce("", (older, newer) -> newer));
  }

  public List<Ranking> rankings() {
    return policy.rankings();
  }

  /**
   * Tests a claim to be among the best against the metrics of the checkpoints. More of them must
   * never help it.
   */
  public boolean holdsAgainstCommitted(Predicate<List<Map<String, Double>>> claim)
      throws IOException {
    // What has been read so far often settles it.
    if (earlySurvey != null && !claim.test(rivals(series.oldestFirst()))) {
      return false;
    }
    awaitEarlySurvey();
    // After a failed survey, a tolerant run would rather save once too often than wait.
    return claim.test(rivals(surveyed || tolerant ? series.oldestFirst() : inherited()));
  }

  private static List<Map<String, Double>> rivals(List<CatalogEntry> entries) {
    List<CatalogEntry> sound =
        entries.stream()
            .filter(
                entry ->
                    !entry.notes().damaged()
                        && !entry.notes().deleting()
                        && !entry.metadata().diverged())
            .toList();
    return Forms.of(sound).values().stream().map(forms -> forms.description().metrics()).toList();
  }

  /** Returns what is in the store, for as long as no commit has been followed by a survey. */
  private List<CatalogEntry> inherited() throws IOException {
    List<CatalogEntry> entries = inherited;
    if (entries == null) {
      entries =
          Survey.of(
                  store,
                  new Catalog(store).managed(claim.run()).stream().map(RunId::id).toList(),
                  id -> null)
              .entries();
      inherited = entries;
    }
    return entries;
  }
}
