package dev.cairn.djl;

import java.io.IOException;

/**
 * Training was stopped because its weights are no longer finite. The checkpoint that showed it is
 * committed and marked. Retention spares the newest finite one, and a resume takes it.
 */
public final class DivergedException extends IOException {
  private static final long serialVersionUID = 1L;

  /** Creates an exception whose message names the checkpoint. */
  public DivergedException(String message) {
    super(message);
  }
}
