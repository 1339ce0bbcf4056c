package dev.cairn.internal.admin;

import dev.cairn.CheckpointNotFoundException;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.internal.format.RunId;
import dev.cairn.internal.read.OpenCheckpoint;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.store.CatalogEntry;
import dev.cairn.internal.store.Debris;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.store.Survey;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.function.Predicate;

/** Reads every byte of a store's checkpoints. */
public final class Verification {
  private Verification() {}

  /** Returns a check for each checkpoint whose id matches, sorted by id. */
  public static List<Check> of(OpenStore store, Predicate<String> include) throws IOException {
    Debris debris = new Debris(store);
    Survey survey = Survey.of(store, include);
    List<Check> checks = new ArrayList<>();
    survey.unreadable().forEach((id, problem) -> checks.add(failed(id, problem)));
    for (CatalogEntry entry : survey.entries()) {
      try {
        new OpenCheckpoint(store, entry.id()).verify(name -> true);
        checks.add(new Check(entry.id(), true, "whole"));
      } catch (CorruptCheckpointException e) {
        checks.add(failed(entry.id(), e));
      } catch (CheckpointNotFoundException e) {
        // Deleted since the listing.
      }
    }
    for (String id : survey.others()) {
      if (RunId.parseManaged(id).isPresent() && debris.hasLostManifest(id)) {
        checks.add(failed(id, debris.lostManifest(id)));
      }
    }
    return checks.stream().sorted(Comparator.comparing(Check::subject)).toList();
  }

  private static Check failed(String id, IOException problem) {
    return new Check(id, false, LocalFiles.reason(problem));
  }
}
