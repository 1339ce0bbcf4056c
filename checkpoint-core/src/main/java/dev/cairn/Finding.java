package dev.cairn;

import dev.cairn.internal.admin.Check;

/**
 * The result of one check, by {@link StorageManager#diagnose} or {@link StorageManager#verifyAll}.
 */
public final class Finding {
  private final Check check;

  Finding(Check check) {
    this.check = check;
  }

  /** Returns what was tried, or the id of the checkpoint that was read. */
  public String subject() {
    return check.subject();
  }

  /** Returns whether all was well. */
  public boolean passed() {
    return check.passed();
  }

  /** Returns the measurement, the guarantee that this upholds, or what went wrong. */
  public String detail() {
    return check.detail();
  }

  @Override
  public String toString() {
    return (passed() ? "ok: " : "failed: ") + subject() + ": " + detail();
  }
}
