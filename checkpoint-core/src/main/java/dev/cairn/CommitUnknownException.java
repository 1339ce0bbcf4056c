package dev.cairn;

import java.io.IOException;
import org.jspecify.annotations.Nullable;

/**
 * A commit may or may not have landed, and may still land. Nothing was deleted: the checkpoint is
 * either whole or not listed. Look for its id once the store answers again.
 */
public final class CommitUnknownException extends IOException {
  private static final long serialVersionUID = 1L;

  /** Creates an exception whose message names the checkpoint and the cause. */
  public CommitUnknownException(String message) {
    super(message);
  }

  /** Creates an exception with the failure that hid the outcome. */
  public CommitUnknownException(String message, @Nullable Throwable cause) {
    super(message, cause);
  }
}
