package dev.cairn.cli.internal;

import dev.cairn.Checkpoint;
import dev.cairn.StorageManager;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Predicate;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;

@Command(
    name = "get",
    description =
        "Restores a checkpoint into a directory, verified. It overwrites nothing, and skips the files that are there already.",
    footer = "  cairn get s3://bucket/exp-7 latest ./model --include 'model*'")
final class Get extends Subcommand {
  @Parameters(index = "0", paramLabel = "STORE", description = STORE)
  private String store = "";

  @Parameters(index = "1", paramLabel = "ID", description = ID)
  private String id = "";

  @Parameters(
      index = "2",
      paramLabel = "DIR",
      description = "Where the files go. It is created if need be.")
  private Path directory = Path.of("");

  @Option(
      names = "--include",
      paramLabel = "GLOB",
      description =
          "Only files and directories that match. Without a slash, at any depth. Repeatable.")
  private List<String> globs = new ArrayList<>();

  @Mixin private final Choice choice = new Choice();

  @Override
  public Integer call() throws IOException {
    globs.forEach(Globs::ofFiles); // A malformed one is wrong usage, whatever the store holds.
    try (StorageManager storage = open(store)) {
      return choice.read(storage, id, checkpoint -> restore(storage, checkpoint));
    }
  }

  private int restore(StorageManager storage, Checkpoint checkpoint) throws IOException {
    Predicate<String> include =
        Globs.anyOf(globs, Globs::ofFiles, checkpoint.metadata().resources().keySet(), checkpoint);
    recordingDamage(
        storage,
        checkpoint.metadata().storageId(),
        () -> checkpoint.restoreMissingTo(directory, include));
    return 0;
  }
}
