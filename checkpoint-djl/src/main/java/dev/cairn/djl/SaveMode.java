package dev.cairn.djl;

/** How a save shares time with training. */
public enum SaveMode {
  /** Training waits for the commit. It needs no extra memory. */
  FOREGROUND,
  /** Training waits for a copy in memory, which is then written in the background. */
  SNAPSHOT,
  /**
   * As {@link #SNAPSHOT}, but in {@link DjlCheckpointer#fit} the copy runs beside the next forward
   * and backward pass. Do not use it if a forward pass changes a trainable parameter.
   */
  OVERLAPPED
}
