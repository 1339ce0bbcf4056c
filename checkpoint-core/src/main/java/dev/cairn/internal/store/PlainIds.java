package dev.cairn.internal.store;

import dev.cairn.internal.format.Layout;
import java.io.IOException;
import java.util.Arrays;
import java.util.Collection;
import java.util.Collections;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Collectors;

/**
 * Finds, in one listing, the checkpoints that have a manifest, files and nothing else. That is
 * nearly all of them, and each would otherwise need a listing of its own to show that it has no
 * notes.
 */
public final class PlainIds {
  private static final int LEAST_IDS = 64;
  private static final int LEAST_IDS_TO_DIVIDE = 2_000;
  private static final int MOST_LISTINGS = 16;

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
    Set<String> plain = ConcurrentHashMap.newKeySet();
    store.workers().forEach(divide(ids), group -> plain.addAll(list(store, group)));
    return plain;
  }

  /** The pages of one listing come one after another, so a long one is cut where the ids differ. */
  private static Collection<List<String>> divide(List<String> ids) {
    int common = commonStart(ids).length();
    if (ids.size() < LEAST_IDS_TO_DIVIDE || ids.stream().anyMatch(id -> id.length() == common)) {
      return List.of(ids);
    }
    Collection<List<String>> groups =
        ids.stream().collect(Collectors.groupingBy(id -> id.codePointAt(common))).values();
    return groups.size() <= MOST_LISTINGS ? groups : List.of(ids);
  }

  private static Set<String> list(OpenStore store, List<String> ids) throws IOException {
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
