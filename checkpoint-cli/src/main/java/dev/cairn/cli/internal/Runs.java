package dev.cairn.cli.internal;

import dev.cairn.Measurement;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.RunReader;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.cli.internal.output.Terminal;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeSet;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;

@Command(
    name = "runs",
    description =
        "Lists the runs, each with what it keeps and how it stands, or ranks them by the best that a metric has ever been.",
    footer = {
      "  cairn runs s3://bucket/exp-7",
      "  cairn runs s3://bucket/exp-7 --metric val_acc --mode max"
    })
final class Runs extends Subcommand {
  private static final int MOST_LABELS = 6;

  @Parameters(index = "0", paramLabel = "STORE", description = STORE)
  private String store = "";

  @Option(
      names = "--metric",
      paramLabel = "M",
      description = "Rank by this metric's best, in deleted checkpoints too.")
  private @Nullable String metric;

  @Option(names = "--mode", paramLabel = "min|max", description = "Which end of it is better.")
  private RetentionPolicy.@Nullable Mode mode;

  @Option(
      names = "--label",
      paramLabel = "K",
      description =
          "Show this label as a column. Repeatable. A ranking shows those in which the runs differ.")
  private List<String> labels = new ArrayList<>();

  @Option(names = "--json", description = "Print an array of objects instead of a table.")
  private boolean json;

  @Override
  public Integer call() throws IOException {
    if ((metric == null) != (mode == null)) {
      throw new IllegalArgumentException("--metric and --mode go together");
    }
    List<StorageMetadata> all;
    List<RunStanding> runs = new ArrayList<>();
    try (StorageManager storage = open(store)) {
      all = storage.list();
      Map<Optional<String>, List<StorageMetadata>> byRun =
          all.stream().collect(Collectors.groupingBy(StorageMetadata::run));
      for (String name : storage.runs()) {
        RunReader reader = Run.reader(storage, name);
        Optional<Measurement> peak =
            metric == null || mode == null ? Optional.empty() : reader.peak(metric, mode);
        runs.add(
            new RunStanding(
                name,
                byRun.getOrDefault(Optional.of(name), List.of()),
                reader.starts(),
                reader.isLive(),
                peak));
      }
      if (metric != null) {
        rank(runs, metric, storage);
      }
    }
    if (json) {
      terminal().jsonArray(runs, (out, run) -> run.write(out, metric));
    } else {
      print(runs, all);
    }
    return 0;
  }

  private void rank(List<RunStanding> runs, String by, StorageManager storage) throws IOException {
    if (!runs.isEmpty() && runs.stream().allMatch(run -> run.peak().isEmpty())) {
      Set<String> known = new TreeSet<>();
      runs.forEach(
          run -> run.kept().forEach(checkpoint -> known.addAll(checkpoint.metrics().keySet())));
      throw new IOException(
          "No run in %s has a number for %s. They have: %s".formatted(storage, by, known));
    }
    // NaN sorts last, whatever its sign.
    runs.sort(
        Comparator.comparingDouble(
            run -> mode == RetentionPolicy.Mode.MIN ? run.best(by) : -run.best(by)));
  }

  private void print(List<RunStanding> runs, List<StorageMetadata> all) {
    List<String> columns = labels.isEmpty() && metric != null ? differingLabels(runs) : labels;
    List<String> heading =
        new ArrayList<>(List.of("RUN", "COUNT", "SIZE", "STEP", "AGE", "STARTS"));
    heading.addAll(columns);
    heading.addAll(metric == null ? List.of("METRICS") : List.of("BEST", "AT", "KEPT AS"));
    Stream<List<String>> rows = runs.stream().map(run -> row(run, columns));
    List<StorageMetadata> outside = all.stream().filter(each -> each.run().isEmpty()).toList();
    if (!outside.isEmpty()) {
      rows = Stream.concat(rows, Stream.of(sum("(outside runs)", outside)));
    }
    if (runs.size() + (outside.isEmpty() ? 0 : 1) > 1) {
      rows = Stream.concat(rows, Stream.of(sum("(total)", all)));
    }
    terminal().table(heading, rows);
  }

  private static List<String> differingLabels(List<RunStanding> runs) {
    return runs.stream()
        .flatMap(run -> run.labels().keySet().stream())
        .distinct()
        .filter(key -> !key.startsWith("cairn."))
        .filter(
            key ->
                runs.stream()
                        .filter(run -> !run.kept().isEmpty())
                        .map(run -> Optional.ofNullable(run.labels().get(key)))
                        .distinct()
                        .count()
                    > 1)
        // A user's own labels tell more of a sweep than those that an adapter adds.
        .sorted(
            Comparator.comparing((String key) -> key.matches(".*_version|engine|optimizer_state"))
                .thenComparing(key -> key))
        .limit(MOST_LABELS)
        .toList();
  }

  private static List<String> sum(String name, List<StorageMetadata> checkpoints) {
    return List.of(
        name, Integer.toString(checkpoints.size()), Terminal.size(RunStanding.bytes(checkpoints)));
  }

  private List<String> row(RunStanding run, List<String> columns) {
    List<String> row = new ArrayList<>(sum(run.name(), run.kept()));
    row.add(run.step().isPresent() ? Long.toString(run.step().getAsLong()) : "-");
    row.add(run.last().map(Ls::age).orElse("-"));
    row.add(Integer.toString(run.starts()));
    columns.forEach(key -> row.add(run.labels().getOrDefault(key, "-")));
    if (metric == null) {
      row.add(((run.live() ? "LIVE " : "") + run.last().map(Ls::metrics).orElse("")).strip());
    } else {
      row.add(run.peak().isPresent() ? Ls.brief(run.best(metric)) : "-");
      row.add(run.peak().map(peak -> Long.toString(peak.step())).orElse("-"));
      row.add(run.keptPeak().map(StorageMetadata::storageId).orElse("-"));
    }
    return row;
  }
}
