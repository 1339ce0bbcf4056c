package dev.cairn.internal.admin;

import dev.cairn.CheckpointNotFoundException;
import dev.cairn.StorageMetadata;
import dev.cairn.internal.commit.CheckpointWriter;
import dev.cairn.internal.commit.PendingCommit;
import dev.cairn.internal.format.Labels;
import dev.cairn.internal.format.RunId;
import dev.cairn.internal.format.StoredFile;
import dev.cairn.internal.read.OpenCheckpoint;
import dev.cairn.internal.shared.TensorFamilies;
import dev.cairn.internal.store.Catalog;
import java.io.IOException;
import java.nio.channels.Channels;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Predicate;

/** Stores a copy of a checkpoint that has only some of its files. */
public record Slimming(OpenCheckpoint source, String newId) {
  /** Stores a copy under an id that the caller chose. A repeat verifies it. */
  public StorageMetadata without(Predicate<String> drop) throws IOException {
    List<StoredFile> kept = kept(drop);
    if (!isStored(kept)) {
      commit(PendingCommit.ofChosen(source.store(), RunId.refuse(newId)), drop, kept, false);
    }
    new Copier(source, source.store(), newId).passOnNotes();
    return new Catalog(source.store()).entry(newId).metadata();
  }

  /**
   * Stores a copy under an id that was made up just now, for a caller that deletes the source next.
   */
  public void asReplacement(Predicate<String> drop) throws IOException {
    List<StoredFile> kept = kept(drop);
    commit(PendingCommit.ofFresh(source.store(), newId), drop, kept, true);
  }

  private List<StoredFile> kept(Predicate<String> drop) throws IOException {
    List<StoredFile> kept = source.files(drop.negate());
    if (kept.isEmpty() || kept.size() == source.manifest().files().size()) {
      throw new IllegalArgumentException(
          "That would drop %s file of %s".formatted(kept.isEmpty() ? "every" : "no", source));
    }
    refuseToSplitAFamily(drop);
    return kept;
  }

  private void commit(
      PendingCommit pending, Predicate<String> drop, List<StoredFile> kept, boolean replaces)
      throws IOException {
    // A directory that the dropped files leave empty goes with them.
    List<String> directories =
        source.manifest().directories().stream()
            .filter(
                name ->
                    !drop.test(name)
                        && source
                            .manifest()
                            .files()
                            .subMap(name, name + Character.MAX_VALUE)
                            .isEmpty())
            .toList();
    try (CheckpointWriter writer =
        new CheckpointWriter(source.store(), pending, description(), false)) {
      if (replaces) {
        writer.files().reuse().linkUnread();
      }
      writer.files().reuse().takeAll(source, directories, kept);
      new Copier(source, source.store(), newId).copyAdditions();
      writer.commit(manifest -> manifest);
    }
  }

  /** Nothing loads what is left of a family, and the source may be deleted next. */
  private void refuseToSplitAFamily(Predicate<String> drop) throws IOException {
    Map<String, Set<String>> families =
        TensorFamilies.of(
            source.metadata().resources(),
            name ->
                Channels.newInputStream(
                    source.newChannel(source.file(name), 0, source.file(name).size())));
    // A reader can do without the copy of the slices' headers.
    Predicate<String> lost = drop.and(name -> !name.endsWith(".slice-headers"));
    Set<String> needed = new HashSet<>();
    families.values().stream()
        .filter(files -> files.stream().noneMatch(lost))
        .forEach(needed::addAll);
    for (Map.Entry<String, Set<String>> family : families.entrySet()) {
      for (String name : family.getValue()) {
        if (!drop.test(name) && !needed.contains(name)) {
          throw new IllegalArgumentException(
              "That would drop only one of %s and %s, which belong together in %s. Drop the whole family, %s, or none of it"
                  .formatted(
                      family.getValue().stream().filter(lost).findFirst().orElseThrow(),
                      name,
                      source,
                      family.getKey()));
        }
      }
    }
  }

  private StorageMetadata description() {
    return source.manifest().storedAs(newId).metadata().toBuilder()
        .label(Labels.PARTIAL, "true")
        .label(Labels.SLIM_OF, source.id())
        .build();
  }

  /** A copy that is here already counts only if it is whole: the source may be deleted next. */
  private boolean isStored(List<StoredFile> kept) throws IOException {
    try {
      OpenCheckpoint present = new OpenCheckpoint(source.store(), newId);
      Map<String, StoredFile> files = present.manifest().files();
      boolean same =
          present.metadata().labels().equals(description().labels())
              && files.size() == kept.size()
              && kept.stream()
                  .allMatch(
                      file ->
                          files.containsKey(file.name())
                              && file.sameContent(files.get(file.name())));
      if (same) {
        present.verify(name -> true);
      }
      return same;
    } catch (CheckpointNotFoundException e) {
      return false;
    }
  }
}
