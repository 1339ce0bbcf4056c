package dev.cairn.internal.retention;

import dev.cairn.StorageMetadata;
import dev.cairn.internal.format.Labels;
import dev.cairn.internal.format.Names;
import dev.cairn.internal.format.RunId;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.SortedSet;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/**
 * What stays whatever a policy says, because nothing as good has replaced it. Each method that
 * takes a list takes the checkpoints of one run, or those outside any run, oldest first.
 */
final class Safeguards {
  /** For how many metrics that have turned NaN the last number stays. */
  private static final int MOST_NAN_METRICS = 4;

  /** How many metrics stand in for one that was never reported. */
  private static final int MOST_STAND_INS = 8;

  private Safeguards() {}

  /** Returns why a checkpoint stays without counting towards the policy, if it does. */
  static Optional<String> exemption(StorageMetadata checkpoint, Policy policy) {
    if (checkpoint.partial() && !RunId.isSlimmedByPolicy(checkpoint.storageId())) {
      return Optional.of("it was slimmed or averaged to be kept");
    } else if (checkpoint.run().isPresent() || policy.includesNamed()) {
      return Optional.empty();
    } else if (!Names.isUuid(checkpoint.storageId())) {
      return Optional.of("it was given a name, so it goes only on request");
    } else if (!checkpoint.labels().containsKey(Labels.IMPORTED_FROM)) {
      return Optional.empty();
    }
    return policy.rankedMetrics().stream()
        .filter(metric -> !hasNumber(checkpoint, metric))
        .sorted()
        .findFirst()
        .map(metric -> "it was imported without " + metric + ", so it goes only on request");
  }

  /** Returns the ids that stay, each with its reason. */
  static Map<String, String> of(List<StorageMetadata> all, Policy policy) {
    Map<String, String> kept = new HashMap<>();
    List<StorageMetadata> series = all.stream().filter(each -> !each.partial()).toList();
    List<StorageMetadata> finite = finite(series);
    List<StorageMetadata> withoutNan =
        finite.stream().filter(each -> !each.metrics().containsValue(Double.NaN)).toList();
    String where = all.get(0).run().map(run -> " in run " + run).orElse("");
    keep(kept, newest(series), "the newest" + where);
    keep(kept, newest(finite), "the newest whose weights are finite");
    keep(kept, newest(withoutNan), "the newest without a NaN metric");
    keep(kept, furthest(finite), "the highest step" + where);
    keep(kept, furthest(withoutNan), "the highest step without a NaN metric");
    for (String metric : turnedNan(finite)) {
      keep(kept, newest(having(metric, finite)), "the newest with a number for " + metric);
      // Without it, later checkpoints that lack the metric would hide what has become of it.
      keep(
          kept,
          newest(finite.stream().filter(each -> each.metrics().containsKey(metric)).toList()),
          "the newest to report " + metric);
    }
    List<StorageMetadata> ranked = finite(all);
    for (String metric : standIns(ranked, policy)) {
      for (Ranking ranking : List.of(new Ranking(metric, true), new Ranking(metric, false))) {
        String reason =
            "the %s %s, while no checkpoint has %s"
                .formatted(ranking.direction(), metric, String.join(", ", missing(ranked, policy)));
        keep(kept, ranking.bestFirst(ranked).stream().findFirst(), reason);
      }
    }
    return kept;
  }

  private static void keep(Map<String, String> kept, Optional<StorageMetadata> one, String reason) {
    one.ifPresent(checkpoint -> kept.putIfAbsent(checkpoint.storageId(), reason));
  }

  static List<StorageMetadata> finite(List<StorageMetadata> series) {
    return series.stream().filter(each -> !each.diverged()).toList();
  }

  static Optional<StorageMetadata> newest(List<StorageMetadata> series) {
    return series.stream().reduce((older, newer) -> newer);
  }

  /** Returns the newest of those with the highest step. Outside a run, steps do not compare. */
  static Optional<StorageMetadata> furthest(List<StorageMetadata> series) {
    return series.stream()
        .filter(each -> each.run().isPresent())
        .reduce((older, newer) -> step(older) > step(newer) ? older : newer);
  }

  static long step(StorageMetadata checkpoint) {
    return checkpoint.step().orElse(0);
  }

  /** A metric that is always NaN must not hide that another one has become so. */
  private static List<String> turnedNan(List<StorageMetadata> series) {
    Map<String, Double> last = new TreeMap<>();
    series.forEach(checkpoint -> last.putAll(checkpoint.metrics()));
    return last.entrySet().stream()
        .filter(metric -> metric.getValue().isNaN())
        .map(Map.Entry::getKey)
        .filter(metric -> !having(metric, series).isEmpty())
        .limit(MOST_NAN_METRICS)
        .toList();
  }

  /** Returns the metrics that the policy ranks by, and for which no checkpoint has a number. */
  static SortedSet<String> missing(List<StorageMetadata> series, Policy policy) {
    return policy.rankedMetrics().stream()
        .filter(metric -> having(metric, series).isEmpty())
        .collect(Collectors.toCollection(TreeSet::new));
  }

  static SortedSet<String> reported(List<StorageMetadata> series) {
    return series.stream()
        .flatMap(checkpoint -> checkpoint.metrics().keySet().stream())
        .collect(Collectors.toCollection(TreeSet::new));
  }

  /** Returns the metrics that a missing one may be a misspelling of, the likeliest first. */
  private static List<String> standIns(List<StorageMetadata> series, Policy policy) {
    SortedSet<String> missing = missing(series, policy);
    if (missing.isEmpty()) {
      return List.of();
    }
    List<String> wanted = missing.stream().flatMap(Safeguards::letterPairs).toList();
    return reported(series).stream()
        .filter(metric -> !policy.rankedMetrics().contains(metric))
        .sorted(
            Comparator.comparingLong(
                metric -> letterPairs(metric).mapToLong(p -> wanted.contains(p) ? -2 : 1).sum()))
        .limit(MOST_STAND_INS)
        .toList();
  }

  private static Stream<String> letterPairs(String name) {
    String letters = name.toLowerCase(Locale.ROOT).replaceAll("[^\\p{L}\\p{N}]", "");
    return IntStream.range(1, letters.length()).mapToObj(i -> letters.substring(i - 1, i + 1));
  }

  private static List<StorageMetadata> having(String metric, List<StorageMetadata> series) {
    return series.stream().filter(each -> hasNumber(each, metric)).toList();
  }

  private static boolean hasNumber(StorageMetadata checkpoint, String metric) {
    return !checkpoint.metrics().getOrDefault(metric, Double.NaN).isNaN();
  }
}
