package dev.cairn.internal.retention;

import dev.cairn.StorageMetadata;
import java.time.Instant;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.function.BiFunction;
import java.util.function.Function;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/**
 * What a retention policy keeps, and what a run must know to apply it cheaply.
 *
 * @param rule gives the ids to keep, each with its reason, from checkpoints oldest first and the
 *     time
 * @param rankings the measures by which it keeps the best
 * @param metrics the metrics that it looks at, and that may arrive late
 * @param custom whether a user's function takes part, of which nothing can be assumed
 * @param includesNamed whether it also applies to what would otherwise go only on request
 * @param slims whether it keeps some checkpoints without their optimizer's state
 */
public record Policy(
    BiFunction<List<StorageMetadata>, Instant, Map<String, Keep>> rule,
    List<Ranking> rankings,
    Set<String> metrics,
    boolean custom,
    boolean includesNamed,
    boolean slims) {
  public static final Policy KEEP_ALL = selecting("all are kept", (all, now) -> all);

  /** Returns a policy that keeps what a function picks, all for one reason. */
  public static Policy selecting(
      String reason, BiFunction<List<StorageMetadata>, Instant, List<StorageMetadata>> select) {
    return new Policy(
        (all, now) ->
            select.apply(all, now).stream()
                .collect(Collectors.toMap(StorageMetadata::storageId, kept -> Keep.whole(reason))),
        List.of(),
        Set.of(),
        false,
        false,
        false);
  }

  /** Returns a policy that keeps what a user's function does. */
  public static Policy of(BiFunction<List<StorageMetadata>, Instant, Map<String, String>> rule) {
    return new Policy(
        (all, now) -> mapped(rule.apply(all, now), Keep::whole),
        List.of(),
        Set.of(),
        true,
        false,
        false);
  }

  private static <T, R> Map<String, R> mapped(Map<String, T> byId, Function<T, R> change) {
    Map<String, R> changed = new HashMap<>();
    byId.forEach((id, value) -> changed.put(id, change.apply(value)));
    return changed;
  }

  public Policy withoutOptimizer() {
    return new Policy(
        (all, now) -> mapped(keep(all, now), keep -> new Keep(keep.reason(), true)),
        rankings,
        metrics,
        custom,
        includesNamed,
        true);
  }

  /** Returns whether it needs the names of each checkpoint's files. */
  public boolean looksAtFiles() {
    return custom || slims;
  }

  public Map<String, String> reasons(List<StorageMetadata> oldestFirst, Instant now) {
    return mapped(keep(oldestFirst, now), Keep::reason);
  }

  public Policy lookingAt(String metric, List<Ranking> by) {
    return new Policy(rule, by, Set.of(metric), custom, includesNamed, slims);
  }

  public Policy includingNamed() {
    return new Policy(rule, rankings, metrics, custom, true, slims);
  }

  Map<String, Keep> keep(List<StorageMetadata> oldestFirst, Instant now) {
    return rule.apply(oldestFirst, now);
  }

  public Set<String> rankedMetrics() {
    return rankings.stream().map(Ranking::metric).collect(Collectors.toUnmodifiableSet());
  }

  public Policy plus(Policy other) {
    return new Policy(
        (all, now) -> {
          Map<String, Keep> kept = new HashMap<>(keep(all, now));
          other.keep(all, now).forEach((id, why) -> kept.merge(id, why, Keep::and));
          return kept;
        },
        Stream.concat(rankings.stream(), other.rankings.stream()).distinct().toList(),
        Stream.concat(metrics.stream(), other.metrics.stream()).collect(Collectors.toSet()),
        custom || other.custom,
        includesNamed || other.includesNamed,
        slims || other.slims);
  }

  /** Applies this policy to each named group, and once more to the checkpoints in none. */
  public Policy per(Function<StorageMetadata, Optional<String>> group) {
    return new Policy(
        (all, now) -> {
          Map<String, Keep> kept = new HashMap<>();
          for (var members : all.stream().collect(Collectors.groupingBy(group)).entrySet()) {
            String where = members.getKey().map(name -> " in " + name).orElse("");
            keep(members.getValue(), now)
                .forEach((id, why) -> kept.put(id, new Keep(why.reason() + where, why.slim())));
          }
          return kept;
        },
        rankings,
        metrics,
        custom,
        includesNamed,
        slims);
  }
}
