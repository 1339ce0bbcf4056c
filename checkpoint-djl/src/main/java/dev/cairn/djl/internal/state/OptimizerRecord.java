package dev.cairn.djl.internal.state;

import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.stream.Stream;

/**
 * The optimizer's part of {@code training.json}. Its settings are recorded only to warn when they
 * change.
 */
record OptimizerRecord(
    String kind,
    List<String> slots,
    Map<String, String> settings,
    int numUpdate,
    Map<String, Integer> updateCounts,
    Map<String, String> values) {
  OptimizerRecord {
    Stream.of(kind, slots, settings, updateCounts, values).forEach(Objects::requireNonNull);
  }
}
