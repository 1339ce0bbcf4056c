package dev.cairn;

/**
 * The result of one check, by {@link StorageManager#diagnose} or {@link StorageManager#verifyAll}.
 */
public final class Finding {
  private final String subject;
  private final boolean passed;
  private final String detail;

  Finding(String subject, boolean passed, String detail) {
    this.subject = subject;
    this.passed = passed;
    this.detail = detail;
  }

  /** Returns what was tried, or the id of the checkpoint that was read. */
  public String subject() {
    return subject;
  }

  /** Returns whether all was well. */
  public boolean passed() {
    return passed;
  }

  /** Returns the measurement, the guarantee that this upholds, or what went wrong. */
  public String detail() {
    return detail;
  }

  @Override
  public String toString() {
    return (passed ? "ok: " : "failed: ") + subject + ": " + detail;
  }
}
