package dev.cairn.internal.retention;

import static java.util.Objects.requireNonNull;

import dev.cairn.CheckpointNotFoundException;
import dev.cairn.StorageMetadata;
import dev.cairn.internal.format.Labels;
import dev.cairn.internal.format.RunId;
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
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.function.BiConsumer;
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
    Map<String, Forms> forms = Forms.of(sound);
    Map<String, Keep> kept = keep(forms.values());
    // Whoever began to delete a checkpoint may or may not finish, so allow for both.
    List<CatalogEntry> secure = sound.stream().filter(entry -> !entry.notes().deleting()).toList();
    if (secure.size() < sound.size()) {
      keep(Forms.of(secure).values()).forEach((key, keep) -> kept.merge(key, keep, Keep::or));
    }
    List<Verdict> verdicts = new ArrayList<>();
    for (CatalogEntry entry : oldestFirst) {
      String key = Forms.key(entry.id());
      Optional<String> protection = entry.notes().protection();
      Keep keep = kept.get(key);
      if (protection.isPresent()) {
        verdicts.add(new Verdict(entry.id(), protection.get(), null));
      } else if (keep == null) {
        verdicts.add(new Verdict(entry.id(), "no rule keeps it", () -> delete(entry)));
      } else {
        verdicts.add(verdictOnKept(entry, keep, requireNonNull(forms.get(key))));
      }
    }
    return verdicts;
  }

  /**
   * A slim copy never goes on the strength of the whole one, which its maker may be about to
   * delete.
   */
  private Verdict verdictOnKept(CatalogEntry entry, Keep keep, Forms forms) {
    String id = entry.id();
    Slimmer slimmer = new Slimmer(store, deleter);
    Optional<String> heir = forms.heir().filter(other -> !other.equals(id));
    if (RunId.isSlimmedByPolicy(id) && heir.isPresent()) {
      return new Verdict(id, "a second slim copy", () -> slimmer.replace(id, heir.get()));
    } else if (!keep.slim() || RunId.parse(id).isEmpty()) {
      return new Verdict(id, keep.reason(), null);
    } else if (!OptimizerFiles.canBeDropped(entry.metadata())) {
      return new Verdict(id, keep.reason() + ", and has no optimizer's file to drop", null);
    }
    return new Verdict(
        id,
        keep.reason(),
        () -> heir.isPresent() ? slimmer.replace(id, heir.get()) : slimmer.slim(id),
        true);
  }

  /**
   * Returns the ids to look at again, so that a plan from remembered entries is the one that a
   * fresh look would give. A late metric or a lifted pin on one checkpoint can change the verdict
   * on another. A short series is looked at whole, which also finds what another tool has
   * half-removed.
   */
  public List<String> changeable(List<CatalogEntry> entries) {
    Set<String> withRivals = new HashSet<>();
    Forms.of(entries)
        .forEach(
            (key, forms) -> {
              if (forms.areSeveral()) {
                withRivals.add(key);
              }
            });
    Predicate<CatalogEntry> changeable =
        entry ->
            policy.custom()
                || entries.size() <= SHORT_SERIES
                || entry.notes().protection().isPresent()
                || entry.notes().deleting()
                || withRivals.contains(Forms.key(entry.id()))
                || !entry.metadata().metrics().keySet().containsAll(policy.metrics());
    return entries.stream().filter(changeable).map(CatalogEntry::id).toList();
  }

  /** Returns what stays, by the {@linkplain Forms#key keys} of its forms. */
  private Map<String, Keep> keep(Collection<Forms> commits) {
    List<StorageMetadata> all = commits.stream().map(Forms::description).toList();
    List<StorageMetadata> counted = counted(all);
    Map<String, Keep> kept = new HashMap<>();
    BiConsumer<String, Keep> add = (id, keep) -> kept.merge(Forms.key(id), keep, Keep::or);
    policy.keep(counted, store.now()).forEach(add);
    List<StorageMetadata> whole = counted.stream().filter(each -> !each.partial()).toList();
    if (whole.size() < counted.size()) {
      // A slim one must not fill the place of one that is to be kept whole.
      policy.keep(whole, store.now()).entrySet().stream()
          .filter(keep -> !keep.getValue().slim())
          .forEach(keep -> add.accept(keep.getKey(), keep.getValue()));
    }
    for (StorageMetadata checkpoint : all) {
      Safeguards.exemption(checkpoint, policy)
          .ifPresent(why -> kept.put(checkpoint.storageId(), Keep.whole(why)));
    }
    byRun(counted)
        .forEach(
            series ->
                Safeguards.of(series, policy)
                    .forEach((id, why) -> add.accept(id, Keep.whole(why))));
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
    return deleter.deleteUnused(
        planned.id(),
        notes -> !notes.metrics().equals(planned.notes().metrics()),
        notes -> {
          new History(store).record(planned.metadata());
          return true;
        });
  }
}
