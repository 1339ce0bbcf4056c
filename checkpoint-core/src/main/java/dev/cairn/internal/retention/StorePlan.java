package dev.cairn.internal.retention;

import dev.cairn.CheckpointNotFoundException;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.StorageMetadata;
import dev.cairn.internal.read.OpenCheckpoint;
import dev.cairn.internal.store.CatalogEntry;
import dev.cairn.internal.store.Deleter;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.store.Survey;
import java.io.IOException;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.stream.Stream;

/**
 * Plans retention over a whole root. A run has just written its newest checkpoint, but here nothing
 * is known of it. So whatever a run would go on from is read before anything of that run may go.
 */
public final class StorePlan {
  private final OpenStore store;
  private final Policy policy;
  private final RetentionPlanner planner;
  private final Set<String> read = new HashSet<>();

  public StorePlan(OpenStore store, Policy policy) {
    this.store = store;
    this.policy = policy;
    this.planner = new RetentionPlanner(store, policy, new Deleter(store));
  }

  /** Each damaged checkpoint makes room for an older one, which is read in its turn. */
  public List<Verdict> make() throws IOException {
    Survey survey = Survey.of(store, id -> true);
    while (true) {
      List<Verdict> plan = planner.plan(survey);
      SortedMap<String, IOException> unusable = new TreeMap<>(survey.unreadable());
      for (String id : reliedOn(survey, Set.copyOf(Verdict.going(plan)))) {
        try {
          if (read.add(id)) {
            new OpenCheckpoint(store, id).verify(name -> true);
          }
        } catch (CorruptCheckpointException | CheckpointNotFoundException e) {
          unusable.put(id, e);
        }
      }
      if (unusable.size() == survey.unreadable().size()) {
        return plan;
      }
      List<CatalogEntry> rest =
          survey.entries().stream().filter(entry -> !unusable.containsKey(entry.id())).toList();
      survey = new Survey(rest, unusable, survey.others());
    }
  }

  private List<String> reliedOn(Survey survey, Set<String> going) {
    List<StorageMetadata> sound =
        survey.metadata().stream().filter(checkpoint -> !checkpoint.damaged()).toList();
    return RetentionPlanner.byRun(planner.counted(sound)).stream()
        .filter(series -> series.stream().anyMatch(each -> going.contains(each.storageId())))
        .flatMap(
            series ->
                Stream.concat(
                    Safeguards.of(series, policy).keySet().stream(),
                    policy.rankings().stream()
                        .flatMap(ranking -> ranking.bestFirst(series).stream().limit(1))
                        .map(StorageMetadata::storageId)))
        .toList();
  }
}
