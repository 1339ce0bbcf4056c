package dev.cairn.cli;

import dev.cairn.CorruptCheckpointException;
import dev.cairn.StorageManager;
import dev.cairn.spi.LocalFiles;
import java.io.IOException;
import java.util.Map;
import java.util.Optional;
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
      description = ID + " The default is all.")
  private @Nullable String id;

  @Mixin private final Latest latest = new Latest();

  @Override
  public Integer call() throws IOException {
    try (StorageManager storage = open(store)) {
      Map<String, Optional<IOException>> verdicts =
          id == null ? storage.verifyAll() : verify(storage, latest.resolve(storage, id));
      verdicts.forEach(
          (name, problem) ->
              problem.ifPresentOrElse(
                  e ->
                      LocalFiles.reason(e)
                          .lines()
                          .forEach(line -> terminal().print("FAILED  " + name + ": " + line)),
                  () -> terminal().print("ok      " + name)));
      long failed = verdicts.values().stream().filter(Optional::isPresent).count();
      if (failed > 0) {
        throw new IOException(
            failed + " of " + verdicts.size() + " checkpoints in " + storage + " did not pass");
      } else if (verdicts.isEmpty()) {
        terminal().note("There is no checkpoint in " + storage);
      }
    }
    return 0;
  }

  private static Map<String, Optional<IOException>> verify(StorageManager storage, String id)
      throws IOException {
    try {
      storage.checkpoint(id).verify();
      return Map.of(id, Optional.empty());
    } catch (CorruptCheckpointException e) {
      return Map.of(id, Optional.of(e));
    }
  }
}
