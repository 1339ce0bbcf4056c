package dev.cairn.cli.internal;

import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.tensors.CheckpointAverage;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;

@Command(
    name = "average",
    description =
        "Stores the mean of several checkpoints' models, and prints its id. No run can go on from it.",
    footer = "  cairn average ./checkpoints first second third --id soup")
final class Average extends Subcommand {
  @Parameters(index = "0", paramLabel = "STORE", description = STORE)
  private String store = "";

  @Parameters(index = "1..*", arity = "2..*", paramLabel = "ID", description = ID)
  private List<String> ids = new ArrayList<>();

  @Option(
      names = "--id",
      paramLabel = "NEW",
      description = "The id to use. The default is a new UUID.")
  private String newId = UUID.randomUUID().toString();

  @Option(
      names = "--allow-differences",
      description =
          "Go on if configurations, tokenizers or LoRA adapters differ. The last source's files are taken.")
  private boolean allowsDifferences;

  @Mixin private final Choice choice = new Choice();

  @Override
  public Integer call() throws IOException {
    try (StorageManager storage = open(store)) {
      List<String> found = new ArrayList<>();
      for (String id : ids) {
        found.add(choice.resolveExactly(storage, id));
      }
      StorageMetadata mean =
          readAll(
              storage,
              found,
              sources ->
                  allowsDifferences
                      ? CheckpointAverage.storeDespiteDifferences(
                          storage, checkNewId(newId), sources, terminal())
                      : CheckpointAverage.store(storage, checkNewId(newId), sources, terminal()));
      terminal().print(mean.storageId());
    }
    return 0;
  }
}
