package dev.cairn.internal.request;

import java.io.IOException;

/** A request was given up, and may still take effect. To the protocol, its reply was lost. */
public final class NoAnswerException extends IOException {
  private static final long serialVersionUID = 1L;

  public NoAnswerException(String message) {
    super(message);
  }
}
