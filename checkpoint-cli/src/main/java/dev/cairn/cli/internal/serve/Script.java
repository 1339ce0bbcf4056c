package dev.cairn.cli.internal.serve;

import dev.cairn.cli.internal.output.JsonText;
import dev.cairn.internal.task.Io;
import java.io.IOException;

/** The Python process. While its request is being served, it answers questions. */
interface Script {
  /** The script has not answered, because it failed, was interrupted or has ended. */
  final class BrokenOffException extends IOException {
    private static final long serialVersionUID = 1L;

    BrokenOffException(String message) {
      super(message);
    }
  }

  long pid();

  boolean hasEnded();

  /**
   * Asks, and returns the answer.
   *
   * @param fields writes the question's fields
   * @param meanwhile is done while the script works on its answer
   */
  Request ask(String question, JsonText.Content fields, Io.Action meanwhile) throws IOException;

  default Request ask(String question, JsonText.Content fields) throws IOException {
    return ask(question, fields, () -> {});
  }
}
