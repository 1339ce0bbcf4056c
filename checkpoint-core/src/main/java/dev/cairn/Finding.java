package dev.cairn;

/** The result of trying one thing on a store. See {@link StorageManager#diagnose}. */
public final class Finding {
  private final String check;
  private final boolean passed;
  private final String detail;

  Finding(String check, boolean passed, String detail) {
    this.check = check;
    this.passed = passed;
    this.detail = detail;
  }

  /** Returns what was tried. */
  public String check() {
    return check;
  }

  /** Returns whether the store did what Cairn relies on. */
  public boolean passed() {
    return passed;
  }

  /** Returns the measurement, the guarantee that this upholds, or what went wrong. */
  public String detail() {
    return detail;
  }

  @Override
  public String toString() {
    return (passed ? "ok: " : "failed: ") + check + ": " + detail;
  }
}
