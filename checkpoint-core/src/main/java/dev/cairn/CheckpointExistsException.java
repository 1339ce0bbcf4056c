package dev.cairn;

import java.io.IOException;

/** A caller-chosen id is taken. Nothing that was stored under it has been touched. */
public final class CheckpointExistsException extends IOException {
  private static final long serialVersionUID = 1L;

  /** Creates an exception whose message names the checkpoint and the cause. */
  public CheckpointExistsException(String message) {
    super(message);
  }
}
