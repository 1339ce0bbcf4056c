package dev.cairn;

import java.io.IOException;
import java.util.Map;

/**
 * A job's state, which is copied only once a background save has been admitted. Give one to {@link
 * Run#saveInBackground} if a copy is large: there are then never more than two, and their memory
 * can be used again.
 *
 * <p>If there is no room for a copy, the run calls {@link #write} on the caller's thread, before it
 * returns. While an earlier save is under way in a run that tolerates outages, it skips this one
 * instead, unless it is the best so far.
 */
public interface LiveState extends Run.Writer {
  /** Returns the metrics that the checkpoint will have. */
  Map<String, Double> metrics();

  /**
   * Returns whether there is memory for a copy.
   *
   * @param slot 0 or 1. No save uses this slot's earlier copy any more
   */
  boolean reserve(int slot) throws IOException;

  /**
   * Copies the state into a slot that has just been reserved, and returns what writes that copy.
   */
  Run.Writer snapshot(int slot) throws IOException;
}
