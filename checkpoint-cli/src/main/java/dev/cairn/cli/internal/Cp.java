package dev.cairn.cli.internal;

import dev.cairn.Checkpoint;
import dev.cairn.CheckpointNotFoundException;
import dev.cairn.RetentionPolicy;
import dev.cairn.StorageManager;
import dev.cairn.internal.task.Workers;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;

@Command(
    name = "cp",
    description =
        "Copies checkpoints to another store, streamed and verified, and prints their ids. A whole run or store brings its history and aliases. A repeat finishes what was interrupted.",
    footer = {
      "  cairn cp ./checkpoints latest s3://bucket/exp-7",
      "  cairn cp ./checkpoints s3://bucket/exp-7 --run mnist"
    })
final class Cp extends Subcommand {
  private static final int AT_ONCE = 4;
  private static final int ROUNDS = 3;

  @Parameters(index = "0", paramLabel = "STORE", description = STORE)
  private String store = "";

  @Parameters(
      index = "1..*",
      arity = "1..*",
      paramLabel = "[ID...] STORE2",
      hideParamSyntax = true,
      description =
          "The checkpoints, and then the store to copy to. With no ID, it copies all of --run, or with --all the store.")
  private List<String> rest = new ArrayList<>();

  @Option(
      names = "--id",
      paramLabel = "NEW",
      description = "Give the copy this id. Within one store, no bytes are then sent.")
  private @Nullable String newId;

  @Option(names = "--all", description = "Copy the whole store.")
  private boolean all;

  @Mixin private final Choice choice = new Choice();

  @Override
  public Integer call() throws IOException {
    List<String> typed = rest.subList(0, rest.size() - 1);
    if (typed.isEmpty() ? choice.run == null && !all : all) {
      throw new IllegalArgumentException(
          "Give the store to copy to, and one of an ID, --run and --all");
    } else if (newId != null && typed.size() != 1) {
      throw new IllegalArgumentException("--id needs exactly one ID");
    } else if (newId != null) {
      checkNewId(newId);
    }
    AtomicInteger status = new AtomicInteger();
    try (StorageManager source = open(store);
        StorageManager target = openSecond(rest.get(rest.size() - 1));
        Workers threads = new Workers(AT_ONCE)) {
      if (newId == null && source.location().equals(target.location())) {
        throw new IllegalArgumentException(
            "Both stores are "
                + source
                + ", so nothing would be copied. Name the copy with --id. To start another run from a checkpoint, use rollback with --run");
      }
      Set<String> tried = new HashSet<>();
      for (int round = 1; ; round++) {
        Set<String> ids = resolve(source, typed);
        ids.removeAll(tried);
        tried.addAll(ids);
        AtomicBoolean overtaken = new AtomicBoolean();
        boolean mayRetry = typed.isEmpty() && round < ROUNDS;
        threads.forEach(
            ids,
            id -> {
              try {
                recordingDamage(source, id, () -> copy(source.checkpoint(id), target));
              } catch (IOException e) {
                // A live run may delete a checkpoint under the copy, and then it has a newer one.
                if (mayRetry && e instanceof CheckpointNotFoundException) {
                  overtaken.set(true);
                } else {
                  status.set(cairn().report(e));
                }
              }
            });
        if (!overtaken.get()) {
          if (typed.isEmpty()) {
            target.copyRecords(source, choice::covers);
          }
          return status.get();
        }
      }
    }
  }

  private Set<String> resolve(StorageManager source, List<String> typed) throws IOException {
    Set<String> ids = new LinkedHashSet<>();
    for (String id : typed) {
      String found = choice.resolve(source, id);
      if (!choice.covers(found)) {
        throw new IllegalArgumentException(
            "%s is no checkpoint of run %s. --run says where to look, and a copy stays in its run. To start another run from a checkpoint, use rollback with --run"
                .formatted(found, choice.run));
      }
      ids.add(found);
    }
    if (typed.isEmpty()) {
      // A plan also names the checkpoints that cannot be read, which must fail the command.
      source
          .plan(RetentionPolicy.keepAll())
          .only(choice::covers)
          .items()
          .forEach(item -> ids.add(item.name()));
    }
    if (ids.isEmpty()) {
      throw new IOException(choice.noneIn(source));
    }
    return ids;
  }

  private void copy(Checkpoint original, StorageManager target) throws IOException {
    terminal()
        .print((newId == null ? target.copy(original) : target.copy(original, newId)).storageId());
  }
}
