package dev.cairn.internal.run;

import static java.util.Objects.requireNonNull;

import dev.cairn.StaleWriterException;
import dev.cairn.StorageMetadata;
import dev.cairn.internal.format.RunId;
import dev.cairn.internal.retention.Policy;
import dev.cairn.internal.retention.RetentionPlanner;
import dev.cairn.internal.retention.Verdict;
import dev.cairn.internal.store.Catalog;
import dev.cairn.internal.store.Claim;
import dev.cairn.internal.store.Deleter;
import dev.cairn.internal.store.Notes;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.spi.LocalFiles;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Applies a run's policy and sweeps its debris after each commit. Manifests never change and a
 * run's ids are never reused, so each is read once in the life of the process.
 */
public final class RunRetention {
  private static final Logger log = LoggerFactory.getLogger(RunRetention.class);

  private static final int SURVEY_BATCH = 32;

  private final OpenStore store;
  private final Claim claim;
  private final Policy policy;
  private final Catalog catalog;
  private final Map<String, Catalog.Entry> known = new ConcurrentHashMap<>();
  private final Set<String> leftAlone = ConcurrentHashMap.newKeySet();
  private final Set<String> undecided = ConcurrentHashMap.newKeySet();
  private volatile boolean surveyed;
  private volatile @Nullable List<Catalog.Entry> inherited;
  private boolean warnedOfMetric;

  public RunRetention(Claim claim, Policy policy) {
    this.store = claim.store();
    this.claim = claim;
    this.policy = policy;
    this.catalog = new Catalog(store);
  }

  /** Keeps an id out of retention and sweeping for as long as this process lives. */
  void leaveAlone(String id) {
    leftAlone.add(id);
    known.remove(id);
    inherited = null;
  }

  /** Keeps the files of a save whose manifest may yet land. If it does, retention takes over. */
  void neverSweep(String id) {
    undecided.add(id);
  }

  /**
   * The order is what makes this safe beside a newer writer: commit, list, check claims, delete.
   */
  void afterCommit(StorageMetadata committed) throws StaleWriterException {
    remember(new Catalog.Entry(committed, Notes.NONE, false));
    try {
      List<RunId> series = catalog.series(claim.run());
      claim.check();
      claim.check(series.stream().mapToLong(RunId::start).max().orElse(0));
      List<String> unfinished = survey(series);
      try {
        retain();
      } finally {
        for (String id : unfinished) {
          sweep(id);
        }
      }
    } catch (StaleWriterException e) {
      throw e;
    } catch (IOException | RuntimeException e) {
      log.warn(
          "{} is committed, but older checkpoints could not be cleaned up; the next save tries again: {}",
          committed,
          LocalFiles.reason(e));
    }
  }

  /** Brings what is known up to date with a listing, and returns the ids that are not committed. */
  private List<String> survey(List<RunId> series) throws IOException {
    Set<String> listed = series.stream().map(RunId::id).collect(Collectors.toSet());
    known.values().removeIf(entry -> entry.condemned() || !listed.contains(entry.id()));
    List<String> unseen =
        listed.stream()
            .filter(id -> !known.containsKey(id) && !leftAlone.contains(id))
            .sorted()
            .toList();
    List<String> unfinished = new ArrayList<>();
    for (int first = 0; first < unseen.size(); first += SURVEY_BATCH) {
      Catalog.Survey survey =
          catalog.survey(unseen.subList(first, Math.min(unseen.size(), first + SURVEY_BATCH)));
      survey.entries().forEach(this::remember);
      leftAlone.addAll(survey.unreadable().keySet());
      unfinished.addAll(survey.others());
    }
    unfinished.removeAll(undecided);
    surveyed = true;
    inherited = null;
    return unfinished;
  }

  private void remember(Catalog.Entry entry) {
    // The list of files is nearly all of an entry's size, and no built-in policy looks at it.
    StorageMetadata kept =
        policy.custom()
            ? entry.metadata()
            : entry.metadata().toBuilder().resources(Map.of()).build();
    known.put(entry.id(), new Catalog.Entry(kept, entry.notes(), entry.condemned()));
  }

  /**
   * Notes can change, but only those of a checkpoint about to go matter: a late metric on one that
   * stays can at most make room. So only they are read again, until the plan rests on fresh ones.
   */
  private void retain() throws IOException {
    if (policy.equals(Policy.KEEP_ALL)) {
      return;
    }
    warnOfMissingMetric();

    Set<String> fresh = new HashSet<>();
    while (true) {
      // A pin may have been lifted, so look at all that would go without one.
      List<Catalog.Entry> unprotected =
          known.values().stream().map(Catalog.Entry::withoutPin).toList();
      List<String> stale = Verdict.going(plan(unprotected)).stream().filter(fresh::add).toList();
      if (stale.isEmpty()) {
        List<Verdict> plan = plan(known.values());
        // Whatever happens to them, the next survey finds out.
        Verdict.going(plan).forEach(known::remove);
        Verdict.carryOut(store.workers(), plan)
            .forEach(id -> log.debug("Deleted {}", store.describe(id)));
        return;
      }
      store.workers().forEach(stale, this::refresh);
    }
  }

  private void refresh(String id) throws IOException {
    Catalog.Entry entry = requireNonNull(known.get(id));
    Notes notes = Notes.read(store, id);
    remember(new Catalog.Entry(notes.applyTo(entry.metadata()), notes, entry.condemned()));
  }

  private List<Verdict> plan(Collection<Catalog.Entry> entries) {
    Catalog.Survey survey =
        new Catalog.Survey(Catalog.oldestFirst(entries), new TreeMap<>(), List.of());
    return new RetentionPlanner(store, policy).plan(survey);
  }

  private void warnOfMissingMetric() {
    Set<String> recorded = new TreeSet<>();
    known.values().forEach(entry -> recorded.addAll(entry.metadata().metrics().keySet()));
    if (!warnedOfMetric && !recorded.isEmpty() && !recorded.containsAll(policy.rankedMetrics())) {
      warnedOfMetric = true;
      log.warn(
          "Run {} keeps its best by {}, but its checkpoints so far have only {}",
          claim.run(),
          policy.rankedMetrics(),
          recorded);
    }
  }

  private void sweep(String id) {
    try {
      Deleter deleter = new Deleter(store);
      if (deleter.isOwnDebris(id)) {
        deleter.sweep(id);
      } else {
        deleter.removeIfEmpty(id);
      }
    } catch (IOException e) {
      log.warn("Cannot remove the remains of {}: {}", store.describe(id), LocalFiles.reason(e));
    }
  }

  /** Returns whether these metrics would beat every checkpoint by a measure that the policy has. */
  public boolean isNewBest(Map<String, Double> metrics) throws IOException {
    if (policy.rankings().isEmpty()) {
      return false;
    }
    List<Catalog.Entry> entries = surveyed ? List.copyOf(known.values()) : inherited();
    List<StorageMetadata> sound =
        entries.stream()
            .filter(entry -> !entry.notes().damaged())
            .map(Catalog.Entry::metadata)
            .toList();
    return policy.rankings().stream().anyMatch(ranking -> ranking.beatsAll(metrics, sound));
  }

  /** Returns what earlier starts committed, which is all there is until this one's first commit. */
  private List<Catalog.Entry> inherited() throws IOException {
    List<Catalog.Entry> entries = inherited;
    if (entries == null) {
      entries =
          catalog.survey(catalog.series(claim.run()).stream().map(RunId::id).toList()).entries();
      inherited = entries;
    }
    return entries;
  }
}
