package dev.cairn.cli.internal;

import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.cli.internal.output.Terminal;
import dev.cairn.internal.shared.Durations;
import java.io.IOException;
import java.math.BigDecimal;
import java.math.MathContext;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;

@Command(
    name = "ls",
    description = "Lists the checkpoints, oldest first.",
    footer = "  cairn ls ./checkpoints --json")
final class Ls extends Subcommand {
  private static final int MOST_NAMED = 20;

  @Parameters(index = "0", paramLabel = "STORE", description = STORE)
  private String store = "";

  @Option(names = "--json", description = "Print an array of objects instead of a table.")
  private boolean json;

  @Option(names = "--run", paramLabel = "NAME", description = "List only this run.")
  private @Nullable String run;

  @Option(
      names = "--label",
      paramLabel = "K[=V]",
      description = "List only those that have this label, with this value. Repeatable.")
  private List<String> labels = new ArrayList<>();

  private boolean matches(StorageMetadata checkpoint) {
    return labels.stream()
        .map(label -> label.split("=", 2))
        .allMatch(
            wanted ->
                checkpoint.labels().containsKey(wanted[0])
                    && (wanted.length == 1
                        || wanted[1].equals(checkpoint.labels().get(wanted[0]))));
  }

  /** Says which values there are, which shows 1e-3 where 0.001 was stored. */
  private void noteLabels(List<StorageMetadata> all) {
    for (String label : labels) {
      String key = label.split("=", 2)[0];
      List<String> values =
          all.stream()
              .flatMap(each -> Stream.ofNullable(each.labels().get(key)))
              .distinct()
              .sorted()
              .limit(MOST_NAMED)
              .toList();
      List<String> keys =
          all.stream()
              .flatMap(each -> each.labels().keySet().stream())
              .distinct()
              .sorted()
              .limit(MOST_NAMED)
              .toList();
      terminal()
          .note(
              values.isEmpty()
                  ? "No checkpoint has the label " + key + ". They have: " + keys
                  : "The values of " + key + " are " + values);
    }
  }

  @Override
  public Integer call() throws IOException {
    List<StorageMetadata> all;
    Map<String, String> aliases;
    try (StorageManager storage = open(store)) {
      all = run == null ? storage.list() : Run.reader(storage, run).list();
      if (run != null && all.isEmpty()) {
        terminal().note("Run " + run + " has no checkpoint in " + storage + ". " + runsIn(storage));
      }
      aliases = json ? Map.of() : storage.aliases();
    }
    if (!all.isEmpty() && all.stream().noneMatch(this::matches)) {
      noteLabels(all);
    }
    all = all.stream().filter(this::matches).toList();
    if (json) {
      all.stream()
          .map(StorageMetadata::toJson)
          .collect(Collectors.joining(", ", "[", "]"))
          .lines()
          .forEach(terminal()::print);
      return 0;
    }
    List<List<String>> rows =
        new ArrayList<>(List.of(List.of("ID", "SIZE", "AGE", "STEP", "PINNED", "RUN", "METRICS")));
    for (StorageMetadata each : all) {
      rows.add(
          List.of(
              each.storageId(),
              Terminal.size(each.totalBytes()),
              age(each),
              each.step().isPresent() ? Long.toString(each.step().getAsLong()) : "-",
              keepers(each, aliases),
              each.run().orElse("-"),
              metrics(each)));
    }
    // A store without runs keeps the columns that scripts know.
    boolean anyRun = all.stream().anyMatch(each -> each.run().isPresent());
    terminal()
        .table(
            anyRun
                ? rows
                : rows.stream()
                    .map(row -> Stream.concat(row.stream().limit(5), row.stream().skip(6)).toList())
                    .toList());
    return 0;
  }

  private static String keepers(StorageMetadata checkpoint, Map<String, String> aliases) {
    List<String> keepers = new ArrayList<>(checkpoint.pinned() ? List.of("pinned") : List.of());
    aliasesOf(checkpoint.storageId(), aliases).forEach(name -> keepers.add("@" + name));
    return keepers.isEmpty() ? "-" : String.join(",", keepers);
  }

  static String values(Map<String, Double> metrics) {
    return metrics.entrySet().stream()
        .map(metric -> metric.getKey() + "=" + brief(metric.getValue()))
        .collect(Collectors.joining(" "));
  }

  static String metrics(StorageMetadata checkpoint) {
    Stream<String> marks =
        Stream.of(
            checkpoint.damaged() ? "DAMAGED" : "",
            checkpoint.diverged() ? "DIVERGED" : "",
            checkpoint.partial() ? "PARTIAL" : "",
            values(checkpoint.metrics()));
    return marks.filter(mark -> !mark.isEmpty()).collect(Collectors.joining(" "));
  }

  /** Returns the largest unit alone. */
  static String age(StorageMetadata checkpoint) {
    long seconds = Math.max(0, Duration.between(checkpoint.createdAt(), Instant.now()).toSeconds());
    return Durations.format(Duration.ofSeconds(seconds)).replaceFirst("([a-z]).*", "$1");
  }

  static String brief(double value) {
    return Double.isFinite(value)
        ? Double.toString(BigDecimal.valueOf(value).round(new MathContext(5)).doubleValue())
        : Double.toString(value);
  }
}
