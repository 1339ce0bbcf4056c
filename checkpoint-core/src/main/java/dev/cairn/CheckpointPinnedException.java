package dev.cairn;

import java.io.IOException;

/** A checkpoint was not deleted because it is pinned. It is still whole. */
public final class CheckpointPinnedException extends IOException {
  private static final long serialVersionUID = 1L;

  /** Creates an exception whose message names the checkpoint and the cause. */
  public CheckpointPinnedException(String message) {
    super(message);
  }
}
