package dev.cairn.support;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.Stream;

/** A process that a test started. Closing it kills it, with all that it started. */
public final class Child implements AutoCloseable {
  private static final Duration PATIENCE = Duration.ofMinutes(5);

  private final Process process;
  private final Path out;
  private final Path err;

  private Child(ProcessBuilder builder) throws IOException {
    out = Files.createTempFile("child", ".out");
    err = Files.createTempFile("child", ".err");
    process = builder.redirectOutput(out.toFile()).redirectError(err.toFile()).start();
    process.getOutputStream().close();
  }

  /** Starts a command with more environment variables. */
  public static Child start(Map<String, String> environment, List<String> command)
      throws IOException {
    ProcessBuilder builder = new ProcessBuilder(command);
    builder.environment().putAll(environment);
    return new Child(builder);
  }

  /** Runs a command, which must succeed, and returns its standard output. */
  public static String run(List<String> command) throws IOException {
    try (Child child = start(Map.of(), command)) {
      return child.expect(0).out();
    }
  }

  /** Returns the command for a JVM on this classpath. */
  public static List<String> java(Class<?> main, List<String> options, Object... arguments) {
    List<String> command = new ArrayList<>();
    command.add(Path.of(System.getProperty("java.home"), "bin", "java").toString());
    command.addAll(List.of("-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"));
    command.addAll(options);
    command.addAll(List.of("-cp", System.getProperty("java.class.path"), main.getName()));
    Arrays.stream(arguments).map(String::valueOf).forEach(command::add);
    return command;
  }

  /** Returns one command after another, for launchers that take a command as their arguments. */
  public static List<String> under(List<String> launcher, List<String> command) {
    return Stream.concat(launcher.stream(), command.stream()).toList();
  }

  /** Returns a loopback port that was free a moment ago. */
  public static int freePort() throws IOException {
    try (ServerSocket socket = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
      return socket.getLocalPort();
    }
  }

  /** Something to wait for. */
  public interface Condition {
    /** Returns whether it has happened. */
    boolean holds() throws IOException;
  }

  /** Waits for a condition, and fails if the process ends first. */
  public Child await(Condition condition) throws IOException {
    long deadline = System.nanoTime() + PATIENCE.toNanos();
    for (boolean alive = process.isAlive(); !condition.holds(); alive = process.isAlive()) {
      if (!alive || System.nanoTime() - deadline > 0) {
        throw new AssertionError("Waited in vain for a process that printed:\n" + out() + err());
      }
      LockSupport.parkNanos(5_000_000);
    }
    return this;
  }

  /** Waits until either output has this text. */
  public Child awaitText(String text) throws IOException {
    return await(() -> out().contains(text) || err().contains(text));
  }

  /** Waits for the end, and returns the exit status. */
  public int status() throws IOException {
    await(() -> !process.isAlive());
    return process.exitValue();
  }

  /** Waits for the end, and fails on any other exit status. */
  public Child expect(int status) throws IOException {
    if (status() != status) {
      throw new AssertionError(
          "Exit status " + status() + ", expected " + status + ":\n" + out() + err());
    }
    return this;
  }

  /** Sends a signal by name, such as {@code USR1}. */
  public void signal(String name) throws IOException {
    run(List.of("sh", "-c", "kill -s " + name + " " + process.pid()));
  }

  /** Sends SIGKILL, and waits for the end. */
  public void kill() {
    List<ProcessHandle> descendants = process.descendants().toList();
    process.destroyForcibly().onExit().join();
    descendants.forEach(ProcessHandle::destroyForcibly);
  }

  /** Returns the process. */
  public ProcessHandle handle() {
    return process.toHandle();
  }

  /** Returns the standard output so far. */
  public String out() throws IOException {
    return new String(Files.readAllBytes(out), UTF_8);
  }

  /** Returns the standard error so far. */
  public String err() throws IOException {
    return new String(Files.readAllBytes(err), UTF_8);
  }

  @Override
  public void close() throws IOException {
    kill();
    Files.deleteIfExists(out);
    Files.deleteIfExists(err);
  }
}
