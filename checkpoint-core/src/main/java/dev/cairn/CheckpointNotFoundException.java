package dev.cairn;

import java.io.IOException;

/**
 * There is no such checkpoint: it was never committed, or it was deleted, perhaps while being read.
 */
public final class CheckpointNotFoundException extends IOException {
  private static final long serialVersionUID = 1L;

  /** Creates an exception whose message names the checkpoint and the cause. */
  public CheckpointNotFoundException(String message) {
    super(message);
  }
}
