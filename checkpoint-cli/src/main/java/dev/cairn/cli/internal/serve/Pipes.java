package dev.cairn.cli.internal.serve;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.core.io.JsonEOFException;
import dev.cairn.cli.internal.output.JsonText;
import dev.cairn.internal.task.Io;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.InterruptedIOException;
import java.io.PrintWriter;
import java.util.Optional;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.jspecify.annotations.Nullable;

/** The lines from the script and to it, as {@link Server} describes them. */
final class Pipes implements Script {
  private static final String END = "\n";

  private final PrintWriter out;
  private final long pid;
  private final BlockingQueue<String> lines = new LinkedBlockingQueue<>();
  private volatile boolean ended;

  /** A request that came in place of an answer. */
  private @Nullable Request early;

  private long id;

  Pipes(PrintWriter out, long pid) {
    this.out = out;
    this.pid = pid;
  }

  /** Takes lines in, until the input ends. */
  void listen() {
    new BufferedReader(new InputStreamReader(System.in, UTF_8)).lines().forEach(lines::add);
  }

  void end() {
    ended = true;
    lines.add(END);
  }

  @Override
  public long pid() {
    return pid;
  }

  @Override
  public boolean hasEnded() {
    return ended;
  }

  /** Returns the next request, or nothing once the script has ended. */
  Optional<Request> next() throws IOException {
    Optional<Request> next = take();
    next.ifPresent(request -> id = request.number("id"));
    return next;
  }

  private Optional<Request> take() throws IOException {
    Request next = early;
    early = null;
    while (next == null) {
      String line = line();
      if (line.equals(END)) {
        lines.add(END);
        return Optional.empty();
      }
      try {
        next = line.isEmpty() ? null : Request.parse(line);
      } catch (JsonProcessingException e) {
        // Ctrl-C may have broken the request off, and nobody then waits for its answer.
        if (!(e instanceof JsonEOFException) && line.endsWith("}")) {
          throw e;
        }
      }
    }
    return Optional.of(next);
  }

  private String line() throws InterruptedIOException {
    try {
      return lines.take();
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new InterruptedIOException("Interrupted while waiting for the script");
    }
  }

  /** Sends these fields, under the id of the request that is being served. */
  void send(JsonText.Content fields) throws IOException {
    print(
        "\n"
            + JsonText.of(
                false,
                json -> {
                  json.writeStartObject();
                  json.writeNumberField("id", id);
                  fields.write(json);
                  json.writeEndObject();
                }));
  }

  synchronized void print(String line) {
    out.println(line);
  }

  @Override
  public Request ask(String question, JsonText.Content fields, Io.Action meanwhile)
      throws IOException {
    send(
        json -> {
          json.writeStringField("ask", question);
          fields.write(json);
        });
    Optional<Request> answer;
    try {
      meanwhile.run();
    } finally {
      answer = take();
      early = answer.filter(request -> request.number("id") != id).orElse(null);
    }
    if (answer.isEmpty() || early != null) {
      throw new BrokenOffException("its script was interrupted, or has ended");
    } else if (answer.get().optional("failed").isPresent()) {
      throw new BrokenOffException(answer.get().text("failed"));
    }
    return answer.get();
  }
}
