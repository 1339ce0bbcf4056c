package dev.cairn.cli.internal;

import dev.cairn.StorageManager;
import java.io.IOException;
import picocli.CommandLine.Command;

@Command(
    name = "pin",
    description = "Protects checkpoints from retention and from rm.",
    footer = "  cairn pin ./checkpoints latest")
final class Pin extends EachId {
  @Override
  boolean isDestructive() {
    return false;
  }

  @Override
  void apply(StorageManager storage, String id) throws IOException {
    storage.pin(id);
    terminal().print("pinned " + id);
  }
}
