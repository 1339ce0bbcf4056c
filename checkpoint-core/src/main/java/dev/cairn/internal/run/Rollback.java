package dev.cairn.internal.run;

import dev.cairn.CheckpointExistsException;
import dev.cairn.StorageMetadata;
import dev.cairn.internal.format.RunId;
import dev.cairn.internal.io.Events;
import dev.cairn.internal.read.OpenCheckpoint;
import dev.cairn.internal.retention.Policy;
import dev.cairn.internal.save.SeriesWriter;
import dev.cairn.internal.store.Attempt;
import dev.cairn.internal.store.Catalog;
import dev.cairn.internal.store.Claim;
import dev.cairn.internal.store.KmsKeys;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.store.Survey;
import java.io.IOException;
import java.util.Optional;

/** Makes a copy of a checkpoint the latest of a run, from outside that run. */
public final class Rollback {
  private Rollback() {}

  static OpenCheckpoint refuseIfPartial(OpenCheckpoint source) {
    if (source.metadata().partial()) {
      throw new IllegalArgumentException(
          source
              + " is slimmed or averaged, and lacks part of a job's state, so no run can go on from it. Load its weights as a warm start instead");
    }
    return source;
  }

  public static StorageMetadata to(OpenCheckpoint source) throws IOException {
    refuseIfPartial(source);
    String run =
        source
            .metadata()
            .run()
            .orElseThrow(
                () ->
                    new IllegalArgumentException(
                        source + " belongs to no run. Name a run to start from it"));
    return into(run, source);
  }

  public static StorageMetadata into(String run, OpenCheckpoint source) throws IOException {
    OpenStore store = refuseIfPartial(source).store();
    if (!source.metadata().run().equals(Optional.of(run))) {
      for (RunId id : new Catalog(store).series(run)) {
        if (new Catalog(store).isCommitted(id.id())) {
          throw new CheckpointExistsException(
              "Run %s in %s has checkpoints already. Choose a new name"
                  .formatted(run, store.location()));
        }
      }
    }
    if (source.metadata().diverged()
        && !Survey.ofRun(store, run).metadata().stream().allMatch(StorageMetadata::diverged)) {
      throw new IllegalArgumentException(
          "The weights of "
              + source
              + " are not finite, so a resume would pass over its copy. Roll back further");
    }
    // First, because the claim stops the writer, and cannot be taken back.
    KmsKeys.refuseToLose(store, source.id(), store);
    source.verify(name -> true);
    return new SeriesWriter(
            Claim.take(store, run, Attempt.NONE), Policy.KEEP_ALL, Events.NONE, false, saved -> {})
        .commitCopyOf(source);
  }
}
