package dev.cairn.cli.internal;

import dev.cairn.AliasMove;
import dev.cairn.CheckpointNotFoundException;
import dev.cairn.StorageManager;
import java.io.IOException;
import java.time.temporal.ChronoUnit;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;

@Command(
    name = "alias",
    description = {
      "Points a name at a checkpoint in one atomic step. @NAME then stands for it wherever an ID goes, and protects it as a pin does.",
      "Without an ID it lists that alias's moves, and without a NAME all aliases."
    },
    footer = {
      "  cairn alias s3://bucket/exp-7 production best --metric val_acc --mode max",
      "  cairn get s3://bucket/exp-7 @production ./model"
    })
final class Alias extends Subcommand {
  @Parameters(index = "0", paramLabel = "STORE", description = STORE)
  private String store = "";

  @Parameters(index = "1", arity = "0..1", paramLabel = "NAME", description = "The alias.")
  private @Nullable String name;

  @Parameters(index = "2", arity = "0..1", paramLabel = "ID", description = ID)
  private @Nullable String id;

  @Option(names = "--remove", description = "Remove the alias. Its moves stay on record.")
  private boolean remove;

  @Option(names = "--json", description = "List as an array of objects instead of a table.")
  private boolean json;

  @Mixin private final Choice choice = new Choice();

  @Override
  public Integer call() throws IOException {
    if (remove && (name == null || id != null)) {
      throw new IllegalArgumentException("--remove needs a NAME, and no ID");
    }
    try (StorageManager storage = open(store)) {
      if (name == null) {
        list(storage.aliases());
      } else if (id != null) {
        String target = choice.resolveExactly(storage, id);
        storage.alias(name, target);
        terminal().print(target);
      } else if (!remove) {
        listMoves(storage, name);
      } else if (!storage.unalias(name)) {
        terminal().note(absent(storage, name));
      }
    }
    return 0;
  }

  private static String absent(StorageManager storage, String name) throws IOException {
    return "There is no alias %s in %s. Its aliases: %s"
        .formatted(name, storage, storage.aliases().keySet());
  }

  private void list(Map<String, String> aliases) throws IOException {
    if (json) {
      terminal()
          .jsonArray(
              aliases.entrySet(),
              (out, alias) -> {
                out.writeStringField("alias", alias.getKey());
                out.writeStringField("storage_id", alias.getValue());
              });
    } else {
      terminal()
          .table(
              List.of("ALIAS", "ID"),
              aliases.entrySet().stream().map(alias -> List.of(alias.getKey(), alias.getValue())));
    }
  }

  private void listMoves(StorageManager storage, String name) throws IOException {
    List<AliasMove> moves = storage.aliasHistory(name);
    if (moves.isEmpty()) {
      throw new CheckpointNotFoundException(absent(storage, name));
    } else if (json) {
      terminal()
          .jsonArray(
              moves,
              (out, move) -> {
                out.writeStringField("storage_id", move.storageId().orElse(null));
                out.writeStringField("moved_at", move.movedAt().toString());
              });
    } else {
      terminal()
          .table(
              List.of("MOVED", "ID"),
              moves.stream()
                  .map(
                      move ->
                          List.of(
                              move.movedAt().truncatedTo(ChronoUnit.SECONDS).toString(),
                              move.storageId().orElse("(removed)"))));
    }
  }
}
