package dev.cairn.cli.internal;

import dev.cairn.StorageManager;
import java.io.IOException;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;

@Command(
    name = "rollback",
    description =
        "Makes a copy of an older checkpoint its run's latest, and prints the copy's id. Nothing is deleted, and a job that is still running stops at its next save.",
    footer = {
      "  cairn rollback ./checkpoints train-e000001-000002-step64-1f3a",
      "  cairn rollback ./checkpoints train-e000001-000002-step64-1f3a --run lower-rate"
    })
final class Rollback extends Subcommand {
  @Parameters(index = "0", paramLabel = "STORE", description = STORE)
  private String store = "";

  @Parameters(
      index = "1",
      paramLabel = "ID",
      description =
          "A checkpoint's id or an @alias. A step, or 'latest', does too if only one run has it.")
  private String id = "";

  @Option(
      names = "--run",
      paramLabel = "NAME",
      description = "Start this new run from the checkpoint instead.")
  private @Nullable String run;

  @Override
  public Integer call() throws IOException {
    try (StorageManager storage = open(store)) {
      String source = new Choice().resolveExactly(storage, id);
      terminal()
          .print((run == null ? storage.rollback(source) : storage.fork(source, run)).storageId());
    }
    return 0;
  }
}
