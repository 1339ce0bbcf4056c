package dev.cairn;

import static java.util.Objects.requireNonNull;

import dev.cairn.spi.LocalFiles;
import java.io.IOException;
import java.util.List;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import org.jspecify.annotations.Nullable;

/**
 * What would stay and what would go, each with its reason. Nothing changes until {@link #apply}.
 */
public final class Plan {
  /** Carries out one removal, and returns false if it turned out to be called off. */
  interface Removal {
    boolean run() throws IOException;
  }

  /** The verdict on one checkpoint, or on one piece of debris. */
  public static final class Item {
    private final String name;
    private final String reason;
    private final @Nullable Removal removal;

    Item(String name, String reason, @Nullable Removal removal) {
      this.name = name;
      this.reason = reason;
      this.removal = removal;
    }

    /** Returns the checkpoint's id, or the debris's path below the root. */
    public String name() {
      return name;
    }

    /** Returns whether it stays. */
    public boolean stays() {
      return removal == null;
    }

    /** Returns why, for people. The wording may change. */
    public String reason() {
      return reason;
    }

    @Override
    public String toString() {
      return (stays() ? "keep " : "remove ") + name + ": " + reason;
    }
  }

  private final Workers workers;
  private final List<Item> items;

  Plan(Workers workers, List<Item> items) {
    this.workers = workers;
    this.items = List.copyOf(items);
  }

  /** Returns the verdicts. Those on checkpoints come oldest first. */
  public List<Item> items() {
    return items;
  }

  /**
   * Removes what does not stay. A checkpoint that has since been pinned, given a metric or replaced
   * is spared. One failure does not stop the other removals.
   *
   * @return the names of what was removed
   * @throws IOException the first failure, with the later ones suppressed
   */
  public List<String> apply() throws IOException {
    Set<String> removed = ConcurrentHashMap.newKeySet();
    Queue<IOException> failures = new ConcurrentLinkedQueue<>();
    workers.forEach(
        items.stream().filter(item -> !item.stays()).toList(),
        item -> {
          try {
            if (requireNonNull(item.removal).run()) {
              removed.add(item.name);
            }
          } catch (IOException e) {
            failures.add(
                new IOException("Cannot remove " + item.name + ": " + LocalFiles.reason(e), e));
          }
        });
    IOException first = failures.poll();
    if (first != null) {
      failures.forEach(first::addSuppressed);
      throw first;
    }
    return items.stream().map(Item::name).filter(removed::remove).toList();
  }
}
