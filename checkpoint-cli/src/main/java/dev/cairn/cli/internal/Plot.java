package dev.cairn.cli.internal;

import dev.cairn.cli.internal.output.Terminal;
import java.math.BigDecimal;
import java.math.MathContext;
import java.math.RoundingMode;
import java.util.DoubleSummaryStatistics;
import java.util.List;
import java.util.Locale;
import java.util.LongSummaryStatistics;
import java.util.function.DoubleUnaryOperator;
import java.util.stream.Collectors;
import java.util.stream.LongStream;
import java.util.stream.Stream;

/** Draws histories as SVG: a panel for each metric, over the steps, with a line for each run. */
final class Plot {
  private static final int WIDTH = 760;
  private static final int LEFT = 72;
  private static final int RIGHT = WIDTH - 24;
  private static final int HEAD = 44;
  private static final int PANEL = 176;
  private static final int AREA = 120;
  private static final int MOST_DOTS = 200;
  private static final int MOST_RESTARTS = 40;
  private static final int NAMES_IN_A_ROW = 3;
  private static final int ROW = 18;
  private static final List<String> COLOURS =
      List.of(
          "#3b75af", "#e08a1e", "#3f9b54", "#c8453b", "#8a63b8", "#8c5a45", "#d46fb3", "#666666",
          "#a3a324", "#24a8b8");

  /** Runs that share a colour differ in these. */
  private static final List<String> DASHES = List.of("none", "6 3", "2 2", "8 3 2 3");

  private static final String ROLLBACK = "#d9730d";

  private final StringBuilder svg = new StringBuilder();
  private final List<Curve> curves;
  private final List<Double> steps;

  Plot(List<Curve> curves) {
    this.curves = curves;
    LongSummaryStatistics range =
        curves.stream().flatMap(Curve::points).mapToLong(Curve.Point::step).summaryStatistics();
    this.steps =
        range.getCount() == 0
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
    boolean several = curves.size() != 1;
    int head = HEAD + (several ? ROW * ((curves.size() + NAMES_IN_A_ROW - 1) / NAMES_IN_A_ROW) : 0);
    String title = several ? curves.size() + " runs" : curves.get(0).run();
    int height = head + PANEL * Math.max(1, metrics.size()) + 12;
    add(
        "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' viewBox='0 0 %1$d %2$d' font-family='sans-serif' font-size='12' role='img'>",
        WIDTH, height);
    add(
        "<title>The history of %s</title><rect width='100%%' height='100%%' fill='#fff'/>",
        (several ? "" : "run ") + escape(title, 100));
    add("<text x='12' y='24' font-size='15' font-weight='bold'>%s</text>", escape(title, 28));
    legend();
    for (int i = 0; several && i < curves.size(); i++) {
      int x = 12 + i % NAMES_IN_A_ROW * (WIDTH / NAMES_IN_A_ROW);
      int y = HEAD + i / NAMES_IN_A_ROW * ROW;
      line("M" + x + " " + y + "h20", i);
      text(x + 26, y + 4, "start", escape(curves.get(i).run(), 32));
    }
    for (int i = 0; i < metrics.size(); i++) {
      panel(metrics.get(i), head + PANEL * i);
    }
    if (metrics.isEmpty()) {
      text(
          WIDTH / 2.0,
          height / 2.0,
          "middle",
          curves.stream().mapToInt(curve -> curve.commits().size()).sum()
              + " commits, none with a metric");
    } else {
      text((LEFT + RIGHT) / 2.0, height - 10, "middle", "step");
    }
    return svg.append("</svg>\n").toString();
  }

  private void legend() {
    dot(330, 20, true, 0);
    text(339, 24, "start", "kept");
    dot(385, 20, false, 0);
    text(394, 24, "start", "not kept");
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
    DoubleSummaryStatistics range = Curve.range(curves, metric);
    List<Double> values =
        range.getCount() == 0 ? List.of() : ticks(range.getMin(), range.getMax(), 0);
    add("<text x='%d' y='%d' font-weight='bold'>%s</text>", LEFT, top + 10, escape(metric, 80));
    for (double value : values) {
      double y = place(value, values, lower, upper);
      add("<path d='M%d %.1fH%d' stroke='#e4e4e4'/>", LEFT, y, RIGHT);
      text(LEFT - 8, y + 4, "end", label(value));
    }
    steps.forEach(step -> text(x(step), lower + 17, "middle", label(step)));
    for (int run = 0; run < curves.size(); run++) {
      curve(
          run,
          metric,
          value -> place(value, values, lower, upper),
          upper,
          range.getCount() <= MOST_DOTS);
    }
  }

  private void curve(int run, String metric, DoubleUnaryOperator y, int upper, boolean allDots) {
    List<Curve.Point> points = curves.get(run).points().toList();
    // A script that calls put restarts with every commit, and so many lines would hide the curve.
    boolean showsRestarts =
        curves.size() == 1 && points.stream().filter(Curve.Point::restart).count() <= MOST_RESTARTS;
    StringBuilder path = new StringBuilder();
    boolean joined = false;
    for (int i = 0; i < points.size(); i++) {
      Curve.Point point = points.get(i);
      double x = x((double) point.step());
      if (point.rollback() || (point.restart() && showsRestarts)) {
        event(x, upper, upper + AREA, point.rollback());
      }
      joined &= !point.rollback() && (i == 0 || point.step() >= points.get(i - 1).step());
      if (Double.isFinite(point.value(metric))) {
        path.append(
            String.format(
                Locale.ROOT,
                "%s%.1f %.1f",
                joined ? "L" : "M",
                x,
                y.applyAsDouble(point.value(metric))));
        joined = true;
      } else if (point.metrics().containsKey(metric)) {
        cross(x, upper);
        joined = false;
      }
    }
    line(path.toString(), run);
    for (Curve.Point point : points) {
      if (Double.isFinite(point.value(metric)) && (point.kept() || allDots)) {
        dot(x((double) point.step()), y.applyAsDouble(point.value(metric)), point.kept(), run);
      }
    }
  }

  private static String colour(int run) {
    return COLOURS.get(run % COLOURS.size());
  }

  private void line(String path, int run) {
    add(
        "<path d='%s' fill='none' stroke='%s' stroke-width='1.5' stroke-linejoin='round' stroke-dasharray='%s'/>",
        path, colour(run), DASHES.get(run / COLOURS.size() % DASHES.size()));
  }

  private static String label(double value) {
    BigDecimal number = BigDecimal.valueOf(value).round(new MathContext(9)).stripTrailingZeros();
    return number.toPlainString().length() <= 9
        ? number.toPlainString()
        : number.round(new MathContext(4)).stripTrailingZeros().toString();
  }

  private void dot(double x, double y, boolean kept, int run) {
    add(
        "<circle cx='%.1f' cy='%.1f' r='%s' fill='%s' stroke='%s'/>",
        x, y, kept ? "4" : "2.5", kept ? colour(run) : "#fff", colour(run));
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
