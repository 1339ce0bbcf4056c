package dev.cairn.djl.internal.state;

import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * The optimizer's part of {@code training.json}. Its settings and its rate are recorded only to say
 * when they change.
 *
 * @param learningRate that of the last update, as text, or null if it is not known
 */
record OptimizerRecord(
    String kind,
    List<String> slots,
    Map<String, String> settings,
    int numUpdate,
    Map<String, Integer> updateCounts,
    Map<String, String> values,
    @Nullable String learningRate) {
  OptimizerRecord {
    Stream.of(kind, slots, settings, updateCounts, values).forEach(Objects::requireNonNull);
  }
}
