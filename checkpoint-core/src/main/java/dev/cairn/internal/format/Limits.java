package dev.cairn.internal.format;

/**
 * The bounds of the format. Writers and readers check the same ones, so what commits can be read.
 */
public final class Limits {
  public static final int MANIFEST_BYTES = 64 << 20;
  static final int RESOURCES = 250_000;
  static final int NESTING = 16;
  static final int ID_BYTES = 160;
  static final int PATH_BYTES = 700;
  static final int SEGMENT_BYTES = 255;
  public static final int LABELS = 1_000;
  public static final int METRICS = 1_000;
  public static final int KEY_CHARS = 256;
  public static final int VALUE_CHARS = 16_384;
  static final int MIN_BLOCK_BYTES = 4 << 10;
  static final int MAX_BLOCK_BYTES = 16 << 20;

  /** Marks, claims and notes. */
  public static final int SMALL_BLOB_BYTES = 64 << 10;

  private Limits() {}
}
