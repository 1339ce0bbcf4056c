package dev.cairn;

import java.io.IOException;

/** A checkpoint is intact, but in a format that only a later version of Cairn can read. */
public final class UnsupportedFormatException extends IOException {
  private static final long serialVersionUID = 1L;

  /** Lets a {@link Run.Loader} say the same of its own files. A resume then does not fall back. */
  public UnsupportedFormatException(String message) {
    super(message);
  }
}
