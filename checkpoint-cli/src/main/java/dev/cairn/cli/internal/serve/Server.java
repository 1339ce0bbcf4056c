package dev.cairn.cli.internal.serve;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.cairn.Preemption;
import dev.cairn.cli.internal.output.JsonText;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.task.Io;
import dev.cairn.internal.task.Workers;
import java.io.IOException;
import java.io.PrintWriter;
import java.util.EnumSet;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;

/**
 * The child process of the Python client. Each line of its input is a {@link Request}, and gets one
 * line of output: its {@code id}, and a {@code result} or else an {@code error} and a {@code
 * message}. The two are released together, so this protocol is private.
 *
 * <p>Before that line, this may {@code ask} the script for something, such as a copy of its
 * tensors. The script answers with a line of the same {@code id}.
 *
 * <p>While it works on a request, it prints an empty line every second, so that the script can tell
 * a long call from a stopped process.
 */
public final class Server {
  private static final int POLL_MILLIS = 100;

  /**
   * For how long a save whose files are complete may still be committed once its script has died.
   */
  private static final int LAST_SECONDS = 10;

  /** A snapshot has a second more for each 10 MB. */
  private static final long SLOWEST_BYTES_PER_SECOND = 10_000_000;

  private final Stores stores;
  private final Pipes script;
  private final AtomicLong unsavedBytes = new AtomicLong();
  private volatile boolean busy;

  public Server(Stores stores, PrintWriter answers, long script) {
    this.stores = stores;
    this.script = new Pipes(answers, script);
  }

  /** Answers requests until the script has ended. */
  public void run() throws IOException {
    // A scheduler signals every process of a job, and this one must outlive the script's last save.
    Set<Preemption.Signal> signals =
        System.getenv().containsKey("_JAVA_SR_SIGNUM")
            ? EnumSet.allOf(Preemption.Signal.class)
            : EnumSet.of(Preemption.Signal.TERM, Preemption.Signal.USR1);
    Preemption preemption = Preemption.on(signals);
    Workers.inBackground(this::listen);
    Workers.inBackground(this::watchTheScript);
    Workers.inBackground(this::showLife);
    try (ServedStore store = new ServedStore(stores);
        ServedRun run = new ServedRun(stores, script, unsavedBytes)) {
      for (Optional<Request> next = script.next(); next.isPresent(); next = script.next()) {
        busy = true;
        Request request = next.get();
        script.send(
            outcome(
                () ->
                    ServedStore.serves(request)
                        ? store.serve(request)
                        : run.serve(request, preemption)));
        busy = false;
      }
    }
  }

  private void showLife() {
    while (true) {
      LockSupport.parkNanos(TimeUnit.SECONDS.toNanos(1));
      if (busy) {
        script.print("");
      }
    }
  }

  private void listen() {
    try {
      script.listen();
    } finally {
      end();
    }
  }

  /** Forked data loaders hold the pipes open, so the end of the input is not enough. */
  private void watchTheScript() {
    Optional<Long> parent = parent();
    // A script that is dead still exists until it is reaped, but its children get another parent.
    while (ProcessHandle.of(script.pid()).isPresent() && parent().equals(parent)) {
      LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(POLL_MILLIS));
    }
    end();
  }

  private static Optional<Long> parent() {
    return ProcessHandle.current().parent().map(ProcessHandle::pid);
  }

  private void end() {
    script.end();
    after(
        LAST_SECONDS,
        () ->
            after(
                unsavedBytes.get() / SLOWEST_BYTES_PER_SECOND, () -> Runtime.getRuntime().halt(1)));
  }

  private static void after(long seconds, Runnable action) {
    CompletableFuture.delayedExecutor(seconds, TimeUnit.SECONDS).execute(action);
  }

  private static JsonText.Content outcome(Io.Call<JsonText.Content> call) {
    try {
      JsonText.Content result = call.call();
      return out -> {
        out.writeFieldName("result");
        result.write(out);
      };
    } catch (IOException | RuntimeException e) {
      return failure(e);
    }
  }

  static JsonText.Content failure(Exception e) {
    return out -> {
      out.writeStringField("error", e.getClass().getSimpleName());
      // A name that was refused may hold half a character, which JSON cannot.
      out.writeStringField("message", new String(LocalFiles.reason(e).getBytes(UTF_8), UTF_8));
    };
  }
}
