package dev.cairn.cli.internal.serve;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.core.io.JsonEOFException;
import dev.cairn.Preemption;
import dev.cairn.cli.internal.output.JsonText;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.task.Workers;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintWriter;
import java.util.EnumSet;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;

/**
 * The child process of the Python client. Each line of its input is a {@link Request}, and gets one
 * line of output: its {@code id}, and a {@code result} or else an {@code error} and a {@code
 * message}. The two are released together, so this protocol is private.
 *
 * <p>While it works on a request, it prints an empty line every second, so that the script can tell
 * a long call from a stopped process.
 */
public final class Server {
  private static final int POLL_MILLIS = 100;
  private static final String END = "\n";

  /**
   * For how long a save whose files are complete may still be committed once its script has died.
   */
  private static final int LAST_SECONDS = 10;

  private final Stores stores;
  private final PrintWriter answers;
  private final long script;
  private volatile boolean busy;

  public Server(Stores stores, PrintWriter answers, long script) {
    this.stores = stores;
    this.answers = answers;
    this.script = script;
  }

  /** Answers requests until the script has ended. */
  public void run() throws IOException {
    // A scheduler signals every process of a job, and this one must outlive the script's last save.
    Set<Preemption.Signal> signals =
        System.getenv().containsKey("_JAVA_SR_SIGNUM")
            ? EnumSet.allOf(Preemption.Signal.class)
            : EnumSet.of(Preemption.Signal.TERM, Preemption.Signal.USR1);
    Preemption preemption = Preemption.on(signals);
    BlockingQueue<String> lines = new LinkedBlockingQueue<>();
    Workers.inBackground(() -> read(lines));
    Workers.inBackground(() -> watchTheScript(lines));
    Workers.inBackground(this::showLife);
    try (ServedRun run = new ServedRun(stores, script)) {
      for (String line = lines.take(); !line.equals(END); line = lines.take()) {
        busy = true;
        if (!line.isEmpty()) {
          serve(run, line, preemption);
        }
        busy = false;
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }

  private void serve(ServedRun run, String line, Preemption preemption) throws IOException {
    Request request;
    try {
      request = Request.parse(line);
    } catch (JsonProcessingException e) {
      if (e instanceof JsonEOFException || !line.endsWith("}")) {
        // Ctrl-C broke the request off, so nobody waits for its answer.
        return;
      }
      throw e;
    }
    print("\n" + answer(run, request, preemption));
  }

  private synchronized void print(String line) {
    answers.println(line);
  }

  private void showLife() {
    while (true) {
      LockSupport.parkNanos(TimeUnit.SECONDS.toNanos(1));
      if (busy) {
        print("");
      }
    }
  }

  private void read(BlockingQueue<String> lines) {
    try {
      new BufferedReader(new InputStreamReader(System.in, UTF_8)).lines().forEach(lines::add);
    } finally {
      end(lines);
    }
  }

  /** Forked data loaders hold the pipes open, so the end of the input is not enough. */
  private void watchTheScript(BlockingQueue<String> lines) {
    Optional<Long> parent = parent();
    // A script that is dead still exists until it is reaped, but its children get another parent.
    while (ProcessHandle.of(script).isPresent() && parent().equals(parent)) {
      LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(POLL_MILLIS));
    }
    end(lines);
  }

  private static Optional<Long> parent() {
    return ProcessHandle.current().parent().map(ProcessHandle::pid);
  }

  private static void end(BlockingQueue<String> lines) {
    lines.add(END);
    CompletableFuture.delayedExecutor(LAST_SECONDS, TimeUnit.SECONDS)
        .execute(() -> Runtime.getRuntime().halt(1));
  }

  private static String answer(ServedRun run, Request request, Preemption preemption)
      throws IOException {
    JsonText.Content outcome;
    try {
      JsonText.Content result = run.serve(request, preemption);
      outcome =
          out -> {
            out.writeFieldName("result");
            result.write(out);
          };
    } catch (IOException | RuntimeException e) {
      outcome =
          out -> {
            out.writeStringField("error", e.getClass().getSimpleName());
            // A name that was refused may hold half a character, which JSON cannot.
            out.writeStringField(
                "message", new String(LocalFiles.reason(e).getBytes(UTF_8), UTF_8));
          };
    }
    JsonText.Content fields = outcome;
    return JsonText.of(
        false,
        out -> {
          out.writeStartObject();
          out.writeNumberField("id", request.number("id"));
          fields.write(out);
          out.writeEndObject();
        });
  }
}
