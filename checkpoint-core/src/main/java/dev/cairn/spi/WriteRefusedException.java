package dev.cairn.spi;

import java.io.IOException;
import org.jspecify.annotations.Nullable;

/** A write that certainly did not happen and cannot land later, as on a full disk. */
public final class WriteRefusedException extends IOException {
  private static final long serialVersionUID = 1L;

  /** Creates an exception whose message names the place and the cause. */
  public WriteRefusedException(String message, @Nullable Throwable cause) {
    super(message, cause);
  }
}
