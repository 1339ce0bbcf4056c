package dev.cairn.samples;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Locale;

/** Repeated measurements of one thing, in nanoseconds. */
final class Times {
  private final List<Long> sorted = new ArrayList<>();

  void add(long nanos) {
    sorted.add(nanos);
    Collections.sort(sorted);
  }

  void addSince(long start) {
    add(System.nanoTime() - start);
  }

  int count() {
    return sorted.size();
  }

  double median() {
    return (sorted.get((count() - 1) / 2) + sorted.get(count() / 2)) / 2.0;
  }

  /** Returns the median and the range, such as {@code 81 ms (79 to 90)}. */
  @Override
  public String toString() {
    return String.format(
        Locale.ROOT,
        "%.0f ms (%.0f to %.0f)",
        median() / 1e6,
        sorted.get(0) / 1e6,
        sorted.get(count() - 1) / 1e6);
  }
}
