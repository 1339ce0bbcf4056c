package dev.cairn.internal.store;

import dev.cairn.internal.format.Layout;
import java.io.IOException;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashSet;
import java.util.List;
import java.util.Set;

/**
 * Finds, in one listing, the checkpoints that have a manifest, files and nothing else. That is
 * nearly all of them, and each would otherwise need a listing of its own to show that it has no
 * notes.
 */
public final class PlainIds {
  private static final int LEAST_IDS = 64;

  /**
   * A request lists a thousand keys, so a listing that is given up has wasted 2% of the requests.
   */
  private static final int MOST_KEYS_PER_ID = 20;

  private PlainIds() {}

  /**
   * Returns the plain ones among these ids and perhaps others, or none if one listing would not
   * pay.
   */
  public static Set<String> among(OpenStore store, List<String> ids) throws IOException {
    if (ids.size() < LEAST_IDS) {
      return Set.of();
    }
    int limit = (int) Math.min(Integer.MAX_VALUE, (long) MOST_KEYS_PER_ID * ids.size());
    Set<String> plain = new HashSet<>();
    Set<String> withFiles = new HashSet<>();
    Set<String> withMore = new HashSet<>();
    for (String key : store.backend().keys(commonStart(ids), limit).orElse(List.of())) {
      String[] parts = key.split("/", 2);
      String rest = parts[parts.length - 1];
      (rest.equals(Layout.MANIFEST) ? plain : rest.startsWith(Layout.FILES) ? withFiles : withMore)
          .add(parts[0]);
    }
    plain.retainAll(withFiles);
    plain.removeAll(withMore);
    return plain;
  }

  private static String commonStart(List<String> ids) {
    String first = Collections.min(ids);
    int length =
        Math.max(0, Arrays.mismatch(first.toCharArray(), Collections.max(ids).toCharArray()));
    // Half a character cannot be sent.
    return first.substring(
        0, length > 0 && Character.isHighSurrogate(first.charAt(length - 1)) ? length - 1 : length);
  }
}
