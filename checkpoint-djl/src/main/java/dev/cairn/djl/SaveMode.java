package dev.cairn.djl;

/**
 * How a save shares time with training. Unless one is chosen, it is {@link #OVERLAPPED} where the
 * model, the loss and the dataset are all DJL's own code, and otherwise {@link #SNAPSHOT}.
 */
public enum SaveMode {
  /** Training waits for the commit. It needs no extra memory. */
  FOREGROUND,
  /** Training waits for a copy in memory, which is then written in the background. */
  SNAPSHOT,
  /**
   * As {@link #SNAPSHOT}, but in {@link DjlCheckpointer#fit} the copy runs beside the next forward
   * and backward pass. By choosing it, you state that neither that pass nor the loading of its
   * batch changes a trainable parameter.
   */
  OVERLAPPED
}
