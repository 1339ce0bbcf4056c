package dev.cairn;

import java.io.IOException;

/**
 * A checkpoint is intact, but its format or a feature that it requires needs a later version of
 * Cairn.
 */
public final class UnsupportedFormatException extends IOException {
  private static final long serialVersionUID = 1L;

  /** Lets a {@link Run.Loader} say the same of its own files. A resume then does not fall back. */
  public UnsupportedFormatException(String message) {
    super(message);
  }
}
