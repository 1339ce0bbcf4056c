package dev.cairn.benchmarks;

import com.google.gson.GsonBuilder;
import com.google.gson.JsonArray;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.concurrent.Callable;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine;
import picocli.CommandLine.Command;
import picocli.CommandLine.Option;

/** Runs the cases, and prints a table or JSON. */
@Command(
    name = "run",
    description = "Measures Cairn beside its peers, interleaved, as medians with their spread.",
    mixinStandardHelpOptions = true)
public final class Benchmarks implements Callable<Integer> {
  @Option(names = "--json", description = "Print an array of objects instead of a table.")
  private boolean json;

  @Option(names = "--quick", description = "Use an eighth of the sizes, and three rounds.")
  private boolean quick;

  @Option(
      names = "--scale",
      description = "Instead of the peers, compare ten times the size with the size.")
  private boolean scale;

  @Option(
      names = "--rounds",
      paramLabel = "N",
      description = "How many rounds count, after the cold one. Default: 9.")
  private int rounds;

  @Option(
      names = "--only",
      paramLabel = "REGEX",
      description =
          "Run only the cases whose names match. goodput takes about 12 minutes, and runs only if it is spelled out here.")
  private Pattern only = Pattern.compile(".*");

  @Option(
      names = "--dir",
      paramLabel = "DIR",
      description = "Where to write, on the disk to measure. Default: the temporary directory.")
  private Path parent = Path.of(System.getProperty("java.io.tmpdir"));

  @Option(
      names = "--baseline",
      paramLabel = "COMMAND",
      description = "The cairn command of release 0.2.0, as the peer of ls-5000.")
  private @Nullable Path baseline;

  private Benchmarks() {}

  /** Runs the benchmarks. */
  public static void main(String[] args) {
    System.exit(new CommandLine(new Benchmarks()).execute(args));
  }

  @Override
  public Integer call() throws Exception {
    Bench bench =
        new Bench(
            Files.createTempDirectory(parent, "cairn-bench"),
            quick ? 8 : 1,
            rounds > 0 ? rounds : quick ? 3 : 9,
            only);
    GoodputCase.Outcome goodput = null;
    try {
      if (scale) {
        ScaleCases.run(bench);
      } else {
        DiskCases.run(bench);
        TensorCases.run(bench);
        TrainingCases.run(bench);
        CloudCases.run(bench);
        AzureHdfsCases.run(bench);
        ReuseCases.run(bench);
        RankCases.run(bench);
        SeriesCases.run(bench, baseline);
        StreamsCase.run(bench);
        PythonCases.run(bench);
        if (only.pattern().contains(GoodputCase.NAME) && bench.wants(GoodputCase.NAME)) {
          goodput = new GoodputCase(bench).run();
        }
      }
    } finally {
      Bench.remove(bench.directory());
    }
    if (json) {
      JsonArray rows = new JsonArray();
      bench.results().forEach(result -> rows.add(result.toJson()));
      if (goodput != null) {
        rows.add(goodput.toJson());
      }
      System.out.println(new GsonBuilder().setPrettyPrinting().create().toJson(rows));
    } else {
      if (goodput == null || !bench.results().isEmpty()) {
        System.out.println(Result.HEADING);
        bench.results().forEach(System.out::println);
      }
      if (goodput != null) {
        System.out.println();
        System.out.println(goodput);
      }
    }
    return 0;
  }
}
