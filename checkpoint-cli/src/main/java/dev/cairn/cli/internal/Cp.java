package dev.cairn.cli.internal;

import dev.cairn.Checkpoint;
import dev.cairn.StorageManager;
import java.io.IOException;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;

@Command(
    name = "cp",
    description = "Copies a checkpoint to another store, streamed and verified, and prints its id.",
    footer = "  cairn cp ./checkpoints latest s3://bucket/exp-7")
final class Cp extends Subcommand {
  @Parameters(index = "0", paramLabel = "STORE", description = STORE)
  private String store = "";

  @Parameters(index = "1", paramLabel = "ID", description = ID)
  private String id = "";

  @Parameters(index = "2", paramLabel = "STORE2", description = "The store to copy to.")
  private String destination = "";

  @Option(
      names = "--id",
      paramLabel = "NEW",
      description = "Give the copy this id. Within one store, no bytes are then sent.")
  private @Nullable String newId;

  @Mixin private final Latest latest = new Latest();

  @Override
  public Integer call() throws IOException {
    try (StorageManager source = open(store);
        StorageManager target = openOrCreate(destination)) {
      Checkpoint original = source.checkpoint(latest.resolve(source, id));
      terminal()
          .print(
              (newId == null ? target.copy(original) : target.copy(original, newId)).storageId());
    }
    return 0;
  }
}
