package dev.cairn.internal.format;

import java.util.Comparator;
import java.util.Locale;
import java.util.Optional;
import java.util.UUID;

/**
 * The id of a checkpoint in a run. It alone orders the series: no clock or step takes part. A slim
 * copy has its original's id and an ending, which no release takes for something to resume.
 */
public record RunId(String run, long start, long sequence, String id) implements Comparable<RunId> {

  private static final Comparator<RunId> ORDER =
      Comparator.comparingLong(RunId::start)
          .thenComparingLong(RunId::sequence)
          .thenComparing(RunId::id);

  /**
   * Starts from here on are times in milliseconds, which a run has had since it was first mirrored.
   */
  public static final long TIMED_STARTS = 1_000_000_000_000L;

  private static final String SLIM = "-slim";

  /** Is followed by a suffix, so that no try at slimming uses the id of an earlier one. */
  private static final String SLIMMED_BY_POLICY = "-autoslim-";

  public static RunId next(String run, long start, long sequence, long step) {

    String id =
        String.format(
            Locale.ROOT, "%s-e%06d-%06d-step%d-%s", run, start, sequence, step, newSuffix());
    return new RunId(run, start, sequence, id);
  }

  /**
   * Returns whether both are forms or copies of one commit. A copy in a mirror may have another
   * suffix.
   */
  public boolean isSameCommit(RunId other) {
    return start == other.start
        && sequence == other.sequence
        && (start >= TIMED_STARTS || original(id).equals(original(other.id)));
  }

  public boolean isOfStep(long step) {
    return id.substring(0, id.length() - "-abcd".length()).endsWith("-step" + step);
  }

  private static String newSuffix() {
    return UUID.randomUUID().toString().substring(0, 4);
  }

  /** Refuses an id for a copy that a run would take for one of its own checkpoints. */
  public static String refuse(String id) {
    if (parse(id).isPresent()) {
      throw new IllegalArgumentException(
          id + " is the id of a run's checkpoint, which a resume could pick");
    } else if (isSlimmedByPolicy(id)) {
      throw new IllegalArgumentException(
          id + " is an id that a run's retention policy gives and deletes");
    }
    return id;
  }

  public static String newSlimId(String whole) {
    return whole + SLIMMED_BY_POLICY + newSuffix();
  }

  /**
   * Returns the id of the checkpoint of a run that has this one as a slim copy, or else the id
   * itself.
   */
  public static String original(String id) {
    int byPolicy = id.length() - "abcd".length() - SLIMMED_BY_POLICY.length();
    int end =
        id.endsWith(SLIM)
            ? id.length() - SLIM.length()
            : id.startsWith(SLIMMED_BY_POLICY, byPolicy) ? byPolicy : 0;
    return end > 0 && parse(id.substring(0, end)).isPresent() ? id.substring(0, end) : id;
  }

  public static boolean isSlim(String id) {
    return original(id).length() < id.length();
  }

  public static boolean isSlimmedByPolicy(String id) {
    return isSlim(id) && !id.endsWith(SLIM);
  }

  /** Parses the id of a run's checkpoint, or of a slim copy of one. */
  public static Optional<RunId> parseMember(String id) {
    return parse(original(id)).map(whole -> new RunId(whole.run, whole.start, whole.sequence, id));
  }

  /**
   * Parses an id that a run has made up, which a copy that was slimmed on request does not have.
   */
  public static Optional<RunId> parseManaged(String id) {
    return id.endsWith(SLIM) ? Optional.empty() : parseMember(id);
  }

  /** Returns another id with the same place in the series. */
  public static String withNewSuffix(String id) {
    String other = id.substring(0, id.length() - 4) + newSuffix();
    return other.equals(id) ? withNewSuffix(id) : other;
  }

  /**
   * Reads from the end, by hand: a regular expression takes longer than the listing of a large
   * root.
   */
  public static Optional<RunId> parse(String id) {
    int suffix = id.length() - "-abcd".length();
    int step = digitsBefore(id, suffix, 1, 19, "-step");
    int sequence = digitsBefore(id, step, 6, 18, "-");
    int start = digitsBefore(id, sequence, 6, 18, "-e");
    if (start < 1 || id.charAt(suffix) != '-') {
      return Optional.empty();
    }
    for (int i = suffix + 1; i < id.length(); i++) {
      char c = id.charAt(i);
      if (!isDigit(c) && (c < 'a' || c > 'f')) {
        return Optional.empty();
      }
    }
    return Optional.of(
        new RunId(
            id.substring(0, start),
            Long.parseLong(id, start + 2, sequence, 10),
            Long.parseLong(id, sequence + 1, step, 10),
            id));
  }

  /** Returns where a label starts that is followed by digits up to {@code end}, or else -1. */
  private static int digitsBefore(String id, int end, int fewest, int most, String label) {
    int start = end;
    while (start > 0 && isDigit(id.charAt(start - 1))) {
      start--;
    }
    boolean fits = end - start >= fewest && end - start <= most;
    return fits && id.startsWith(label, start - label.length()) ? start - label.length() : -1;
  }

  private static boolean isDigit(char c) {
    return c >= '0' && c <= '9';
  }

  @Override
  public int compareTo(RunId other) {
    return ORDER.compare(this, other);
  }
}
