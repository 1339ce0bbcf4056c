package dev.cairn.internal.shared;

import java.time.Duration;
import java.util.List;
import java.util.Locale;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Durations as people type them: {@code 90s}, {@code 10m}, {@code 1h30m}, {@code 7d}. */
public final class Durations {
  private static final Pattern PART =
      Pattern.compile("\\G\\s*([0-9]{1,9}(?:\\.[0-9]{1,3})?)\\s*(ms|[dhms])");
  private static final List<String> UNITS = List.of("d", "h", "m", "s", "ms");
  private static final long[] MILLIS = {86_400_000, 3_600_000, 60_000, 1_000, 1};

  private Durations() {}

  /**
   * Parses one or more numbers, each with a unit. A bare 0 needs none.
   *
   * @throws IllegalArgumentException if the text is anything else
   */
  public static Duration parse(String text) {
    String typed = text.strip().toLowerCase(Locale.ROOT);
    Duration sum = Duration.ZERO;
    int end = 0;
    for (Matcher part = PART.matcher(typed); part.find(); end = part.end()) {
      sum =
          sum.plusMillis(
              Math.round(Double.parseDouble(part.group(1)) * MILLIS[UNITS.indexOf(part.group(2))]));
    }
    if (!typed.equals("0") && (end == 0 || end < typed.length())) {
      throw new IllegalArgumentException(
          "'" + text + "' is not a duration such as 90s, 10m, 1h30m or 7d");
    }
    return sum;
  }

  /** Formats a duration, to the millisecond, so that {@link #parse} reads it back. */
  public static String format(Duration duration) {
    StringBuilder text = new StringBuilder();
    long rest =
        Math.min(duration.toSeconds(), Long.MAX_VALUE / 1000 - 1) * 1000 + duration.toMillisPart();
    for (int unit = 0; unit < MILLIS.length; unit++) {
      if (rest >= MILLIS[unit]) {
        text.append(rest / MILLIS[unit]).append(UNITS.get(unit));
        rest %= MILLIS[unit];
      }
    }
    return text.isEmpty() ? "0s" : text.toString();
  }
}
