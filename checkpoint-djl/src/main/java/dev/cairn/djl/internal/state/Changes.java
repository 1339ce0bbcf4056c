package dev.cairn.djl.internal.state;

import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * What a start does otherwise than the one that saved its checkpoint, for the resume's log line.
 */
public final class Changes {
  private final List<String> all = new ArrayList<>();

  public void add(String change) {
    all.add(change);
  }

  /** Null stands for a value that is not known, and is no change. */
  public void compare(String what, @Nullable Object saved, @Nullable Object now) {
    if (saved != null && now != null && !saved.equals(now)) {
      add(what + " from " + saved + " to " + now);
    }
  }

  void clear() {
    all.clear();
  }

  /** Returns them as one phrase, which is empty if there is none, and forgets them. */
  public String take() {
    String phrase = String.join("; ", all);
    all.clear();
    return phrase;
  }
}
