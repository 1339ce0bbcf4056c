package dev.cairn.benchmarks;

import static java.nio.file.StandardOpenOption.CREATE_NEW;
import static java.nio.file.StandardOpenOption.DELETE_ON_CLOSE;
import static java.nio.file.StandardOpenOption.WRITE;

import dev.cairn.support.Child;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.function.Supplier;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/** Runs contenders in turn, round after round, and keeps the results. */
final class Bench {

  /** Returns the seconds of the part that counts, which leaves out its own setting up. */
  interface Trial {
    double run() throws Exception;
  }

  interface Action {
    void run() throws Exception;
  }

  record Contender(String name, Trial trial) {}

  private final Path directory;
  private final int shrink;
  private final int rounds;
  private final Pattern only;
  private final List<Result> results = new ArrayList<>();
  private final ByteBuffer noise = ByteBuffer.allocateDirect(1 << 20);

  Bench(Path directory, int shrink, int rounds, Pattern only) {
    this.rounds = rounds;
    this.directory = directory;
    this.shrink = shrink;
    this.only = only;
    new Random(1).longs(noise.capacity() / Long.BYTES).forEach(noise::putLong);
  }

  /** Returns the number of rounds, with the cold one. */
  int rounds() {
    return rounds + 1;
  }

  Path directory() {
    return directory;
  }

  List<Result> results() {
    return results;
  }

  /** Returns a full-size figure as it is for this run. */
  int scaled(int full) {
    return full / shrink;
  }

  boolean wants(String... cases) {
    return Stream.of(cases).anyMatch(only.asMatchPredicate());
  }

  static void expect(boolean holds) {
    if (!holds) {
      throw new IllegalStateException("A trial did not find what it had stored");
    }
  }

  static double time(Action action) throws Exception {
    long start = System.nanoTime();
    action.run();
    return (System.nanoTime() - start) / 1e9;
  }

  void compare(String name, double target, Contender... contenders) throws Exception {
    compare(name, target, () -> "", contenders);
  }

  void compare(String name, double target, Supplier<String> note, Contender... contenders)
      throws Exception {
    if (!wants(name)) {
      return;
    }
    Map<String, List<Double>> seconds = new LinkedHashMap<>();
    // With thousands of requests in a trial, the JIT is still compiling the SDK after the first.
    int warmUps = name.endsWith("-small") ? 4 : 0;
    for (int round = 0; round < rounds() + warmUps; round++) {
      // Who goes first changes with each round.
      for (int turn = 0; turn < contenders.length; turn++) {
        Contender contender = contenders[(round + turn) % contenders.length];
        double took = contender.trial().run();
        if (round == 0 || round > warmUps) {
          seconds.computeIfAbsent(contender.name(), key -> new ArrayList<>()).add(took);
        }
      }
    }
    add(new Result(name, target, seconds, note.get()));
  }

  /** Adds a case that has no peer, with a measure for each round. */
  void add(String name, double target, String unit, List<Double> measures, String note) {
    if (wants(name)) {
      add(new Result(name, target, Map.of(unit, measures), note));
    }
  }

  void add(Result result) {
    System.err.println(result);
    results.add(result);
  }

  /** Returns an empty directory, with nobody's earlier writes still on their way to the disk. */
  Path fresh(String name) throws IOException {
    Path path = directory.resolve(name);
    remove(path);
    Files.createDirectories(path);
    Child.run(List.of("sync"));
    return path;
  }

  /**
   * Fills and frees as much page cache as a trial is about to. A virtual machine may have handed
   * idle memory back to its host, and the same write is then up to ten times slower.
   */
  void warmPageCache() throws IOException {
    try (FileChannel out =
        FileChannel.open(directory.resolve("warm"), CREATE_NEW, WRITE, DELETE_ON_CLOSE)) {
      fill(out, scaled(1_280));
    }
  }

  /** Returns the contender, with {@link #warmPageCache} before each of its trials. */
  Contender warmed(Contender contender) {
    return new Contender(
        contender.name(),
        () -> {
          warmPageCache();
          return contender.trial().run();
        });
  }

  /** Times only the sync of bytes that are in the page cache already, which is the disk's limit. */
  double timeSync(int mib) throws Exception {
    try (FileChannel out = FileChannel.open(fresh("sync").resolve("file"), CREATE_NEW, WRITE)) {
      fill(out, mib);
      return time(() -> out.force(true));
    }
  }

  private void fill(FileChannel out, int mib) throws IOException {
    for (int i = 0; i < mib; i++) {
      out.write(noise.clear());
    }
  }

  static void remove(Path path) throws IOException {
    Child.run(List.of("rm", "-rf", path.toString()));
  }

  /** Returns a directory of files with random content. */
  Path files(String name, int count, int bytes) throws IOException {
    Path path = fresh(name);
    byte[] block = new byte[Math.min(bytes, 1 << 20)];
    Random random = new Random(1);
    for (int i = 0; i < count; i++) {
      try (OutputStream out = Files.newOutputStream(path.resolve("file-" + i))) {
        for (int written = 0; written < bytes; written += block.length) {
          random.nextBytes(block);
          out.write(block);
        }
      }
    }
    return path;
  }
}
