package dev.cairn.cli.internal;

import dev.cairn.CheckpointPinnedException;
import dev.cairn.StorageManager;
import java.io.IOException;
import picocli.CommandLine.Command;
import picocli.CommandLine.Option;

@Command(
    name = "rm",
    description = "Deletes checkpoints, whole, damaged or unfinished. It can be repeated.",
    footer = "  cairn rm ./checkpoints first-try second-try")
final class Rm extends EachId {
  @Option(
      names = {"-f", "--force"},
      description = "Delete pinned checkpoints too.")
  private boolean force;

  @Override
  void apply(StorageManager storage, String id) throws IOException {
    try {
      if (storage.delete(id)) {
        terminal().print("deleted " + id);
      } else {
        terminal()
            .note(
                "There is no checkpoint "
                    + id
                    + " in "
                    + storage
                    + ", so nothing was deleted. An id must be given in full");
      }
    } catch (CheckpointPinnedException e) {
      if (!force) {
        throw new IOException(id + " in " + storage + " is pinned. Unpin it, or give --force", e);
      }
      storage.unpin(id);
      apply(storage, id);
    }
  }
}
