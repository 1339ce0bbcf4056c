package dev.cairn.cli.internal;

import dev.cairn.Checkpoint;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;

@Command(
    name = "slim",
    description =
        "Stores a copy of a checkpoint without some files, and prints its id. It keeps the metrics and the pin. No run can go on from it.",
    footer = "  cairn slim ./checkpoints latest --drop 'optimizer*' --replace")
final class Slim extends Subcommand {
  @Parameters(index = "0", paramLabel = "STORE", description = STORE)
  private String store = "";

  @Parameters(index = "1", paramLabel = "ID", description = ID)
  private String id = "";

  @Option(
      names = "--drop",
      required = true,
      paramLabel = "GLOB",
      description = "The files to leave out. Without a slash, at any depth. Repeatable.")
  private List<String> globs = new ArrayList<>();

  @Option(
      names = "--id",
      paramLabel = "NEW",
      description = "The copy's id. The default is the original's, and -slim.")
  private @Nullable String newId;

  @Option(names = "--replace", description = "Then delete the original, even if it is pinned.")
  private boolean replace;

  @Mixin private final Latest latest = new Latest();

  @Override
  public Integer call() throws IOException {
    try (StorageManager storage = open(store)) {
      Checkpoint source = storage.checkpoint(latest.resolveExactly(storage, id));
      StorageMetadata original = source.metadata();
      Predicate<String> drop =
          Globs.anyOf(globs, Globs::ofFiles, original.resources().keySet(), source);
      StorageMetadata copy =
          storage.slim(
              original.storageId(),
              newId == null ? original.storageId() + "-slim" : checkNewId(newId),
              drop);
      terminal().print(copy.storageId());
      if (replace) {
        // A pin that was made while the copy was written has not moved, and still stops the delete.
        if (copy.pinned()) {
          storage.unpin(original.storageId());
        }
        storage.delete(original);
        noteWhereTheRunStands(storage, original);
      }
    }
    return 0;
  }

  private void noteWhereTheRunStands(StorageManager storage, StorageMetadata deleted)
      throws IOException {
    if (deleted.run().isPresent()) {
      List<StorageMetadata> left = Run.reader(storage, deleted.run().get()).list();
      terminal()
          .note(
              "Run %s would now %s."
                  .formatted(
                      deleted.run().get(),
                      left.isEmpty()
                          ? "start from scratch"
                          : "resume from " + left.get(left.size() - 1)));
    }
  }
}
