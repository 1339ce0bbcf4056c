package dev.cairn;

import java.io.IOException;

/** A later start of the same run has taken over. This process should stop training and exit. */
public final class StaleWriterException extends IOException {
  private static final long serialVersionUID = 1L;

  /** Creates an exception whose message names the checkpoint and the cause. */
  public StaleWriterException(String message) {
    super(message);
  }
}
