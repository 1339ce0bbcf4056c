package dev.cairn.cli.internal;

import dev.cairn.cli.internal.output.Terminal;
import java.math.BigDecimal;
import java.math.MathContext;
import java.math.RoundingMode;
import java.util.DoubleSummaryStatistics;
import java.util.List;
import java.util.Locale;
import java.util.LongSummaryStatistics;
import java.util.stream.Collectors;
import java.util.stream.LongStream;
import java.util.stream.Stream;

/** Draws a run's history as SVG: a panel for each metric, over the steps. */
final class Plot {
  private static final int WIDTH = 760;
  private static final int LEFT = 72;
  private static final int RIGHT = WIDTH - 24;
  private static final int HEAD = 44;
  private static final int PANEL = 176;
  private static final int AREA = 120;
  private static final int MOST_DOTS = 200;
  private static final String LINE = "#3b75af";
  private static final String ROLLBACK = "#d9730d";

  private final StringBuilder svg = new StringBuilder();
  private final String run;
  private final List<Commit> commits;
  private final List<Double> steps;

  Plot(String run, List<Commit> commits) {
    this.run = run;
    this.commits = commits;
    LongSummaryStatistics range = commits.stream().mapToLong(Commit::step).summaryStatistics();
    this.steps =
        commits.isEmpty()
            ? ticks(0, 1, 1)
            : ticks(
                (double) range.getMin(), (double) Math.max(range.getMax(), range.getMin() + 1), 1);
  }

  /** Returns where a value lies between two others, from 0 to 1. Halves cannot overflow. */
  static double share(double value, double low, double high) {
    return high / 2 == low / 2 ? 0.5 : (value / 2 - low / 2) / (high / 2 - low / 2);
  }

  /** Returns a few round numbers that enclose a range, at least some distance apart. */
  private static List<Double> ticks(double low, double high, double least) {
    double wanted = Math.max(least, high / 5 - low / 5);
    if (wanted <= Math.abs(high) * 1e-12 || wanted < 1e-300 || Math.max(-low, high) > 1e300) {
      return Stream.of(low, high).distinct().toList();
    }
    BigDecimal unit = BigDecimal.ONE.scaleByPowerOfTen((int) Math.floor(Math.log10(wanted)));
    BigDecimal distance =
        Stream.of(1, 2, 5, 10, 20)
            .map(times -> unit.multiply(BigDecimal.valueOf(times)))
            .filter(each -> each.doubleValue() >= wanted)
            .findFirst()
            .orElseThrow();
    long first = BigDecimal.valueOf(low).divide(distance, 0, RoundingMode.FLOOR).longValue();
    long last = BigDecimal.valueOf(high).divide(distance, 0, RoundingMode.CEILING).longValue();
    return LongStream.rangeClosed(first, last)
        .mapToObj(i -> distance.multiply(BigDecimal.valueOf(i)).doubleValue())
        .toList();
  }

  private static double place(double value, List<Double> ticks, double from, double to) {
    return from + (to - from) * share(value, ticks.get(0), ticks.get(ticks.size() - 1));
  }

  private double x(double step) {
    return place(step, steps, LEFT, RIGHT);
  }

  String draw(List<String> metrics) {
    int height = HEAD + PANEL * Math.max(1, metrics.size()) + 12;
    add(
        "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' viewBox='0 0 %1$d %2$d' font-family='sans-serif' font-size='12' role='img'>",
        WIDTH, height);
    add(
        "<title>The history of run %s</title><rect width='100%%' height='100%%' fill='#fff'/>",
        escape(run, 100));
    add("<text x='12' y='24' font-size='15' font-weight='bold'>%s</text>", escape(run, 28));
    legend();
    for (int i = 0; i < metrics.size(); i++) {
      panel(metrics.get(i), HEAD + PANEL * i);
    }
    if (metrics.isEmpty()) {
      text(WIDTH / 2.0, height / 2.0, "middle", commits.size() + " commits, none with a metric");
    } else {
      text((LEFT + RIGHT) / 2.0, height - 10, "middle", "step");
    }
    return svg.append("</svg>\n").toString();
  }

  private void legend() {
    dot(330, 20, true);
    text(339, 24, "start", "kept");
    dot(385, 20, false);
    text(394, 24, "start", "deleted");
    event(458, 12, 28, false);
    text(465, 24, "start", "restart");
    event(525, 12, 28, true);
    text(532, 24, "start", "rollback");
    cross(605, 20);
    text(614, 24, "start", "not finite");
  }

  private void panel(String metric, int top) {
    int upper = top + 20;
    int lower = upper + AREA;
    DoubleSummaryStatistics range = Commit.range(commits, metric);
    List<Double> values =
        range.getCount() == 0 ? List.of() : ticks(range.getMin(), range.getMax(), 0);
    add("<text x='%d' y='%d' font-weight='bold'>%s</text>", LEFT, top + 10, escape(metric, 80));
    for (double value : values) {
      double y = place(value, values, lower, upper);
      add("<path d='M%d %.1fH%d' stroke='#e4e4e4'/>", LEFT, y, RIGHT);
      text(LEFT - 8, y + 4, "end", label(value));
    }
    steps.forEach(step -> text(x(step), lower + 17, "middle", label(step)));
    StringBuilder line = new StringBuilder();
    boolean joined = false;
    for (int i = 0; i < commits.size(); i++) {
      Commit commit = commits.get(i);
      double x = x((double) commit.step());
      // A script that calls put restarts with every commit, and so many lines would hide the curve.
      if (commit.rollback()
          || (commit.restart()
              && commits.stream().filter(Commit::restart).limit(41).count() <= 40)) {
        event(x, upper, lower, commit.rollback());
      }
      joined &= !commit.rollback() && (i == 0 || commit.step() >= commits.get(i - 1).step());
      if (Double.isFinite(commit.value(metric))) {
        line.append(
            String.format(
                Locale.ROOT,
                "%s%.1f %.1f",
                joined ? "L" : "M",
                x,
                place(commit.value(metric), values, lower, upper)));
        joined = true;
      } else if (commit.metadata().metrics().containsKey(metric)) {
        cross(x, upper);
        joined = false;
      }
    }
    add(
        "<path d='%s' fill='none' stroke='%s' stroke-width='1.5' stroke-linejoin='round'/>",
        line, LINE);
    for (Commit commit : commits) {
      if (Double.isFinite(commit.value(metric))
          && (commit.kept() || range.getCount() <= MOST_DOTS)) {
        dot(
            x((double) commit.step()),
            place(commit.value(metric), values, lower, upper),
            commit.kept());
      }
    }
  }

  private static String label(double value) {
    BigDecimal number = BigDecimal.valueOf(value).round(new MathContext(9)).stripTrailingZeros();
    return number.toPlainString().length() <= 9
        ? number.toPlainString()
        : number.round(new MathContext(4)).stripTrailingZeros().toString();
  }

  private void dot(double x, double y, boolean kept) {
    add(
        "<circle cx='%.1f' cy='%.1f' r='%s' fill='%s' stroke='%s'/>",
        x, y, kept ? "4" : "2.5", kept ? LINE : "#fff", LINE);
  }

  private void cross(double x, double y) {
    add("<path d='M%.1f %.1fl8 8m0-8l-8 8' stroke='#c22' stroke-width='1.5'/>", x - 4, y - 4);
  }

  private void event(double x, int top, int bottom, boolean rollback) {
    add(
        "<path d='M%.1f %dV%d' %s/>",
        x,
        top,
        bottom,
        rollback
            ? "stroke='" + ROLLBACK + "' stroke-width='2'"
            : "stroke='#777' stroke-dasharray='3 3'");
  }

  private void text(double x, double y, String anchor, String text) {
    add("<text x='%.1f' y='%.1f' text-anchor='%s' fill='#444'>%s</text>", x, y, anchor, text);
  }

  @SuppressWarnings("AnnotateFormatMethod") // The annotation would be a further dependency.
  private void add(String element, Object... values) {
    svg.append(String.format(Locale.ROOT, element, values)).append('\n');
  }

  /**
   * Names are anybody's text. XML has no place for lone surrogates or for the last two code points.
   */
  private static String escape(String name, int most) {
    String shown = Terminal.escape(name);
    String cut = shown.length() > most ? shown.substring(0, most - 1) + "…" : shown;
    return cut.codePoints()
        .mapToObj(
            c ->
                (c >= 0xD800 && c <= 0xDFFF) || c == 0xFFFE || c == 0xFFFF
                    ? "?"
                    : c == '&' || c == '<' || c == '>' ? "&#" + c + ";" : Character.toString(c))
        .collect(Collectors.joining());
  }
}
