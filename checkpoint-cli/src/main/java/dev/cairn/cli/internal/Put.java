package dev.cairn.cli.internal;

import dev.cairn.Draft;
import dev.cairn.Ranks;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.RunReader;
import dev.cairn.StorageManager;
import dev.cairn.StoreScope;
import dev.cairn.internal.handover.WrittenFiles;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine;
import picocli.CommandLine.Command;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;

@Command(
    name = "put",
    description = "Stores a directory as a checkpoint, and prints its id.",
    footer = {
      "  cairn put ./model s3://bucket/exp-7 --step 1200 --metric val_acc=0.93",
      "  cairn put ./state s3://bucket/exp-7 --run mnist --keep-last 3"
    })
final class Put extends Subcommand {
  @Parameters(index = "0", paramLabel = "DIR", description = "The directory to store.")
  private Path directory = Path.of("");

  @Parameters(index = "1", paramLabel = "STORE", description = STORE)
  private String store = "";

  @Option(
      names = "--id",
      paramLabel = "ID",
      description = "The id to use. The default is a new UUID.")
  private @Nullable String id;

  @Option(
      names = "--step",
      paramLabel = "N",
      description = "The training step. In a run, the default is one more than the last.")
  private @Nullable Long step;

  @Option(names = "--label", paramLabel = "K=V", description = "A label. Repeatable.")
  private Map<String, String> labels = new HashMap<>();

  @Option(
      names = "--metric",
      paramLabel = "K=V",
      converter = Metric.class,
      description = "A metric. Repeatable.")
  private List<Map.Entry<String, Double>> metrics = new ArrayList<>();

  @Option(
      names = "--run",
      paramLabel = "NAME",
      description = "Add it to this run. A job that is saving to that run stops at its next save.")
  private @Nullable String run;

  @Option(
      names = "--keep-last",
      paramLabel = "N",
      description = "Then delete all but the run's N newest.")
  private @Nullable Integer keepLast;

  /** Also reads {@code nan} and {@code inf}, as Python and shells print them. */
  static final class Metric implements CommandLine.ITypeConverter<Map.Entry<String, Double>> {
    @Override
    public Map.Entry<String, Double> convert(String text) {
      String[] parts = text.split("=", 2);
      String typed = parts.length < 2 ? "" : parts[1].strip();
      String value =
          typed.replaceFirst("(?i)nan$", "NaN").replaceFirst("(?i)inf(inity)?$", "Infinity");
      if (!value.matches("[-+]?(NaN|Infinity|([0-9]+\\.?[0-9]*|\\.[0-9]+)([eE][-+]?[0-9]+)?)")) {
        throw new CommandLine.TypeConversionException(
            "'" + text + "' is not a name and a number, such as val_acc=0.93");
      }
      return Map.entry(parts[0].strip(), Double.valueOf(value));
    }
  }

  @Override
  public Integer call() throws IOException {
    if (id != null) {
      checkNewId(id);
    }
    labels.keySet().forEach(WrittenFiles::checkLabel);
    if (!Files.isDirectory(directory)) {
      throw new IOException(
          directory + (Files.exists(directory) ? " is not a directory" : " does not exist"));
    }
    if (run != null ? id != null : keepLast != null || policyFile.isGiven()) {
      throw new IllegalArgumentException(
          run != null
              ? "A run makes up its ids, so --id does not go with --run"
              : "--keep-last and --policy need --run");
    } else if (run != null) {
      return addTo(run);
    }
    try (StorageManager storage = openOrCreate(store);
        StoreScope scope = id == null ? storage.storePath() : storage.storePath(id)) {
      describe(scope);
      if (step != null) {
        scope.step(step);
      }
      terminal().print(scope.addAll(directory).commit().storageId());
    }
    return 0;
  }

  private Draft describe(Draft draft) {
    labels.forEach(draft::label);
    metrics.forEach(metric -> draft.metric(metric.getKey(), metric.getValue()));
    return draft;
  }

  private int addTo(String name) throws IOException {
    RetentionPolicy policy =
        keepLast != null
            ? RetentionPolicy.last(keepLast)
            : PolicyFile.retention(policyFile.ofPolicy(store)).orElse(RetentionPolicy.keepAll());
    try (StorageManager storage = openOrCreate(store)) {
      long at = step != null ? step : nextStep(Run.reader(storage, name));
      // A launcher's variables may be set, but this process is the only one that saves.
      try (Run series = Run.builder(storage, name).ranks(Ranks.single()).retain(policy).build()) {
        terminal()
            .print(
                series
                    .save(at, draft -> describe(draft).addAll(directory))
                    .metadata()
                    .orElseThrow()
                    .storageId());
      }
    }
    return 0;
  }

  private static long nextStep(RunReader reader) throws IOException {
    return 1
        + reader.list().stream()
            .mapToLong(each -> each.step().orElse(0))
            .reduce(0, (older, newer) -> newer);
  }
}
