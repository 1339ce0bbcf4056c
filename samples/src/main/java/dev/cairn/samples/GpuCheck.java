package dev.cairn.samples;

import static java.nio.charset.StandardCharsets.UTF_8;

import ai.djl.Device;
import ai.djl.engine.Engine;
import ai.djl.translate.TranslateException;
import dev.cairn.Checkpoint;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.samples.CheckedJob.Kind;
import java.io.BufferedReader;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import java.util.concurrent.Callable;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Option;

/** Finds out whether Cairn's promises hold on this machine's GPU. */
@Command(
    name = "gpu-check",
    description = {
      "Kills and resumes small jobs on the GPU, compares their bits with unbroken ones, and times a save and a restore.",
      "The exit status is 0 if everything came back with the same bits."
    },
    sortOptions = false)
public final class GpuCheck implements Callable<Integer> {
  enum Part {
    KILLS,
    TIMINGS
  }

  @Option(names = "--device", paramLabel = "gpu|cpu", description = "Default: gpu.")
  private Devices.Choice choice = Devices.Choice.GPU;

  @Option(names = "--only", paramLabel = "kills|timings", description = "Default: both.")
  private @Nullable Part only;

  @Option(
      names = "--mib",
      paramLabel = "N",
      converter = Options.Positive.class,
      description =
          "The size of the state whose save is timed. Default: 4096 on a GPU, 1024 on the CPU.")
  private @Nullable Integer mib;

  @Option(
      names = "--dir",
      paramLabel = "DIR",
      description = "Where to write for a while. Default: the temporary directory.")
  private Path parent = Path.of(System.getProperty("java.io.tmpdir"));

  @Option(
      names = {"-h", "--help"},
      usageHelp = true,
      description = "Show this help.")
  boolean help;

  private GpuCheck() {}

  /** Runs the checks. */
  public static void main(String[] args) {
    System.setProperty("org.slf4j.simpleLogger.defaultLogLevel", "error");
    System.setProperty("org.slf4j.simpleLogger.log.dev.cairn", "error");
    Options.execute(new GpuCheck(), args);
  }

  @Override
  public Integer call() throws IOException, InterruptedException, TranslateException {
    Device device = Devices.choose(choice, 0);
    System.out.println("PyTorch " + Engine.getInstance().getVersion() + " on " + device);
    Path directory = Files.createTempDirectory(parent, "gpu-check");
    try {
      boolean resumed = only == Part.TIMINGS || killAndResume(directory, device);
      boolean restored = only == Part.KILLS || time(directory, device);
      return resumed && restored ? 0 : 1;
    } finally {
      try (Stream<Path> paths = Files.walk(directory)) {
        for (Path path : paths.sorted(Comparator.reverseOrder()).toList()) {
          Files.delete(path);
        }
      }
    }
  }

  private static void print(String verdict, String text) {
    System.out.printf("%-9s %s%n", verdict, text);
  }

  private static void measured(String format, Object... values) {
    print("measured", String.format(Locale.ROOT, format, values));
  }

  /** Returns whether the large state came back as it was saved. */
  private boolean time(Path directory, Device device) throws IOException, TranslateException {
    boolean held;
    try (StorageManager storage = StorageManager.open(directory.resolve("timed").toString());
        TimedJob job =
            new TimedJob(storage, device, mib != null ? mib : device.isGpu() ? 4096 : 1024)) {
      Times bare = BareCopy.measure(device, job.bytes());
      measured(
          "a bare copy of %d MiB%s takes %s",
          job.bytes() >> 20, device.isGpu() ? " into page-locked memory" : "", bare);
      SaveCost save = SaveCost.measure(job);
      measured(
          "a save costs training %s, in %d rounds: %.2f bare copies",
          save.lost, save.lost.count(), save.lost.median() / bare.median());
      measured(
          "it blocks for %s, or %.0f ms the first time, and is committed after %s",
          save.blocked, save.firstBlockedNanos / 1e6, save.committed);
      RoundTrip trip = RoundTrip.measure(job);
      measured(
          "a verified restore takes %s: %.1f GB/s",
          trip.restore(), job.bytes() / trip.restore().median());
      held = trip.sameBits();
      print(
          held ? "held" : "FAILED",
          "weights that were overwritten right after a save came back with "
              + (held ? "the same bits" : "other bits"));
    }
    ReseedCost reseeding = ReseedCost.measure(device);
    measured(
        "an LSTM step takes %.2f ms with a new seed, and %.2f ms without",
        reseeding.seeded().median() / 1e6, reseeding.plain().median() / 1e6);
    return held;
  }

  /** Two unbroken runs tell a device that never repeats itself from a resume that went wrong. */
  private boolean killAndResume(Path directory, Device device)
      throws IOException, InterruptedException {
    List<Kind> kinds = new ArrayList<>(List.of(Kind.values()));
    if (!device.isGpu() || Engine.getInstance().getGpuCount() < 2) {
      kinds.remove(Kind.ALL_GPUS);
      print("not run", Kind.ALL_GPUS.description + ": it needs two");
    }
    Path unbroken = directory.resolve("unbroken");
    Path again = directory.resolve("again");
    Path killed = directory.resolve("killed");
    train(unbroken, "-", kinds);
    train(again, "-", kinds);
    for (Kind kind : kinds) {
      train(killed, kind.name(), List.of(kind));
    }
    List<String> lines = train(killed, "-", kinds);
    boolean held = true;
    for (Kind kind : kinds) {
      String prefix = CheckedJob.RESUMED + kind + " ";
      Optional<String> resumed = lines.stream().filter(line -> line.startsWith(prefix)).findAny();
      Map<String, ByteBuffer> expected = files(unbroken, kind);
      if (resumed.isPresent() && expected.equals(files(killed, kind))) {
        print(
            "held",
            kind.description
                + ": the same bits after SIGKILL and a resume "
                + resumed.get().substring(prefix.length()));
      } else {
        held = false;
        print(
            "FAILED",
            kind.description
                + (expected.equals(files(again, kind))
                    ? ": the resumed run differs from an unbroken one"
                    : ": even two unbroken runs differ on this device"));
      }
    }
    return held;
  }

  /** Trains in a new JVM, kills that when it says that it is ready, and returns what it printed. */
  private List<String> train(Path store, String killedIn, List<Kind> kinds)
      throws IOException, InterruptedException {
    List<String> command = new ArrayList<>();
    command.add(Path.of(System.getProperty("java.home"), "bin", "java").toString());
    command.addAll(ManagementFactory.getRuntimeMXBean().getInputArguments());
    command.addAll(
        List.of(
            "-DOPT_OUT_TRACKING=true",
            "-cp",
            System.getProperty("java.class.path"),
            CheckedJob.class.getName(),
            store.toString(),
            choice.name(),
            killedIn));
    kinds.forEach(kind -> command.add(kind.name()));
    ProcessBuilder builder = new ProcessBuilder(command).redirectErrorStream(true);
    builder.environment().putIfAbsent("CUBLAS_WORKSPACE_CONFIG", ":4096:8");
    Process process = builder.start();
    List<String> lines;
    try (BufferedReader output = process.inputReader(UTF_8)) {
      lines = output.lines().takeWhile(line -> !line.equals(CheckedJob.READY)).toList();
      if (!killedIn.equals("-")) {
        process.destroyForcibly();
      }
    }
    if (process.waitFor() != (killedIn.equals("-") ? 0 : 137)) {
      throw new IOException(
          "A job ended with status " + process.exitValue() + ":\n" + String.join("\n", lines));
    }
    return lines;
  }

  private static Map<String, ByteBuffer> files(Path store, Kind kind) throws IOException {
    try (StorageManager storage = StorageManager.open(store.toString())) {
      Checkpoint last = Run.reader(storage, kind.name()).latest(found -> found).orElseThrow();
      Map<String, ByteBuffer> files = new TreeMap<>();
      for (String name : last.metadata().resources().keySet()) {
        files.put(name, ByteBuffer.wrap(last.readAllBytes(name)));
      }
      return files;
    }
  }
}
