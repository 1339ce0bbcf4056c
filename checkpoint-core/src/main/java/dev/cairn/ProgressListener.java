package dev.cairn;

/** Hears how far a store, restore, copy or verification has come. */
@FunctionalInterface
public interface ProgressListener {
  /**
   * Called often, from any thread, but for one transfer never from two at once. It should return
   * quickly and not throw.
   *
   * @param storageId the checkpoint being transferred
   * @param doneBytes the bytes so far, which only grow within one transfer
   * @param totalBytes the bytes in this transfer
   */
  void progressed(String storageId, long doneBytes, long totalBytes);
}
