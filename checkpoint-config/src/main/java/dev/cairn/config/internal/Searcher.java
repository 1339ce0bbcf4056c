package dev.cairn.config.internal;

import dev.cairn.RetentionPolicy.Mode;
import java.io.IOException;
import java.util.List;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/**
 * What an experiment's {@code searcher} says of the best checkpoint. A key that were ignored here
 * would have retention keep the worst, so each must be one that Determined knows.
 */
public record Searcher(@Nullable String metric, Mode mode) {
  private static final String NAME = "searcher";
  private static final String METRIC = "metric";
  private static final String SMALLER = "smaller_is_better";

  /** Those of all of Determined's search methods, the retired ones too. */
  private static final List<String> KEYS =
      List.of(
          METRIC,
          SMALLER,
          "bracket_rungs",
          "budget",
          "divisor",
          "explore_function",
          "length_per_round",
          "max_concurrent_trials",
          "max_length",
          "max_rungs",
          "max_time",
          "max_trials",
          "mode",
          "name",
          "num_rounds",
          "num_rungs",
          "population_size",
          "replace_function",
          "source_checkpoint_uuid",
          "source_trial_id",
          "stop_once",
          "time_metric",
          "train_stragglers",
          "unit");

  /** Blocks that hold whatever the user likes. */
  private static final List<String> FREE = List.of("data", "hyperparameters");

  /** Returns the searcher of a file, if it has one. */
  public static Optional<Searcher> find(Section file) throws IOException {
    if (!file.isMap()) {
      return Optional.empty();
    }
    Section block = file.get(NAME).orElse(null);
    file.refuseMisplaced(key -> key.equals(SMALLER) || key.equals(METRIC), NAME);
    if (block == null) {
      refuseMisspelt(file);
      return Optional.empty();
    }
    block.refuseKeysOtherThan(KEYS);
    if (!block.text("mode").orElse("standard").matches("aggressive|standard|conservative")) {
      throw block
          .get("mode")
          .orElseThrow()
          .error(
              "must be aggressive, standard or conservative, and does not say which checkpoint is best. For the highest value, write 'smaller_is_better: false'");
    }
    return Optional.of(
        new Searcher(
            block.text(METRIC).orElse(null), block.flag(SMALLER, true) ? Mode.MIN : Mode.MAX));
  }

  private static void refuseMisspelt(Section file) throws IOException {
    for (String key : file.keys()) {
      Section other = FREE.contains(key) ? null : file.get(key).orElse(null);
      if (other != null
          && other.isMap()
          && (other.keys().contains(METRIC) || other.keys().contains(SMALLER))) {
        throw other.error("names a metric, which counts only under 'searcher'. Rename it");
      }
    }
  }
}
