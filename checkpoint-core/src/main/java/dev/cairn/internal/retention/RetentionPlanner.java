package dev.cairn.internal.retention;

import dev.cairn.CheckpointNotFoundException;
import dev.cairn.StorageMetadata;
import dev.cairn.internal.format.Labels;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.store.Catalog;
import dev.cairn.internal.store.CatalogEntry;
import dev.cairn.internal.store.Deleter;
import dev.cairn.internal.store.History;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.store.Survey;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.function.Predicate;
import java.util.stream.Collectors;

/** Turns a policy's choice into a plan, and adds the protections that no policy can override. */
public final class RetentionPlanner {
  private static final int SHORT_SERIES = 8;

  private final OpenStore store;
  private final Policy policy;
  private final Deleter deleter;

  public RetentionPlanner(OpenStore store, Policy policy, Deleter deleter) {
    this.deleter = deleter;
    this.store = store;
    this.policy = policy;
  }

  public List<Verdict> plan(Survey survey) {
    List<Verdict> verdicts = plan(survey.entries());
    survey
        .unreadable()
        .forEach((id, e) -> verdicts.add(new Verdict(id, LocalFiles.reason(e), null)));
    return verdicts;
  }

  public List<Verdict> plan(List<CatalogEntry> oldestFirst) {
    List<CatalogEntry> sound =
        oldestFirst.stream().filter(entry -> !entry.notes().damaged()).toList();
    Map<String, String> kept = keep(sound);
    // Whoever began to delete a checkpoint may or may not finish, so allow for both.
    List<CatalogEntry> secure = sound.stream().filter(entry -> !entry.notes().deleting()).toList();
    if (secure.size() < sound.size()) {
      keep(secure).forEach(kept::putIfAbsent);
    }
    List<Verdict> verdicts = new ArrayList<>();
    for (CatalogEntry entry : oldestFirst) {
      String reason = entry.notes().protection().orElse(kept.get(entry.id()));
      verdicts.add(
          reason != null
              ? new Verdict(entry.id(), reason, null)
              : new Verdict(entry.id(), "no rule keeps it", () -> delete(entry)));
    }
    return verdicts;
  }

  /**
   * Returns the ids to look at again, so that a plan from remembered entries is the one that a
   * fresh look would give. A late metric or a lifted pin on one checkpoint can change the verdict
   * on another. A short series is looked at whole, which also finds what another tool has
   * half-removed.
   */
  public List<String> changeable(List<CatalogEntry> entries) {
    Predicate<CatalogEntry> changeable =
        entry ->
            policy.custom()
                || entries.size() <= SHORT_SERIES
                || entry.notes().protection().isPresent()
                || entry.notes().deleting()
                || !entry.metadata().metrics().keySet().containsAll(policy.metrics());
    return entries.stream().filter(changeable).map(CatalogEntry::id).toList();
  }

  private Map<String, String> keep(List<CatalogEntry> entries) {
    List<StorageMetadata> all = entries.stream().map(CatalogEntry::metadata).toList();
    List<StorageMetadata> counted = counted(all);
    Map<String, String> kept = new HashMap<>(policy.keep(counted, store.now()));
    for (StorageMetadata checkpoint : all) {
      Safeguards.exemption(checkpoint, policy)
          .ifPresent(why -> kept.put(checkpoint.storageId(), why));
    }
    byRun(counted).forEach(series -> Safeguards.of(series, policy).forEach(kept::putIfAbsent));
    return kept;
  }

  /**
   * One that stays anyway must not take the place of one that a job could go on from. In a run with
   * nothing finite, the NaN may be meant, so its marks of divergence are left out.
   */
  List<StorageMetadata> counted(List<StorageMetadata> all) {
    List<StorageMetadata> counted =
        all.stream().filter(each -> Safeguards.exemption(each, policy).isEmpty()).toList();
    Set<Optional<String>> withFinite =
        Safeguards.finite(counted).stream().map(StorageMetadata::run).collect(Collectors.toSet());
    return counted.stream()
        .map(
            each ->
                withFinite.contains(each.run())
                    ? each
                    : each.toBuilder().label(Labels.DIVERGED, "false").build())
        .toList();
  }

  static Collection<List<StorageMetadata>> byRun(List<StorageMetadata> all) {
    return all.stream().collect(Collectors.groupingBy(StorageMetadata::run)).values();
  }

  private boolean delete(CatalogEntry planned) throws IOException {
    try {
      // A caller-chosen id may have been deleted and used again since the plan was made.
      if (planned.metadata().run().isEmpty()
          && !new Catalog(store).entry(planned.id()).metadata().equals(planned.metadata())) {
        return false;
      }
    } catch (CheckpointNotFoundException e) {
      return false;
    }
    new History(store).record(planned.metadata());
    return deleter.deleteUnless(
        planned.id(),
        notes ->
            notes.protection().isPresent() || !notes.metrics().equals(planned.notes().metrics()));
  }
}
