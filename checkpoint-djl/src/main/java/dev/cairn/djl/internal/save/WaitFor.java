package dev.cairn.djl.internal.save;

/** What training waits for when it starts a save. */
public enum WaitFor {
  /** The checkpoint is committed. */
  COMMIT,
  /** The tensors are copied. */
  SNAPSHOT,
  /**
   * The copy has only begun. The caller must call {@link Saver#releaseTensors} before the next
   * step.
   */
  NOTHING
}
