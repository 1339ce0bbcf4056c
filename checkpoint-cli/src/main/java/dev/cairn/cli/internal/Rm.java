package dev.cairn.cli.internal;

import dev.cairn.CheckpointPinnedException;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import java.io.IOException;
import java.util.List;
import java.util.Optional;
import picocli.CommandLine.Command;
import picocli.CommandLine.Option;

@Command(
    name = "rm",
    description =
        "Deletes checkpoints, whole, damaged or unfinished, or a whole run. It can be repeated.",
    footer = {
      "  cairn rm ./checkpoints first-try second-try",
      "  cairn rm ./checkpoints --run mnist --all"
    })
final class Rm extends EachId {
  @Option(
      names = {"-f", "--force"},
      description =
          "Also remove pins and aliases that are in the way, and with --all stop a live job.")
  private boolean force;

  @Option(
      names = "--all",
      description = "Delete all of --run, with its history, so that its name is free again.")
  private boolean all;

  @Override
  String missingIds() {
    return "Give the ID of a checkpoint, or --run and --all to delete a whole run";
  }

  @Override
  public Integer call() throws IOException {
    String run = choice.run;
    if (!all) {
      return super.call();
    } else if (run == null || !ids.isEmpty()) {
      throw new IllegalArgumentException("--all needs --run, and takes no ID");
    }
    try (StorageManager storage = open(store)) {
      if (storage.runs().contains(run)) {
        storage.deleteRun(run, force).forEach(id -> terminal().print("deleted " + id));
      } else {
        terminal()
            .note(
                "There is no run "
                    + run
                    + " in "
                    + storage
                    + ", so nothing was deleted. "
                    + runsIn(storage));
      }
    }
    return 0;
  }

  private static String hint(StorageManager storage, String id) throws IOException {
    if (storage.runs().contains(id)) {
      return "To delete the run of that name, give --run and --all";
    }
    Optional<String> run = StorageMetadata.builder(id).build().run();
    List<StorageMetadata> kept = run.isEmpty() ? List.of() : Run.reader(storage, run.get()).list();
    return kept.stream()
        .filter(each -> id.equals(each.labels().get("cairn.slim_of")))
        .findAny()
        .map(slim -> "Its slim copy is " + slim.storageId())
        .orElse("An id must be given in full");
  }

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
                    + ", so nothing was deleted. "
                    + hint(storage, id));
      }
    } catch (CheckpointPinnedException e) {
      List<String> aliases = aliasesOf(id, storage.aliases());
      if (!force) {
        throw new CheckpointPinnedException(
            aliases.isEmpty()
                ? id + " in " + storage + " is pinned. Unpin it, or give --force"
                : "%s in %s is held by the alias %s. Move or remove that, or give --force"
                    .formatted(id, storage, String.join(" and ", aliases)));
      }
      storage.unpin(id);
      for (String alias : aliases) {
        storage.unalias(alias);
        terminal().note("Removed the alias " + alias);
      }
      storage.delete(id);
      terminal().print("deleted " + id);
    }
  }
}
