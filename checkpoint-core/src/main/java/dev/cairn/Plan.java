package dev.cairn;

import dev.cairn.internal.io.Interrupts;
import dev.cairn.internal.retention.Verdict;
import dev.cairn.internal.task.Workers;
import java.io.IOException;
import java.util.List;
import java.util.function.Predicate;

/**
 * What would stay and what would go, each with its reason. Nothing changes until {@link #apply}.
 *
 * <pre>{@code
 * Plan plan = storage.plan(RetentionPolicy.last(2).perRun());
 * plan.items().forEach(System.out::println);
 * List<String> removed = plan.apply();
 * }</pre>
 */
public final class Plan {

  /** The verdict on one checkpoint, or on one piece of debris. */
  public static final class Item {
    private final Verdict verdict;

    private Item(Verdict verdict) {
      this.verdict = verdict;
    }

    /** Returns the checkpoint's id, or the debris's path below the root. */
    public String name() {
      return verdict.name();
    }

    /** Returns whether it stays. */
    public boolean stays() {
      return verdict.stays();
    }

    /**
     * Returns whether it goes only because a copy {@linkplain RetentionPolicy#withoutOptimizer
     * without its optimizer's state} takes its place.
     */
    public boolean slims() {
      return verdict.slims();
    }

    /** Returns why, for people. The wording may change. */
    public String reason() {
      return verdict.reason();
    }

    @Override
    public String toString() {
      return (stays() ? "keep " : slims() ? "slim " : "remove ") + name() + ": " + reason();
    }
  }

  private final Workers workers;
  private final List<Item> items;

  Plan(Workers workers, List<Verdict> verdicts) {
    this.workers = workers;
    this.items = verdicts.stream().map(Item::new).toList();
  }

  /** Returns the verdicts. Those on checkpoints come oldest first. */
  public List<Item> items() {
    return items;
  }

  /** Returns a plan of only those items whose names match. */
  public Plan only(Predicate<String> include) {
    return new Plan(
        workers,
        items.stream()
            .filter(item -> include.test(item.name()))
            .map(item -> item.verdict)
            .toList());
  }

  /**
   * Removes what does not stay. A checkpoint that is being read is spared, and so is one that has
   * since been pinned, given an alias or a metric, or replaced. One failure does not stop the other
   * removals.
   *
   * @return the names of what was removed
   * @throws IOException the first failure, with the later ones suppressed
   */
  public List<String> apply() throws IOException {
    return Interrupts.during(
        () -> Verdict.carryOut(workers, items.stream().map(item -> item.verdict).toList()));
  }
}
