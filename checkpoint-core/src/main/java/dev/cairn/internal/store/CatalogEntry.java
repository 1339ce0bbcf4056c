package dev.cairn.internal.store;

import static java.util.Objects.requireNonNull;

import dev.cairn.StorageMetadata;
import dev.cairn.internal.format.RunId;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;

/** A committed checkpoint, with its notes applied to its metadata. */
public record CatalogEntry(StorageMetadata metadata, Notes notes) {
  public String id() {
    return metadata.storageId();
  }

  /** Orders by time, except that a run's checkpoints keep their commit order among themselves. */
  public static List<CatalogEntry> oldestFirst(Collection<CatalogEntry> entries) {
    List<CatalogEntry> ordered = new ArrayList<>(entries);
    ordered.sort(
        Comparator.comparing((CatalogEntry entry) -> entry.metadata().createdAt())
            .thenComparing(CatalogEntry::id));
    Map<String, TreeMap<RunId, CatalogEntry>> runs = new HashMap<>();
    Map<Integer, TreeMap<RunId, CatalogEntry>> places = new TreeMap<>();
    for (int i = 0; i < ordered.size(); i++) {
      Optional<RunId> id = RunId.parseMember(ordered.get(i).id());
      if (id.isPresent()) {
        places.put(i, runs.computeIfAbsent(id.get().run(), run -> new TreeMap<>()));
        requireNonNull(places.get(i)).put(id.get(), ordered.get(i));
      }
    }
    places.forEach((i, run) -> ordered.set(i, requireNonNull(run.pollFirstEntry()).getValue()));
    return ordered;
  }
}
