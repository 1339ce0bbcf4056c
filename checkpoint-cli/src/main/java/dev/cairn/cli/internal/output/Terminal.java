package dev.cairn.cli.internal.output;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.cairn.ProgressListener;
import dev.cairn.internal.shared.Secrets;
import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStreamWriter;
import java.io.PrintStream;
import java.io.PrintWriter;
import java.io.Writer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.concurrent.CancellationException;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** The two outputs. All text is escaped on its way out, because stored text can be anybody's. */
public final class Terminal implements ProgressListener {
  private static final int BAR_WIDTH = 30;
  private static final long REDRAW_NANOS = 100_000_000;

  private final WatchedOutput watched;
  private final PrintWriter out;
  private final PrintWriter err;
  private final boolean interactive;
  private long lastDrawn = System.nanoTime();
  private boolean barShown;
  private volatile boolean transferred;
  private volatile boolean cancelled;

  public Terminal(Writer out, Writer err, boolean interactive) {
    this.watched = new WatchedOutput(out);
    this.out = new PrintWriter(watched, true);
    this.err = new PrintWriter(err, true);
    this.interactive = interactive;
  }

  public static Terminal ofProcess() {
    Terminal terminal =
        new Terminal(
            new OutputStreamWriter(new FileOutputStream(FileDescriptor.out), UTF_8),
            new OutputStreamWriter(new FileOutputStream(FileDescriptor.err), UTF_8),
            errorsGoToTerminal());
    // The library's warnings quote stored text too.
    System.setErr(
        new PrintStream(System.err, true, UTF_8) {
          @Override
          public void println(@Nullable String line) {
            terminal.note(String.valueOf(line));
          }
        });
    return terminal;
  }

  private static boolean errorsGoToTerminal() {
    try {
      return !"dumb".equals(System.getenv("TERM"))
          && Files.readSymbolicLink(Path.of("/proc/self/fd/2"))
              .toString()
              .matches("/dev/(pts/|tty).*");
    } catch (IOException | UnsupportedOperationException notLinux) {
      return hasConsole();
    }
  }

  @SuppressWarnings("SystemConsoleNull") // Console.isTerminal came after Java 17.
  private static boolean hasConsole() {
    return System.console() != null;
  }

  public PrintWriter out() {
    return out;
  }

  public PrintWriter err() {
    return err;
  }

  /** Says why the result did not reach its reader, if it did not. */
  public Optional<String> lostOutput() {
    return watched.loss();
  }

  /** Prints one line of the result. */
  public synchronized void print(String line) {
    clearBar();
    out.println(escape(line));
  }

  /** Prints one line for a person. */
  public synchronized void note(String line) {
    clearBar();
    err.println(escape(Secrets.hide(line)));
  }

  public void table(List<String> heading, Stream<List<String>> rows) {
    table(Stream.concat(Stream.of(heading), rows).toList());
  }

  /** Prints rows in columns. */
  public void table(List<List<String>> rows) {
    int[] widths = new int[rows.stream().mapToInt(List::size).max().orElse(0)];
    List<List<String>> shown =
        rows.stream().map(row -> row.stream().map(Terminal::escape).toList()).toList();
    for (List<String> row : shown) {
      for (int i = 0; i < row.size(); i++) {
        widths[i] = Math.max(widths[i], row.get(i).length());
      }
    }
    for (List<String> row : shown) {
      StringBuilder line = new StringBuilder();
      for (int i = 0; i < row.size(); i++) {
        line.append(row.get(i)).append(" ".repeat(widths[i] - row.get(i).length() + 2));
      }
      print(line.toString().stripTrailing());
    }
  }

  /**
   * Escapes as JSON does, so that JSON stays valid: control characters, and those that reorder
   * text.
   */
  public static String escape(String text) {
    StringBuilder escaped = new StringBuilder(text.length());
    for (int i = 0; i < text.length(); i++) {
      char c = text.charAt(i);
      if (Character.isISOControl(c)
          || (c >= 0x2028 && c <= 0x202E)
          || (c >= 0x2066 && c <= 0x2069)) {
        escaped.append("\\u%04x".formatted((int) c));
      } else {
        escaped.append(c);
      }
    }
    return escaped.toString();
  }

  public static String size(long bytes) {
    int unit = Math.min(4, (63 - Long.numberOfLeadingZeros(bytes | 1)) / 10);
    double scaled = bytes / (double) (1L << (10 * unit));
    return unit == 0
        ? bytes + " B"
        : String.format(Locale.ROOT, "%.1f %ciB", scaled, "KMGT".charAt(unit - 1));
  }

  /** Has every transfer fail at its next block, on whichever thread it runs. */
  public void cancel() {
    cancelled = true;
  }

  public boolean hasTransferred() {
    return transferred;
  }

  /** Prints JSON, with a line for each field. */
  public void json(JsonText.Content content) throws IOException {
    json(true, content);
  }

  /** Prints an array with an object for each item. */
  public <T> void jsonArray(Iterable<T> items, JsonText.Fields<T> fields) throws IOException {
    json(out -> JsonText.array(out, items, fields));
  }

  public synchronized void json(boolean pretty, JsonText.Content content) throws IOException {
    clearBar();
    JsonText.write(out, pretty, content);
    out.println();
  }

  @Override
  public synchronized void progressed(String storageId, long doneBytes, long totalBytes) {
    transferred = true;
    if (cancelled) {
      throw new CancellationException("Interrupted");
    }
    if (doneBytes >= totalBytes) {
      clearBar();
    } else if (interactive && System.nanoTime() - lastDrawn > REDRAW_NANOS) {
      int filled = (int) (BAR_WIDTH * (double) doneBytes / totalBytes);
      String bar = "#".repeat(filled) + "-".repeat(BAR_WIDTH - filled);
      err.print("\r[" + bar + "] " + size(doneBytes) + " of " + size(totalBytes) + "\033[K");
      err.flush();
      lastDrawn = System.nanoTime();
      barShown = true;
    }
  }

  private void clearBar() {
    if (barShown) {
      err.print("\r\033[K");
      err.flush();
      barShown = false;
    }
  }
}
