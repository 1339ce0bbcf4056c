package dev.cairn.cli.internal;

import dev.cairn.Checkpoint;
import dev.cairn.CheckpointNotFoundException;
import dev.cairn.CheckpointPinnedException;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.internal.shared.TensorFamilies;
import java.io.IOException;
import java.nio.channels.Channels;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;

@Command(
    name = "slim",
    description =
        "Stores a copy of a checkpoint without some files, and prints its id. It keeps the metrics and the pin. No run can go on from it.",
    footer = "  cairn slim ./checkpoints baseline --drop optimizer --replace")
final class Slim extends Subcommand {
  @Parameters(index = "0", paramLabel = "STORE", description = STORE)
  private String store = "";

  @Parameters(index = "1", paramLabel = "ID", description = ID)
  private String id = "";

  @Option(
      names = "--drop",
      required = true,
      paramLabel = "GLOB",
      description =
          "The files, or families of tensors, to leave out. Without a slash, at any depth. Repeatable.")
  private List<String> globs = new ArrayList<>();

  @Option(
      names = "--id",
      paramLabel = "NEW",
      description = "The copy's id. The default is the original's, and -slim.")
  private @Nullable String newId;

  @Option(names = "--replace", description = "Then delete the original, even if it is pinned.")
  private boolean replace;

  @Mixin private final Choice choice = new Choice();

  @Override
  public Integer call() throws IOException {
    if (replace && id.equals(LATEST)) {
      throw new IllegalArgumentException(
          "--replace needs an id, because a repeat with 'latest' would delete the one before it too");
    }
    try (StorageManager storage = open(store)) {
      String original =
          replace ? choice.resolveToDestroy(storage, id) : choice.resolveExactly(storage, id);
      List<String> aliases = replace ? aliasesOf(original, storage.aliases()) : List.of();
      if (!aliases.isEmpty()) {
        throw new CheckpointPinnedException(
            "%s is held by the alias %s, so it cannot be replaced. Slim it without --replace, move the alias to the copy, and delete it then"
                .formatted(original, String.join(" and ", aliases)));
      }
      StorageMetadata copy =
          slim(storage, original, newId == null ? original + "-slim" : checkNewId(newId));
      terminal().print(copy.storageId());
      if (replace) {
        delete(storage, original, copy);
        noteWhereTheRunStands(storage, StorageMetadata.builder(original).build(), copy);
      }
    }
    return 0;
  }

  private StorageMetadata slim(StorageManager storage, String original, String copyId)
      throws IOException {
    try {
      return storage.slim(original, copyId, dropped(storage.checkpoint(original)));
    } catch (CheckpointNotFoundException gone) {
      // An earlier call may have been interrupted while it deleted the original.
      return storage.list().stream()
          .filter(
              each ->
                  replace
                      && each.storageId().equals(copyId)
                      && original.equals(each.labels().get("cairn.slim_of")))
          .findAny()
          .orElseThrow(() -> gone);
    }
  }

  /**
   * A glob matches a file by its own name or its family's. A file stays if another family needs it.
   */
  private Predicate<String> dropped(Checkpoint source) throws IOException {
    Map<String, Long> sizes = source.metadata().resources();
    Map<String, Set<String>> families =
        TensorFamilies.of(sizes, name -> Channels.newInputStream(source.newChannel(name)));
    Set<String> names = new HashSet<>(sizes.keySet());
    names.addAll(families.keySet());
    sizes.keySet().forEach(name -> TensorFamilies.byName(name).ifPresent(names::add));
    Predicate<String> matches = Globs.anyOf(globs, Globs::ofFilesOrStems, names, source);
    Map<String, Boolean> withItsFamily = new HashMap<>();
    families.forEach(
        (family, files) ->
            files.forEach(
                name -> withItsFamily.merge(name, matches.test(family), Boolean::logicalAnd)));
    // What is only named like a family counts too, so that the refusal to drop it can say why.
    Predicate<String> likeAFamily =
        name ->
            TensorFamilies.byName(name)
                .filter(
                    family -> !(families.containsKey(family) && withItsFamily.containsKey(name)))
                .filter(matches)
                .isPresent();
    return matches.or(name -> withItsFamily.getOrDefault(name, false)).or(likeAFamily);
  }

  /** A pin that was made after the copy has not moved to it, and still stops the delete. */
  private static void delete(StorageManager storage, String original, StorageMetadata copy)
      throws IOException {
    try {
      storage.delete(original);
    } catch (CheckpointPinnedException e) {
      if (!copy.pinned()) {
        throw e;
      }
      storage.unpin(original);
      storage.delete(original);
    }
  }

  private void noteWhereTheRunStands(
      StorageManager storage, StorageMetadata deleted, StorageMetadata copy) throws IOException {
    if (deleted.run().isPresent()) {
      if (!copy.run().equals(deleted.run())) {
        terminal()
            .note(
                copy.storageId()
                    + " is not in the run, so it can no longer be that run's best. Without --id it would be.");
      }
      List<StorageMetadata> left =
          Run.reader(storage, deleted.run().get()).list().stream()
              .filter(each -> !each.partial())
              .toList();
      terminal()
          .note(
              "Run %s would now %s."
                  .formatted(
                      deleted.run().get(),
                      left.isEmpty()
                          ? "start from scratch"
                          : "resume from " + left.get(left.size() - 1)));
    }
  }
}
