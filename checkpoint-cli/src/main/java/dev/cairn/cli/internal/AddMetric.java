package dev.cairn.cli.internal;

import dev.cairn.StorageManager;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Parameters;

@Command(
    name = "add-metric",
    description =
        "Adds metrics that were measured after the save, and prints the checkpoint's id. A job that is running is not disturbed.",
    footer = "  cairn add-metric ./checkpoints step1200 bleu=31.4 --run mnist")
final class AddMetric extends Subcommand {
  @Parameters(index = "0", paramLabel = "STORE", description = STORE)
  private String store = "";

  @Parameters(index = "1", paramLabel = "ID", description = ID)
  private String id = "";

  @Parameters(
      index = "2..*",
      arity = "1..*",
      paramLabel = "K=V",
      converter = Put.Metric.class,
      description = "A metric. Once set, it never changes.")
  private List<Map.Entry<String, Double>> metrics = new ArrayList<>();

  @Mixin private final Choice choice = new Choice();

  @Override
  public Integer call() throws IOException {
    try (StorageManager storage = open(store)) {
      String found = choice.resolveExactly(storage, id);
      for (Map.Entry<String, Double> metric : metrics) {
        storage.addMetric(found, metric.getKey(), metric.getValue());
      }
      terminal().print(found);
    }
    return 0;
  }
}
