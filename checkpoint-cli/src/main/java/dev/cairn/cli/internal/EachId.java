package dev.cairn.cli.internal;

import dev.cairn.StorageManager;
import java.io.IOException;
import java.util.ArrayList;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Parameters;

/** A command that does one thing to each of several checkpoints, and goes on after a failure. */
abstract class EachId extends Subcommand {
  @Parameters(index = "0", paramLabel = "STORE", description = STORE)
  String store = "";

  @Parameters(
      index = "1..*",
      arity = "0..*",
      paramLabel = "ID",
      description =
          "A checkpoint's id, a step of a run, an @alias, 'latest' or 'best'. Only pin takes the start of an id.")
  List<String> ids = new ArrayList<>();

  @Mixin final Choice choice = new Choice();

  /** Returns whether the command deletes or unprotects. */
  boolean isDestructive() {
    return true;
  }

  String missingIds() {
    return "Give the ID of a checkpoint";
  }

  abstract void apply(StorageManager storage, String id) throws IOException;

  @Override
  public Integer call() throws IOException {
    if (ids.isEmpty()) {
      throw new IllegalArgumentException(missingIds());
    }
    int status = 0;
    try (StorageManager storage = open(store)) {
      // All first, or a deletion would change what 'latest' means.
      Set<String> resolved = new LinkedHashSet<>();
      for (String id : ids) {
        resolved.add(
            isDestructive()
                ? choice.resolveToDestroy(storage, id)
                : choice.resolveExactly(storage, id));
      }
      for (String id : resolved) {
        try {
          apply(storage, id);
        } catch (IOException e) {
          status = cairn().report(e);
        }
      }
    }
    return status;
  }
}
