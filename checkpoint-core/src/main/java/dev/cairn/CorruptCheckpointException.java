package dev.cairn;

import java.io.IOException;

/**
 * A stored file or manifest is not what was committed. The message names each damaged file. A
 * refusal or a network fault is never reported as this.
 */
public final class CorruptCheckpointException extends IOException {
  private static final long serialVersionUID = 1L;

  /** Creates an exception whose message names the checkpoint and the cause. */
  public CorruptCheckpointException(String message) {
    super(message);
  }
}
