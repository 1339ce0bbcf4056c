package dev.cairn.internal.store;

import dev.cairn.internal.format.Json;
import dev.cairn.internal.format.Names;
import dev.cairn.internal.format.RunId;
import java.io.IOException;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;

/** Numbered blobs under a prefix, each made by one process. The highest is the newest's. */
public record Tickets(OpenStore store, String prefix) {

  private static final Pattern NUMBER = Pattern.compile("[0-9]{1,18}");

  public long highest() throws IOException {
    return highest(store.backend().children(prefix));
  }

  static long highest(List<String> names) {
    return numbers(names).stream().max(Comparator.naturalOrder()).orElse(0L);
  }

  static List<Long> numbers(List<String> names) {
    return names.stream().filter(NUMBER.asMatchPredicate()).map(Long::valueOf).toList();
  }

  public byte[] newTicket(Attempt attempt) {
    Map<String, String> fields = new HashMap<>(attempt.fields());
    fields.putAll(Map.of("nonce", Names.newNonce(), "claimed_at", store.now().toString()));
    return Json.strings(fields);
  }

  /**
   * Returns the next number. A time orders it even against those in a store that cannot be seen.
   */
  public long after(long seen, boolean timed) {
    return timed || seen >= RunId.TIMED_STARTS
        ? Math.max(seen + 1, store.now().toEpochMilli())
        : seen + 1;
  }

  /** Takes the first free number above all tickets and above {@code floor}. */
  public long take(long floor, Attempt attempt) throws IOException {
    byte[] ticket = newTicket(attempt);
    for (long number = after(Math.max(floor, highest()), false); ; number++) {
      // Whoever comes after this look takes the number, and so brings about another look.
      attempt.checkMayFollow(this);
      if (store.blobs().create(prefix + number, ticket)) {
        return number;
      }
    }
  }
}
