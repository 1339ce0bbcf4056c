package dev.cairn;

import java.io.IOException;

/**
 * A later start of the same run, or of one of its ranks, has taken over. This process should stop
 * training and exit.
 *
 * <p>A save can throw this after its commit, and then removes no older checkpoint. In that case the
 * message begins with the checkpoint and says that it was committed.
 */
public final class StaleWriterException extends IOException {
  private static final long serialVersionUID = 1L;

  /** Creates an exception whose message names the checkpoint and the cause. */
  public StaleWriterException(String message) {
    super(message);
  }
}
