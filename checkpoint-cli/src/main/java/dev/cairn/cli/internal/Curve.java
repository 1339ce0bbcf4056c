package dev.cairn.cli.internal;

import dev.cairn.Measurement;
import dev.cairn.Run;
import dev.cairn.RunReader;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import java.io.IOException;
import java.util.ArrayList;
import java.util.DoubleSummaryStatistics;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/** One run's history: its commits, and what it has measured between them. */
record Curve(String run, List<Commit> commits) {
  private static final Pattern START =
      Pattern.compile(".+-e([0-9]+)-[0-9]+-step[0-9]+-[0-9a-f]{4}.*");

  /**
   * One commit, and what led to it.
   *
   * @param measured what was stored with it, and has no checkpoint of its own
   */
  record Commit(
      StorageMetadata metadata,
      boolean kept,
      boolean restart,
      boolean rollback,
      List<Measurement> measured) {
    long step() {
      return metadata.step().orElse(0);
    }

    /**
     * Returns what was measured, and last the commit itself. A restart or a rollback comes before
     * all of them.
     */
    Stream<Point> points() {
      return IntStream.rangeClosed(0, measured.size())
          .mapToObj(
              i ->
                  i < measured.size()
                      ? new Point(
                          measured.get(i).step(),
                          measured.get(i).metrics(),
                          false,
                          restart && i == 0,
                          false)
                      : new Point(step(), metadata.metrics(), kept, restart && i == 0, rollback));
    }
  }

  /** One place on the curve. */
  record Point(
      long step, Map<String, Double> metrics, boolean kept, boolean restart, boolean rollback) {
    /** Returns NaN for a metric that it lacks. */
    double value(String metric) {
      return metrics.getOrDefault(metric, Double.NaN);
    }
  }

  static Curve of(StorageManager storage, String run) throws IOException {
    RunReader reader = Run.reader(storage, run);
    Map<String, List<Measurement>> measured =
        reader.measurements().stream()
            .filter(each -> !each.saved())
            .collect(Collectors.groupingBy(Measurement::commit));
    List<StorageMetadata> history = reader.history();
    Set<String> kept =
        reader.list().stream().map(StorageMetadata::storageId).collect(Collectors.toSet());
    List<Commit> commits = new ArrayList<>();
    String start = null;
    for (StorageMetadata each : history) {
      String own = START.matcher(each.storageId()).replaceFirst("$1");
      boolean rollback = each.labels().containsKey("cairn.copy_of") && start != null;
      commits.add(
          new Commit(
              each,
              kept.contains(each.storageId()),
              start != null && !start.equals(own) && !rollback,
              rollback,
              measured.getOrDefault(each.storageId(), List.of())));
      start = own;
    }
    return new Curve(run, commits);
  }

  Stream<Point> points() {
    return commits.stream().flatMap(Commit::points);
  }

  static DoubleSummaryStatistics range(List<Curve> curves, String metric) {
    return curves.stream()
        .flatMap(Curve::points)
        .mapToDouble(point -> point.value(metric))
        .filter(Double::isFinite)
        .summaryStatistics();
  }
}
