package dev.cairn.internal.retention;

import dev.cairn.StorageMetadata;
import dev.cairn.internal.format.RunId;
import dev.cairn.internal.store.CatalogEntry;
import dev.cairn.internal.store.History;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/**
 * The forms in which a store has one commit: the whole checkpoint, and the slim copies that
 * retention has made of it. There are several only after a kill or a race. A policy sees them as
 * one.
 *
 * @param whole null if only slim copies are left
 * @param slim the copies, of which the first is the one to keep
 */
record Forms(@Nullable CatalogEntry whole, List<CatalogEntry> slim) {
  /** Groups the entries by their {@link #key}, and keeps their order. */
  static Map<String, Forms> of(List<CatalogEntry> oldestFirst) {
    Map<String, List<CatalogEntry>> groups = new LinkedHashMap<>();
    oldestFirst.forEach(
        entry -> groups.computeIfAbsent(key(entry.id()), id -> new ArrayList<>()).add(entry));
    Map<String, Forms> forms = new LinkedHashMap<>();
    groups.forEach(
        (key, group) ->
            forms.put(
                key,
                new Forms(
                    group.stream().filter(entry -> entry.id().equals(key)).findAny().orElse(null),
                    group.stream()
                        .filter(entry -> !entry.id().equals(key))
                        .sorted(
                            Comparator.comparing((CatalogEntry entry) -> entry.notes().deleting())
                                .thenComparing(CatalogEntry::id))
                        .toList())));
    return forms;
  }

  /** Returns the id that the commit had when it was whole. */
  static String key(String id) {
    return RunId.isSlimmedByPolicy(id) ? RunId.original(id) : id;
  }

  boolean areSeveral() {
    return slim.size() > (whole == null ? 1 : 0);
  }

  /** Returns what a policy sees, which has the late metrics of all the forms. */
  StorageMetadata description() {
    StorageMetadata first = (whole != null ? whole : slim.get(0)).metadata();
    return slim.stream().map(CatalogEntry::metadata).reduce(first, History::withMetricsOf);
  }

  /** Returns the copy that can stand in for the other forms, if there is one. */
  Optional<String> heir() {
    return slim.stream()
        .findFirst()
        .filter(entry -> !entry.notes().deleting())
        .map(CatalogEntry::id);
  }
}
