package dev.cairn.djl;

/** How {@link DjlCheckpointer#fit} ended. Either way, the state at that point is committed. */
public final class FitResult {
  private final boolean preempted;
  private final Position position;

  FitResult(boolean preempted, Position position) {
    this.preempted = preempted;
    this.position = position;
  }

  /**
   * Returns whether it stopped early because a stop was requested, so that the job should be run
   * again.
   */
  public boolean preempted() {
    return preempted;
  }

  /** Returns where it ended. */
  public Position position() {
    return position;
  }

  @Override
  public String toString() {
    return (preempted ? "preempted at " : "finished at ") + position;
  }
}
