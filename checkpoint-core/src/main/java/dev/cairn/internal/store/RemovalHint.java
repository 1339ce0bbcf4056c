package dev.cairn.internal.store;

import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.RunId;
import java.util.List;
import java.util.Optional;

/**
 * Tells a run's writer that somebody else is deleting one of its checkpoints. It lies among the
 * claims, which the writer lists after every commit anyway, so the writer need not look at each
 * checkpoint that it keeps to find one that is half-deleted.
 */
public final class RemovalHint {
  private static final String PREFIX = "removing-";

  private RemovalHint() {}

  public static Optional<String> key(String id) {
    return RunId.parseManaged(id).map(parsed -> Layout.claims(parsed.run()) + PREFIX + id);
  }

  /** Returns the ids that are hinted at among the names beside a run's claims. */
  static List<String> among(List<String> names) {
    return names.stream()
        .filter(name -> name.startsWith(PREFIX))
        .map(name -> name.substring(PREFIX.length()))
        .toList();
  }
}
