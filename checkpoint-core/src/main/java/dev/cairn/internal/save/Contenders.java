package dev.cairn.internal.save;

import dev.cairn.internal.retention.Ranking;
import dev.cairn.internal.retention.RunRetention;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/**
 * Ranks saves that are not committed yet, as retention would.
 *
 * @param retention null on a rank other than the chief, to which nothing is the best
 */
record Contenders(@Nullable RunRetention retention) {
  boolean areRanked() {
    return retention != null && !retention.rankings().isEmpty();
  }

  /**
   * Returns whether one of several saves would be kept as the best by some metric.
   *
   * @param saves their metrics, in their order. The earlier wins a tie
   * @param mostPlaces how many of a ranking's places count
   */
  boolean isAmongBest(List<Map<String, Double>> saves, int index, int mostPlaces)
      throws IOException {
    Map<String, Double> own = saves.get(index);
    Predicate<List<Map<String, Double>>> holds =
        committed ->
            retention != null
                && retention.rankings().stream()
                    .anyMatch(
                        ranking ->
                            ranking.isNumber(own)
                                && ahead(ranking, committed, saves, index)
                                    < Math.min(mostPlaces, ranking.places()));
    return retention != null && holds.test(List.of()) && retention.holdsAgainstCommitted(holds);
  }

  private static long ahead(
      Ranking ranking,
      List<Map<String, Double>> committed,
      List<Map<String, Double>> saves,
      int index) {
    Map<String, Double> own = saves.get(index);
    Predicate<Map<String, Double>> atLeastAsGood =
        other -> ranking.isNumber(other) && !ranking.beats(own, other);
    return committed.stream().filter(atLeastAsGood).count()
        + saves.subList(0, index).stream().filter(atLeastAsGood).count()
        + saves.subList(index + 1, saves.size()).stream()
            .filter(other -> ranking.beats(other, own))
            .count();
  }
}
