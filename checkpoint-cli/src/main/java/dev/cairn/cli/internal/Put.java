package dev.cairn.cli.internal;

import dev.cairn.StorageManager;
import dev.cairn.StoreScope;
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
    footer = "  cairn put ./model s3://bucket/exp-7 --step 1200 --metric val_acc=0.93")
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

  @Option(names = "--step", paramLabel = "N", description = "The training step.")
  private @Nullable Long step;

  @Option(names = "--label", paramLabel = "K=V", description = "A label. Repeatable.")
  private Map<String, String> labels = new HashMap<>();

  @Option(
      names = "--metric",
      paramLabel = "K=V",
      converter = Metric.class,
      description = "A metric. Repeatable.")
  private List<Map.Entry<String, Double>> metrics = new ArrayList<>();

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
    if (!Files.isDirectory(directory)) {
      throw new IOException(
          directory + (Files.exists(directory) ? " is not a directory" : " does not exist"));
    }
    try (StorageManager storage = openOrCreate(store);
        StoreScope scope = id == null ? storage.storePath() : storage.storePath(id)) {
      labels.forEach(scope::label);
      metrics.forEach(metric -> scope.metric(metric.getKey(), metric.getValue()));
      if (step != null) {
        scope.step(step);
      }
      terminal().print(scope.addAll(directory).commit().storageId());
    }
    return 0;
  }
}
