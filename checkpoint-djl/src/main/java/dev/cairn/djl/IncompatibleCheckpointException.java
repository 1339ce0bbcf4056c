package dev.cairn.djl;

import java.io.IOException;
import java.util.List;
import java.util.stream.Collectors;

/**
 * A checkpoint is whole, but does not fit the model, the optimizer or the split of the data. The
 * message lists the differences. Unless it is the split that differs, nothing of it was loaded.
 */
public final class IncompatibleCheckpointException extends IOException {
  private static final long serialVersionUID = 1L;
  private static final int MOST_LISTED = 40;

  /**
   * Makes the message from the first 40 differences, and counts the rest.
   *
   * @param checkpoint where the checkpoint or the file is
   * @param differences one line for each thing that does not fit
   */
  public IncompatibleCheckpointException(String checkpoint, List<String> differences) {
    super(
        checkpoint
            + " does not fit:"
            + differences.stream()
                .limit(MOST_LISTED)
                .map(line -> "\n  " + line)
                .collect(Collectors.joining())
            + (differences.size() > MOST_LISTED
                ? "\n  and " + (differences.size() - MOST_LISTED) + " more"
                : ""));
  }
}
