package dev.cairn;

import java.time.Duration;

/**
 * Hears what a {@link Run} does, for metrics and alerts. Override what you need.
 *
 * <pre>{@code
 * Run.builder(storage, "mnist").listener(new RunListener() {
 *   public void saved(StorageMetadata checkpoint, Duration took) {
 *     lastCommit.set(checkpoint.createdAt());
 *   }
 * });
 * }</pre>
 *
 * <p>Calls come from any thread, but never from two at once. They should return quickly, and must
 * not use the run. An exception is logged, and changes nothing. Only the chief hears of fallbacks,
 * deletions and the mirror.
 */
public interface RunListener {
  /** A save was committed. The time includes any tries that failed. */
  default void saved(StorageMetadata checkpoint, Duration took) {}

  /**
   * One try at a save failed, whether or not the run tolerates that.
   *
   * @param sinceLastCommit the time since this process last committed, or else since it opened the
   *     run
   */
  default void saveFailed(Exception failure, Duration sinceLastCommit) {}

  /**
   * A background save will never be committed, because the store did not keep up and a newer one
   * has come.
   */
  default void dropped(long step) {}

  /** A resume has loaded this checkpoint. */
  default void resumed(StorageMetadata checkpoint) {}

  /** A resume has found that the run has no checkpoint. */
  default void startedFresh() {}

  /** A resume has passed over a checkpoint, because it is damaged or has diverged. */
  default void passedOver(String storageId, String reason) {}

  /** Retention has deleted a checkpoint from the store at this URI, which may be the mirror. */
  default void deleted(String storageId, String location) {}

  /**
   * Tells how far the mirror is behind, after each commit and after each try at copying.
   *
   * @param lag the age of the oldest commit that is newer than all in the mirror, or zero if none
   *     is
   */
  default void mirrorLag(Duration lag) {}

  /** A try at bringing the mirror up to date failed. The run goes on, and tries again. */
  default void mirrorFailed(Exception failure) {}
}
