package dev.cairn;

import java.util.Comparator;
import java.util.Locale;
import java.util.Optional;
import java.util.UUID;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** The id of a checkpoint in a run. It alone orders the series: no clock or step takes part. */
record RunId(String run, long epoch, long sequence, String id) implements Comparable<RunId> {
  private static final Pattern SHAPE =
      Pattern.compile("(.+)-e([0-9]{6,18})-([0-9]{6,18})-step[0-9]{1,19}-[0-9a-f]{4}");
  private static final Comparator<RunId> ORDER =
      Comparator.comparingLong(RunId::epoch)
          .thenComparingLong(RunId::sequence)
          .thenComparing(RunId::id);

  static RunId next(String run, long epoch, long sequence, long step) {
    String suffix = UUID.randomUUID().toString().substring(0, 4);
    String id =
        String.format(Locale.ROOT, "%s-e%06d-%06d-step%d-%s", run, epoch, sequence, step, suffix);
    return new RunId(run, epoch, sequence, id);
  }

  static Optional<RunId> parse(String id) {
    Matcher parts = SHAPE.matcher(id);
    if (!parts.matches()) {
      return Optional.empty();
    }
    return Optional.of(
        new RunId(
            parts.group(1), Long.parseLong(parts.group(2)), Long.parseLong(parts.group(3)), id));
  }

  @Override
  public int compareTo(RunId other) {
    return ORDER.compare(this, other);
  }
}
