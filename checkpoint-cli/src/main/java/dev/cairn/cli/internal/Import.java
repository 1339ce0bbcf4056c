package dev.cairn.cli.internal;

import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import java.io.IOException;
import java.util.List;
import picocli.CommandLine.Command;
import picocli.CommandLine.Parameters;

@Command(
    name = "import",
    description =
        "Copies in the <uuid>/ directories that Determined wrote, and prints their ids. It leaves the source alone, and can be repeated.",
    footer = "  cairn import s3://old-bucket/determined s3://bucket/exp-7")
final class Import extends Subcommand {
  @Parameters(
      index = "0",
      paramLabel = "SOURCE",
      description = "Determined's checkpoint storage, given as a STORE is.")
  private String source = "";

  @Parameters(index = "1", paramLabel = "STORE", description = STORE)
  private String store = "";

  @Override
  public Integer call() throws IOException {
    try (StorageManager from = existing(openSecond(source));
        StorageManager into = openOrCreate(store)) {
      List<StorageMetadata> imported = into.importDetermined(from);
      imported.forEach(checkpoint -> terminal().print(checkpoint.storageId()));
      String caution =
          "Determined marks nothing as complete, so their completeness cannot be proved: the checksums cover the files as they are now.";
      terminal().note("Imported " + imported.size() + ". " + caution);
    }
    return 0;
  }
}
