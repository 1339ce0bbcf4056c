package dev.cairn.cli.internal;

import dev.cairn.CorruptCheckpointException;
import dev.cairn.StorageManager;
import dev.cairn.internal.shared.LocalFiles;
import java.io.IOException;
import java.util.Map;
import java.util.TreeMap;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Parameters;

@Command(
    name = "verify",
    description = "Reads every byte of one checkpoint or of all, and names what is damaged.",
    footer = "  cairn verify gs://bucket/exp-7")
final class Verify extends Subcommand {
  @Parameters(index = "0", paramLabel = "STORE", description = STORE)
  private String store = "";

  @Parameters(
      index = "1",
      arity = "0..1",
      paramLabel = "ID",
      description = ID + " The default is all, or all of --run.")
  private @Nullable String id;

  @Mixin private final Choice choice = new Choice();

  @Override
  public Integer call() throws IOException {
    try (StorageManager storage = open(store)) {
      Map<String, String> damage = new TreeMap<>();
      if (id == null) {
        storage
            .verifyAll(choice::covers)
            .forEach(each -> damage.put(each.subject(), each.passed() ? "" : each.detail()));
      } else {
        String resolved = choice.resolveLiterally(storage, id);
        damage.put(resolved, damageIn(storage, resolved));
      }
      for (Map.Entry<String, String> each : damage.entrySet()) {
        record(storage, each.getKey(), each.getValue());
      }
      damage.forEach(
          (name, lines) -> {
            if (lines.isEmpty()) {
              terminal().print("ok      " + name);
            }
            lines.lines().forEach(line -> terminal().print("FAILED  " + name + ": " + line));
          });
      long failed = damage.values().stream().filter(lines -> !lines.isEmpty()).count();
      if (failed > 0) {
        throw new CorruptCheckpointException(
            failed + " of " + damage.size() + " checkpoints in " + storage + " did not pass");
      } else if (damage.isEmpty()) {
        terminal().note(choice.noneIn(storage));
      }
    }
    return 0;
  }

  /**
   * Records damage to files, or takes that back. A manifest that cannot be read speaks for itself.
   */
  private void record(StorageManager storage, String id, String damage) {
    try {
      if (storage.checkpoint(id).metadata().damaged() == damage.isEmpty()) {
        recordDamage(storage, id, damage.isEmpty() ? null : damage);
      }
    } catch (IOException unreadable) {
      // It has been reported above, and no policy relies on it.
    }
  }

  static String damageIn(StorageManager storage, String id) throws IOException {
    try {
      storage.checkpoint(id).verify();
      return "";
    } catch (CorruptCheckpointException e) {
      return LocalFiles.reason(e);
    }
  }
}
