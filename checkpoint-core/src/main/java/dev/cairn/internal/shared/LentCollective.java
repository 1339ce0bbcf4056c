package dev.cairn.internal.shared;

/** Marks a script's collective, which may begin and end while its run is open. */
public interface LentCollective {
  /**
   * Returns whether it can be used now. If not, the ranks meet in the store. The answer must change
   * between the same two calls on every rank.
   */
  boolean isAvailable();
}
