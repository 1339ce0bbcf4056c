package dev.cairn.cli.internal.output;

import dev.cairn.internal.shared.LocalFiles;
import java.io.IOException;
import java.io.Writer;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/** Remembers the first write that failed, which a {@code PrintWriter} above it swallows. */
final class WatchedOutput extends Writer {
  private static final int MOST_REPEATED = 200;

  private final Writer out;
  private String line = "";
  private @Nullable String loss;
  private boolean readerLeft;

  WatchedOutput(Writer out) {
    this.out = out;
  }

  /** Says what was lost, unless nothing was, or the reader had had enough, as {@code head} has. */
  synchronized Optional<String> loss() {
    flush();
    return readerLeft ? Optional.empty() : Optional.ofNullable(loss);
  }

  @Override
  public synchronized void write(char[] text, int offset, int length) {
    if (line.isBlank()) {
      line = new String(text, offset, Math.min(length, MOST_REPEATED));
    }
    try {
      out.write(text, offset, length);
    } catch (IOException e) {
      failed(e);
    }
  }

  @Override
  public synchronized void flush() {
    try {
      out.flush();
    } catch (IOException e) {
      failed(e);
    }
    line = "";
  }

  private void failed(IOException e) {
    if (loss == null) {
      // Java hides the error number. Under a locale that translates this, it counts as a failure.
      readerLeft = LocalFiles.reason(e).contains("Broken pipe");
      loss =
          "Cannot write to standard output: %s. What the command did stands, but its output is lost from here on: %s"
              .formatted(LocalFiles.reason(e), line.strip());
    }
  }

  @Override
  public void close() throws IOException {
    out.close();
  }
}
