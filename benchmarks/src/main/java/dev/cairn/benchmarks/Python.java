package dev.cairn.benchmarks;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Path;

/** One warm Python process that holds as much state as the JVM does. */
final class Python implements AutoCloseable {
  private final Process process;

  Python(Path directory, int mib) throws IOException {
    String script;
    try (InputStream in = requireNonNull(Python.class.getResourceAsStream("peers.py"))) {
      script = new String(in.readAllBytes(), UTF_8);
    }
    process =
        new ProcessBuilder(
                "python",
                "-c",
                script,
                directory.toString(),
                "" + mib / Network.LAYER_MIB,
                "" + Network.WIDTH)
            .redirectError(ProcessBuilder.Redirect.INHERIT)
            .start();
  }

  Bench.Contender contender(String name, String trial) {
    return new Bench.Contender(
        name,
        () -> {
          process.outputWriter().append(trial).append('\n').flush();
          return Double.parseDouble(
              requireNonNull(process.inputReader().readLine(), "Python failed"));
        });
  }

  @Override
  public void close() {
    process.destroyForcibly();
  }
}
