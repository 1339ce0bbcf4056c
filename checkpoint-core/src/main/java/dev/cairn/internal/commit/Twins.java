package dev.cairn.internal.commit;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;

/**
 * Remembers which checkpoints of a run have a file that was taken over from the same original.
 * Their content is the same by descent, which equal checksums would not prove.
 */
public final class Twins {
  private static final int MOST = 4;

  // Each holds a file's ids, newest first. A name that a draft does not reuse is forgotten.
  private Map<String, List<String>> earlier = Map.of();
  private Map<String, List<String>> current = new HashMap<>();
  private String draft = "";

  /**
   * Returns the source and the twins of its file, newest first, and makes the draft one of them.
   */
  synchronized List<String> join(String draftId, String source, String name) {
    if (!draftId.equals(draft)) {
      draft = draftId;
      earlier = current;
      current = new HashMap<>();
    }
    List<String> known = earlier.getOrDefault(name, List.of());
    List<String> twins = known.contains(source) ? known : List.of(source);
    current.put(
        name,
        Stream.of(Stream.of(draftId), twins.stream().limit(MOST), Stream.of(source))
            .flatMap(ids -> ids)
            .distinct()
            .toList());
    return twins;
  }

  /** Takes back a {@link #join} after which the draft does not have the file. */
  synchronized void leave(String name) {
    current.remove(name);
  }
}
