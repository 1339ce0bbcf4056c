package dev.cairn.cli.internal;

import dev.cairn.StorageManager;
import java.io.IOException;
import picocli.CommandLine.Command;

@Command(
    name = "unpin",
    description = "Removes the pins of checkpoints.",
    footer = "  cairn unpin ./checkpoints release-1")
final class Unpin extends EachId {
  @Override
  void apply(StorageManager storage, String id) throws IOException {
    storage.unpin(id);
    terminal().print("unpinned " + id);
  }
}
