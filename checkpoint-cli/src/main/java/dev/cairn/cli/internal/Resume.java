package dev.cairn.cli.internal;

import dev.cairn.Checkpoint;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import java.io.IOException;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.Path;
import java.util.Optional;
import picocli.CommandLine.Command;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;

@Command(
    name = "resume",
    description =
        "Restores a run's newest whole and finite checkpoint into a directory, and prints its id. It falls back from damage. The exit status is 3 if the run has no checkpoint yet.",
    footer = "  cairn resume s3://bucket/exp-7 ./state --run mnist || [ $? = 3 ]")
final class Resume extends Subcommand {
  private static final int NOTHING_YET = 3;

  @Parameters(index = "0", paramLabel = "STORE", description = STORE)
  private String store = "";

  @Parameters(
      index = "1",
      paramLabel = "DIR",
      description =
          "Where the files go. It is created if need be, and nothing in it is overwritten.")
  private Path directory = Path.of("");

  @Option(names = "--run", required = true, paramLabel = "NAME", description = "The run.")
  private String run = "";

  @Override
  public Integer call() throws IOException {
    try (StorageManager storage = openOrCreate(store)) {
      Optional<String> id =
          Run.reader(storage, run)
              .latest(
                  checkpoint -> {
                    String found = checkpoint.metadata().storageId();
                    recordingDamage(storage, found, () -> restore(checkpoint));
                    if (checkpoint.metadata().damaged()) {
                      recordDamage(storage, found, null);
                    }
                    return found;
                  });
      if (id.isEmpty()) {
        terminal().note("Run " + run + " has no checkpoint in " + storage + ". " + runsIn(storage));
        return NOTHING_YET;
      }
      terminal().print(id.get());
      return 0;
    }
  }

  private void restore(Checkpoint checkpoint) throws IOException {
    if (checkpoint
        .metadata()
        .damaged()) { // Files that the directory has already are not read, and prove no repair.
      checkpoint.verify();
    }
    try {
      checkpoint.restoreMissingTo(directory, name -> true);
    } catch (FileAlreadyExistsException e) {
      // The files may be those of an earlier try, which fell back from this checkpoint.
      checkpoint.verify();
      throw e;
    }
  }
}
