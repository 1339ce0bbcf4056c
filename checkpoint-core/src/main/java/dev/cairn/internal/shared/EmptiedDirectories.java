package dev.cairn.internal.shared;

import java.io.IOException;
import java.util.Collection;
import java.util.NavigableSet;
import java.util.TreeSet;

/** Clears up after a deletion, in a bucket whose directories outlive their files. */
public final class EmptiedDirectories {
  /** Removes one directory, unless it holds something. */
  public interface Remover {
    /** Takes its key without the last slash, and returns whether it is gone. */
    boolean remove(String directory) throws IOException;
  }

  private EmptiedDirectories() {}

  /**
   * Removes those below the root that the deletion of these keys has emptied, the deepest first.
   */
  public static void prune(Collection<String> deleted, Remover remover) throws IOException {
    NavigableSet<String> left = new TreeSet<>();
    deleted.forEach(key -> left.add(parent(key)));
    for (String directory; (directory = left.pollLast()) != null && !directory.isEmpty(); ) {
      if (remover.remove(directory)) {
        left.add(parent(directory));
      }
    }
  }

  private static String parent(String key) {
    return key.substring(0, Math.max(0, key.lastIndexOf('/')));
  }
}
