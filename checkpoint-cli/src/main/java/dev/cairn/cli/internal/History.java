package dev.cairn.cli.internal;

import com.fasterxml.jackson.core.JsonGenerator;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.cli.internal.output.JsonText;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.DoubleSummaryStatistics;
import java.util.LinkedHashSet;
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
    description =
        "Lists every commit of a run, the deleted ones too, and what it measured between them. It charts the metrics, for several runs side by side.",
    footer = {
      "  cairn history ./checkpoints --run mnist --plot mnist.svg",
      "  cairn history ./checkpoints --metric val_acc --plot sweep.svg"
    })
final class History extends Subcommand {
  private static final int MOST_CHARTS = 6;
  private static final int CHART_WIDTH = 60;
  private static final String BARS = "▁▂▃▄▅▆▇█";

  @Parameters(index = "0", paramLabel = "STORE", description = STORE)
  private String store = "";

  @Option(names = "--run", paramLabel = "NAME", description = "The run. Repeatable. Default: all.")
  private List<String> runs = new ArrayList<>();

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
    List<Curve> curves = new ArrayList<>();
    try (StorageManager storage = open(store)) {
      for (String run : runs.isEmpty() ? storage.runs() : new LinkedHashSet<>(runs)) {
        Curve curve = Curve.of(storage, run);
        if (curve.commits().isEmpty()) {
          requireRun(storage, run);
        }
        curves.add(curve);
      }
    }
    List<String> metrics = charted(curves);
    if (plot != null) {
      Files.writeString(plot, new Plot(curves).draw(metrics));
    }
    if (json) {
      terminal()
          .jsonArray(
              curves.stream().flatMap(curve -> curve.commits().stream()).toList(), History::write);
      return 0;
    }
    terminal()
        .table(
            List.of("ID", "STEP", "AGE", "KEPT", "AFTER", "METRICS"),
            curves.stream().flatMap(curve -> curve.commits().stream()).flatMap(History::rows));
    if (!metrics.isEmpty()) {
      terminal().print("");
      terminal()
          .table(
              metrics.stream()
                  .flatMap(metric -> curves.stream().map(curve -> chart(curves, curve, metric)))
                  .toList());
    }
    return 0;
  }

  private List<String> charted(List<Curve> curves) throws IOException {
    Set<String> recorded = new TreeSet<>();
    curves.stream()
        .flatMap(Curve::points)
        .forEach(point -> recorded.addAll(point.metrics().keySet()));
    if (!recorded.containsAll(chosen)) {
      throw new IOException(
          (curves.size() == 1 ? "Run " + curves.get(0).run() : "The history")
              + " does not have all of "
              + chosen
              + ". It has "
              + recorded);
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

  private static Stream<List<String>> rows(Curve.Commit commit) {
    StorageMetadata saved = commit.metadata();
    return Stream.concat(
        commit.measured().stream()
            .map(
                each ->
                    List.of(
                        "(not saved)",
                        Long.toString(each.step()),
                        "-",
                        "-",
                        "-",
                        Ls.values(each.metrics()))),
        Stream.of(
            List.of(
                saved.storageId(),
                Long.toString(commit.step()),
                Ls.age(saved),
                commit.kept() ? "kept" : "-",
                commit.rollback() ? "rollback" : commit.restart() ? "restart" : "-",
                Ls.metrics(saved))));
  }

  /**
   * Gives a bar to each point that has the metric, or to the last of each group if there are many.
   * All runs have one scale.
   */
  private static List<String> chart(List<Curve> all, Curve curve, String metric) {
    List<Curve.Point> points =
        curve.points().filter(point -> point.metrics().containsKey(metric)).toList();
    DoubleSummaryStatistics scale = Curve.range(all, metric);
    DoubleSummaryStatistics range = Curve.range(List.of(curve), metric);
    int width = Math.min(CHART_WIDTH, points.size());
    StringBuilder bars = new StringBuilder();
    for (int column = 1; column <= width; column++) {
      double value = points.get((int) ((long) column * points.size() / width) - 1).value(metric);
      bars.append(
          Double.isFinite(value)
              ? BARS.charAt(
                  (int)
                      Math.round(
                          Plot.share(value, scale.getMin(), scale.getMax()) * (BARS.length() - 1)))
              : '×');
    }
    return List.of(
        all.size() == 1 ? metric : metric + " of " + curve.run(),
        bars.toString(),
        range.getCount() == 0
            ? (points.isEmpty() ? "not measured" : "never finite")
            : "min " + Ls.brief(range.getMin()) + ", max " + Ls.brief(range.getMax()));
  }

  private static void write(JsonGenerator out, Curve.Commit commit) throws IOException {
    StorageMetadata saved = commit.metadata();
    out.writeStringField("storage_id", saved.storageId());
    out.writeStringField("run", saved.run().orElse(null));
    out.writeStringField("created_at", saved.createdAt().toString());
    JsonText.step(out, "step", saved.step());
    JsonText.metrics(out, "metrics", saved.metrics());
    JsonText.labels(out, saved.labels());
    out.writeStringField("continues", saved.continues().orElse(null));
    out.writeBooleanField("kept", commit.kept());
    out.writeBooleanField("restart", commit.restart());
    out.writeBooleanField("rollback", commit.rollback());
    out.writeFieldName("measured");
    JsonText.array(
        out,
        commit.measured(),
        (within, each) -> {
          within.writeNumberField("step", each.step());
          JsonText.metrics(within, "metrics", each.metrics());
        });
  }
}
