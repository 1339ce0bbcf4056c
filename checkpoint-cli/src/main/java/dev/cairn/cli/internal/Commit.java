package dev.cairn.cli.internal;

import dev.cairn.RunReader;
import dev.cairn.StorageMetadata;
import java.io.IOException;
import java.util.ArrayList;
import java.util.DoubleSummaryStatistics;
import java.util.List;
import java.util.Set;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

/** One commit in a run's history, and what led to it. */
record Commit(StorageMetadata metadata, boolean kept, boolean restart, boolean rollback) {
  private static final Pattern START =
      Pattern.compile(".+-e([0-9]+)-[0-9]+-step[0-9]+-[0-9a-f]{4}");

  static List<Commit> of(RunReader run) throws IOException {
    List<StorageMetadata> history = run.history();
    Set<String> kept =
        run.list().stream().map(StorageMetadata::storageId).collect(Collectors.toSet());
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
              rollback));
      start = own;
    }
    return commits;
  }

  long step() {
    return metadata.step().orElse(0);
  }

  /** Returns NaN for a metric that it lacks. */
  double value(String metric) {
    return metadata.metrics().getOrDefault(metric, Double.NaN);
  }

  static DoubleSummaryStatistics range(List<Commit> commits, String metric) {
    return commits.stream()
        .mapToDouble(commit -> commit.value(metric))
        .filter(Double::isFinite)
        .summaryStatistics();
  }
}
