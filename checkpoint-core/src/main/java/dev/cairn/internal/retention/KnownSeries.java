package dev.cairn.internal.retention;

import dev.cairn.StorageMetadata;
import dev.cairn.internal.format.RunId;
import dev.cairn.internal.store.CatalogEntry;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.store.PlainIds;
import dev.cairn.internal.store.Survey;
import java.io.IOException;
import java.nio.file.FileSystemException;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Comparator;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Function;
import java.util.function.Predicate;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * What a run's writer knows of its series. Manifests never change and a run's ids are never reused,
 * so each manifest is read once in the life of the process. Notes can change, and are read again on
 * request.
 */
public final class KnownSeries {
  private static final int BATCH = 128;

  private final OpenStore store;
  private final boolean withFiles;
  private final Map<String, CatalogEntry> known = new ConcurrentHashMap<>();
  private final Set<String> leftAlone = ConcurrentHashMap.newKeySet();
  private final Set<String> fresh = new HashSet<>();

  /**
   * The ids that were looked at and had no entry. They must not use up the share of the unknown.
   */
  private final Set<String> passed = new HashSet<>();

  private final List<String> uncommitted = new ArrayList<>();
  private final Map<String, IOException> refused = new ConcurrentHashMap<>();

  /**
   * Knows nothing yet. The list of files is nearly all of an entry, so it is kept only on request.
   */
  public KnownSeries(OpenStore store, boolean withFiles) {
    this.store = store;
    this.withFiles = withFiles;
  }

  void leaveAlone(String id, boolean leave) {
    if (leave) {
      leftAlone.add(id);
      known.remove(id);
    } else {
      leftAlone.remove(id);
    }
  }

  /** Follows a listing. All that was known before it counts as outdated. */
  public void update(List<RunId> series) throws IOException {
    update(series, Integer.MAX_VALUE);
  }

  /** Follows a listing, but looks at only so many of the unknown ids, from the newest back. */
  void update(List<RunId> series, int most) throws IOException {
    Set<String> listed = series.stream().map(RunId::id).collect(Collectors.toSet());
    known.keySet().retainAll(listed);
    fresh.clear();
    uncommitted.clear();
    refused.clear();
    passed.retainAll(listed);
    Predicate<RunId> unknown = id -> !known.containsKey(id.id()) && !leftAlone.contains(id.id());
    List<String> next =
        series.stream()
            .filter(unknown)
            .filter(id -> !passed.contains(id.id()))
            .sorted(Comparator.reverseOrder())
            .limit(most)
            .map(RunId::id)
            .toList();
    refresh(
        Stream.concat(passed.stream().filter(id -> !known.containsKey(id)), next.stream())
            .sorted()
            .toList());
    next.stream().filter(id -> !known.containsKey(id)).forEach(passed::add);
  }

  /** Looks at those of these ids that are outdated. */
  public void refresh(List<String> ids) throws IOException {
    List<String> outdated =
        ids.stream().filter(id -> !leftAlone.contains(id) && fresh.add(id)).toList();
    Function<String, @Nullable StorageMetadata> earlier =
        id -> Optional.ofNullable(known.get(id)).map(CatalogEntry::metadata).orElse(null);

    Set<String> plain = PlainIds.among(store, outdated);
    for (int first = 0; first < outdated.size(); first += BATCH) {
      Survey survey =
          Survey.of(
              store,
              outdated.subList(first, Math.min(outdated.size(), first + BATCH)),
              earlier,
              plain);
      survey.entries().forEach(this::remember);
      forget(survey.unreadable().keySet());
      survey
          .unreadable()
          .forEach(
              (id, problem) -> {
                if (problem instanceof FileSystemException) {
                  refused.put(id, problem);
                }
              });
      forget(survey.others());
      uncommitted.addAll(survey.others());
    }
  }

  void remember(CatalogEntry entry) {
    StorageMetadata metadata =
        withFiles ? entry.metadata() : entry.metadata().toBuilder().resources(Map.of()).build();
    known.put(entry.id(), new CatalogEntry(metadata, entry.notes()));
  }

  public void forget(Collection<String> ids) {
    ids.forEach(known::remove);
  }

  public List<CatalogEntry> oldestFirst() {
    return CatalogEntry.oldestFirst(
        known.values().stream().filter(entry -> !leftAlone.contains(entry.id())).toList());
  }

  /**
   * Returns the checkpoints that the store would not show since the last {@link #update}. They are
   * unknown, and not absent.
   */
  public Map<String, IOException> refused() {
    return Map.copyOf(refused);
  }

  /** Returns the ids that were found without a manifest since the last {@link #update}. */
  List<String> uncommitted() {
    return uncommitted;
  }
}
