package dev.cairn;

/**
 * The bounds of the format. Writers and readers check the same ones, so what commits can be read.
 */
final class Limits {
  static final int MANIFEST_BYTES = 64 << 20;
  static final int RESOURCES = 250_000;
  static final int NESTING = 16;
  static final int ID_BYTES = 160;
  static final int PATH_BYTES = 700;
  static final int SEGMENT_BYTES = 255;
  static final int LABELS = 1_000;
  static final int METRICS = 1_000;
  static final int KEY_CHARS = 256;
  static final int VALUE_CHARS = 16_384;
  static final int MIN_BLOCK_BYTES = 4 << 10;
  static final int MAX_BLOCK_BYTES = 16 << 20;

  /** Marks, claims and notes. */
  static final int SMALL_BLOB_BYTES = 64 << 10;

  private Limits() {}
}
