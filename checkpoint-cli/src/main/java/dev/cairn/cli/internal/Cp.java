package dev.cairn.cli.internal;

import dev.cairn.StorageManager;
import java.io.IOException;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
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

  @Mixin private final Latest latest = new Latest();

  @Override
  public Integer call() throws IOException {
    try (StorageManager source = open(store);
        StorageManager target = openOrCreate(destination)) {
      terminal().print(target.copy(source.checkpoint(latest.resolve(source, id))).storageId());
    }
    return 0;
  }
}
