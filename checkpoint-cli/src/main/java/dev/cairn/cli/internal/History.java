package dev.cairn.cli.internal;

import com.fasterxml.jackson.core.JsonGenerator;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.cli.internal.output.JsonText;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.DoubleSummaryStatistics;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import java.util.TreeSet;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;

@Command(
    name = "history",
    description = "Lists every commit of a run, the deleted ones too, and charts its metrics.",
    footer = "  cairn history ./checkpoints --run mnist --plot mnist.svg")
final class History extends Subcommand {
  private static final int MOST_CHARTS = 6;
  private static final int CHART_WIDTH = 60;
  private static final String BARS = "▁▂▃▄▅▆▇█";

  @Parameters(index = "0", paramLabel = "STORE", description = STORE)
  private String store = "";

  @Option(names = "--run", required = true, paramLabel = "NAME", description = "The run.")
  private String run = "";

  @Option(
      names = "--json",
      description = "Print an array of objects instead of a table and charts.")
  private boolean json;

  @Option(
      names = "--plot",
      paramLabel = "FILE.svg",
      description = "Also draw the charts into this file.")
  private @Nullable Path plot;

  @Option(
      names = "--metric",
      paramLabel = "M",
      description = "Chart this metric. Repeatable. Default: the first six.")
  private List<String> chosen = new ArrayList<>();

  @Override
  public Integer call() throws IOException {
    if (plot != null && !plot.toString().toLowerCase(Locale.ROOT).endsWith(".svg")) {
      throw new IllegalArgumentException(
          "--plot writes SVG, so its file must end in .svg, but is " + plot);
    }
    List<Commit> commits;
    try (StorageManager storage = open(store)) {
      commits = Commit.of(Run.reader(storage, run));
      if (commits.isEmpty() && !storage.runs().contains(run)) {
        throw new IOException("There is no run " + run + " in " + storage + ". " + runsIn(storage));
      }
    }
    List<String> metrics = charted(commits);
    if (plot != null) {
      Files.writeString(plot, new Plot(run, commits).draw(metrics));
    }
    if (json) {
      terminal().json(out -> write(commits, out));
      return 0;
    }
    terminal()
        .table(
            Stream.concat(
                    Stream.of(List.of("ID", "STEP", "AGE", "KEPT", "AFTER", "METRICS")),
                    commits.stream().map(History::row))
                .toList());
    if (!metrics.isEmpty()) {
      terminal().print("");
      terminal().table(metrics.stream().map(metric -> chart(commits, metric)).toList());
    }
    return 0;
  }

  private List<String> charted(List<Commit> commits) throws IOException {
    Set<String> recorded = new TreeSet<>();
    commits.forEach(commit -> recorded.addAll(commit.metadata().metrics().keySet()));
    if (!recorded.containsAll(chosen)) {
      throw new IOException(
          "Run " + run + " does not have all of " + chosen + ". It has " + recorded);
    } else if (chosen.isEmpty() && recorded.size() > MOST_CHARTS && (plot != null || !json)) {
      terminal()
          .note(
              "Only "
                  + MOST_CHARTS
                  + " of "
                  + recorded.size()
                  + " metrics are charted. Choose others with --metric");
    }
    return chosen.isEmpty() ? recorded.stream().limit(MOST_CHARTS).toList() : chosen;
  }

  private static List<String> row(Commit commit) {
    StorageMetadata saved = commit.metadata();
    return List.of(
        saved.storageId(),
        Long.toString(commit.step()),
        Ls.age(saved),
        commit.kept() ? "kept" : "-",
        commit.rollback() ? "rollback" : commit.restart() ? "restart" : "-",
        Ls.metrics(saved));
  }

  /**
   * Gives a bar to each commit that has the metric, or to the last of each group if there are many.
   */
  private static List<String> chart(List<Commit> all, String metric) {
    List<Commit> commits =
        all.stream().filter(commit -> commit.metadata().metrics().containsKey(metric)).toList();
    DoubleSummaryStatistics range = Commit.range(commits, metric);
    int width = Math.min(CHART_WIDTH, commits.size());
    StringBuilder bars = new StringBuilder();
    for (int column = 1; column <= width; column++) {
      double value = commits.get((int) ((long) column * commits.size() / width) - 1).value(metric);
      bars.append(
          Double.isFinite(value)
              ? BARS.charAt(
                  (int)
                      Math.round(
                          Plot.share(value, range.getMin(), range.getMax()) * (BARS.length() - 1)))
              : '×');
    }
    return List.of(
        metric,
        bars.toString(),
        range.getCount() == 0
            ? "never finite"
            : "min " + Ls.brief(range.getMin()) + ", max " + Ls.brief(range.getMax()));
  }

  private static void write(List<Commit> commits, JsonGenerator out) throws IOException {
    out.writeStartArray();
    for (Commit commit : commits) {
      StorageMetadata saved = commit.metadata();
      out.writeStartObject();
      out.writeStringField("storage_id", saved.storageId());
      out.writeStringField("created_at", saved.createdAt().toString());
      JsonText.step(out, "step", saved.step());
      JsonText.metrics(out, "metrics", saved.metrics());
      out.writeStringField("continues", saved.continues().orElse(null));
      out.writeBooleanField("kept", commit.kept());
      out.writeBooleanField("restart", commit.restart());
      out.writeBooleanField("rollback", commit.rollback());
      out.writeEndObject();
    }
    out.writeEndArray();
  }
}
