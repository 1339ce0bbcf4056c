package dev.cairn.internal.retention;

import dev.cairn.CheckpointNotFoundException;
import dev.cairn.StorageMetadata;
import dev.cairn.internal.store.Catalog;
import dev.cairn.internal.store.Deleter;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.spi.LocalFiles;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;

/** Turns a policy's choice into a plan, and adds the protections that no policy can override. */
public final class RetentionPlanner {
  private final OpenStore store;
  private final Policy policy;

  public RetentionPlanner(OpenStore store, Policy policy) {
    this.store = store;
    this.policy = policy;
  }

  public List<Verdict> plan(Catalog.Survey survey) {
    List<Catalog.Entry> sound =
        survey.entries().stream().filter(entry -> !entry.notes().damaged()).toList();
    Map<String, String> kept = keep(sound);
    // Whoever condemned a checkpoint may or may not go on to delete it, so allow for both.
    List<Catalog.Entry> secure = sound.stream().filter(entry -> !entry.condemned()).toList();
    if (secure.size() < sound.size()) {
      keep(secure).forEach(kept::putIfAbsent);
    }

    List<Verdict> items = new ArrayList<>();
    for (Catalog.Entry entry : survey.entries()) {
      String reason = entry.notes().protection().orElse(kept.get(entry.id()));
      items.add(
          reason != null
              ? new Verdict(entry.id(), reason, null)
              : new Verdict(entry.id(), "no rule keeps it", () -> delete(entry)));
    }
    survey.unreadable().forEach((id, e) -> items.add(new Verdict(id, LocalFiles.reason(e), null)));
    return items;
  }

  private Map<String, String> keep(List<Catalog.Entry> entries) {
    List<StorageMetadata> all = entries.stream().map(Catalog.Entry::metadata).toList();
    Map<String, String> kept = new HashMap<>(policy.keep(all, store.now()));
    Map<Optional<String>, String> newest = new HashMap<>();
    all.forEach(checkpoint -> newest.put(checkpoint.run(), checkpoint.storageId()));
    newest.forEach(
        (run, id) ->
            kept.putIfAbsent(
                id, run.map(name -> "the newest in run " + name).orElse("the newest")));
    return kept;
  }

  private boolean delete(Catalog.Entry planned) throws IOException {
    try {
      // A caller-chosen id may have been deleted and used again since the plan was made.
      if (planned.metadata().run().isEmpty()
          && !new Catalog(store).entry(planned.id()).metadata().equals(planned.metadata())) {
        return false;
      }
    } catch (CheckpointNotFoundException e) {
      return false;
    }
    return new Deleter(store)
        .deleteUnless(
            planned.id(),
            notes ->
                notes.protection().isPresent()
                    || !notes.metrics().equals(planned.notes().metrics()));
  }
}
