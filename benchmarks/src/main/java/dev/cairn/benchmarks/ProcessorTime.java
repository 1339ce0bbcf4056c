package dev.cairn.benchmarks;

import java.io.IOException;
import java.nio.file.DirectoryStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.stream.Stream;

/** Seconds of processor time, as Linux counts them. */
final class ProcessorTime {
  private static final double TICKS_PER_SECOND = 100;

  private ProcessorTime() {}

  /** Returns that of this process, and of its children that have ended. */
  static double withChildren() throws IOException {
    return sum(Path.of("/proc/self/stat"), 4);
  }

  static double ofProcess() throws IOException {
    return sum(Path.of("/proc/self/stat"), 2);
  }

  /**
   * Returns that of the main thread and the engine's threads, which keep the name of the process.
   */
  static double ofTraining() throws IOException {
    double seconds = 0;
    try (DirectoryStream<Path> threads = Files.newDirectoryStream(Path.of("/proc/self/task"))) {
      for (Path thread : threads) {
        try {
          seconds +=
              Files.readString(thread.resolve("comm")).strip().equals("java")
                  ? sum(thread.resolve("stat"), 2)
                  : 0;
        } catch (IOException ended) {
          // Training's threads do not end.
        }
      }
    }
    return seconds;
  }

  private static double sum(Path stat, int fields) throws IOException {
    String line = Files.readString(stat);
    return Stream.of(line.substring(line.lastIndexOf(')') + 2).split(" ", -1))
            .skip(11)
            .limit(fields)
            .mapToLong(Long::parseLong)
            .sum()
        / TICKS_PER_SECOND;
  }
}
