package dev.cairn.internal.format;

/**
 * The labels that Cairn itself sets. As labels they need no new field, so every release keeps them.
 */
public final class Labels {
  /** {@code true} if the weights are not finite. */
  public static final String DIVERGED = "cairn.diverged";

  /** The id of the checkpoint that a rollback or a fork has copied. */
  public static final String COPY_OF = "cairn.copy_of";

  /**
   * {@code true} if the checkpoint lacks part of a job's state, so that no run may go on from it.
   */
  public static final String PARTIAL = "cairn.partial";

  /** The id of the checkpoint of which this one has only some files. */
  public static final String SLIM_OF = "cairn.slim_of";

  /** The ids of the checkpoints of which this one is the average, with slashes between them. */
  public static final String AVERAGE_OF = "cairn.average_of";

  /** The tool whose checkpoint this was before it was imported. */
  public static final String IMPORTED_FROM = "imported_from";

  /**
   * The families or stems, with slashes between them, that hold an optimizer's state under other
   * names than the usual.
   */
  public static final String OPTIMIZER_STATE = "optimizer_state";

  private Labels() {}

  /** Returns a user's key, and refuses one of Cairn's own. */
  public static String checkKey(String key) {
    if (key.startsWith("cairn.")) {
      throw new IllegalArgumentException(
          "The label " + Names.quote(key) + " is reserved, as are all that start with 'cairn.'");
    }
    return key;
  }
}
