package dev.cairn.internal.ranks;

import java.io.IOException;
import java.util.Comparator;
import java.util.HexFormat;
import java.util.List;
import java.util.Optional;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * One rank's value for one round, in the chief's inbox. A short value is part of the name, so that
 * one listing gives the chief those of a thousand ranks.
 */
record Offer(long round, int rank, String name) {
  private static final int MOST_BYTES_IN_NAME = 64;
  private static final Pattern NAME =
      Pattern.compile("([0-9]{1,18})-from-([0-9]{1,9})(?:=(?:[0-9a-f]{2})*)?");

  static void post(Mailbox mailbox, long round, int rank, byte[] value) throws IOException {
    String name = Mailbox.INBOX + round + "-from-" + rank;
    if (value.length <= MOST_BYTES_IN_NAME) {
      mailbox.post(name + "=" + HexFormat.of().formatHex(value), List.of());
    } else {
      mailbox.post(name, value.length > Mailbox.MAX_BYTES ? List.of() : List.of(value));
    }
  }

  static List<Offer> in(Mailbox mailbox) throws IOException {
    return mailbox.inbox().stream()
        .map(NAME::matcher)
        .filter(Matcher::matches)
        .map(
            parts ->
                new Offer(
                    Long.parseLong(parts.group(1)),
                    Integer.parseInt(parts.group(2)),
                    Mailbox.INBOX + parts.group()))
        .sorted(Comparator.comparingInt(Offer::rank))
        .toList();
  }

  /**
   * Returns the value, an empty list for one that was too large, or nothing while it is
   * half-written.
   */
  Optional<List<byte[]>> read(Mailbox mailbox) throws IOException {
    int cut = name.indexOf('=');
    return cut < 0
        ? mailbox.read(name)
        : Optional.of(List.of(HexFormat.of().parseHex(name, cut + 1, name.length())));
  }
}
