package dev.cairn.internal.run;

import dev.cairn.CorruptCheckpointException;
import dev.cairn.RunListener;
import dev.cairn.UnsupportedFormatException;
import dev.cairn.internal.format.Labels;
import dev.cairn.internal.format.Names;
import dev.cairn.internal.io.Events;
import dev.cairn.internal.io.SlowWait;
import dev.cairn.internal.ranks.RankGroup;
import dev.cairn.internal.read.OpenCheckpoint;
import dev.cairn.internal.resume.ResumeSources;
import dev.cairn.internal.resume.Resumption;
import dev.cairn.internal.resume.RunStores;
import dev.cairn.internal.save.SeriesWriter;
import dev.cairn.internal.store.Aliases;
import dev.cairn.internal.task.Io;
import java.io.IOException;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** A run's resumes: from its newest checkpoint, or from one that the caller names. */
public final class RunResumes {
  private static final Logger log = LoggerFactory.getLogger(RunResumes.class);

  /**
   * It has a name of its own, so that a program which shows only warnings can show where a job
   * starts from too.
   */
  private static final Logger startLog = LoggerFactory.getLogger("dev.cairn.start");

  private final OpenRun run;
  private final boolean mustResume;
  private final boolean skipDiverged;

  RunResumes(OpenRun run, RunSettings settings) {
    this.run = run;
    this.mustResume = settings.mustResume;
    this.skipDiverged = settings.skipDiverged;
  }

  private RankGroup among(boolean allRanks, String call) {
    return allRanks ? run.membership.group().in(call) : RankGroup.alone();
  }

  public <T> Optional<T> latest(Io.Mapping<OpenCheckpoint, T> loader, boolean onAllRanks)
      throws IOException {
    if (onAllRanks) {
      run.saves().drainTogether(null);
    }
    run.saves().await();
    ResumeSources sources =
        new ResumeSources(run.stores, run.series == null ? Events.NONE : run.events, skipDiverged);
    Resumption<T> resumption =
        new Resumption<>(
            run.stores,
            among(onAllRanks, "resumeOnAllRanks"),
            sources,
            loader,
            run.series == null ? null : run.series.retention());
    Optional<Resumption.Loaded<T>> loaded =
        SlowWait.of("the resume from " + run.stores.first().location(), resumption::run);
    if (loaded.isPresent()) {
      continueFrom(loaded.get().checkpoint());
    } else if (mustResume) {
      throw run.stores.nothingToResume();
    } else {
      if (run.series != null) {
        logFreshStart();
      }
      run.events.tell(RunListener::startedFresh);
    }
    run.startMirror(loaded.map(found -> found.checkpoint().metadata()).orElse(null));
    return loaded.map(Resumption.Loaded::value);
  }

  /** In a new store that is as it should be. Beside other checkpoints, the name may have a typo. */
  private void logFreshStart() throws IOException {
    RunStores.Nothing found = run.stores.describeNothing();
    String message = found.description() + ". It starts from scratch";
    if (found.storesAreNew()) {
      startLog.info(message);
    } else {
      startLog.warn(message);
    }
  }

  public <T> T from(String id, Io.Mapping<OpenCheckpoint, T> loader, boolean onAllRanks)
      throws IOException {
    if (onAllRanks) {
      run.saves().drainTogether(null);
    }
    RankGroup group = among(onAllRanks, "resumeFromOnAllRanks");
    List<String> ids = group.gather(id);
    if (Set.copyOf(ids).size() > 1) {
      throw new IOException("The ranks want to resume from different checkpoints: " + ids);
    }
    String what = run.stores.first().describe(id);
    Io.Call<Resumption.Loaded<T>> load = () -> SlowWait.of(what, () -> loadWhole(id, loader));
    Resumption.Loaded<T> loaded = onAllRanks ? group.onEvery("load " + what, load) : load.call();
    if (Aliases.hasForm(id) && Set.copyOf(group.gather(loaded.checkpoint().id())).size() > 1) {
      throw new IOException("The alias " + id + " moved while the ranks loaded it. Try again");
    }
    Io.Call<Boolean> record =
        () -> run.series != null && makeLatest(run.series, loaded.checkpoint());
    if (group.ranks().worldSize() > 1) {
      group.onEvery("record the rollback to " + what, record);
    } else {
      record.call();
    }
    continueFrom(loaded.checkpoint());
    run.startMirror(null);
    return loaded.value();
  }

  private <T> Resumption.Loaded<T> loadWhole(String id, Io.Mapping<OpenCheckpoint, T> loader)
      throws IOException {
    run.saves().await();
    OpenCheckpoint checkpoint = Rollback.refuseIfPartial(run.stores.open(Names.checkId(id)));
    T value = loader.apply(checkpoint);
    checkpoint.verifyUnread(checkpoint.files(file -> true));
    return new Resumption.Loaded<>(checkpoint, value);
  }

  /**
   * Commits a copy if a restart would otherwise resume something else, and returns whether it did.
   */
  private boolean makeLatest(SeriesWriter series, OpenCheckpoint chosen) throws IOException {
    boolean other;
    try {
      ResumeSources sources = new ResumeSources(run.stores, Events.NONE, false);
      other =
          sources
                  .next()
                  .map(ResumeSources.Choice::checkpoint)
                  .filter(
                      newest ->
                          !newest.id().equals(chosen.id())
                              && !chosen
                                  .id()
                                  .equals(newest.metadata().labels().get(Labels.COPY_OF)))
                  .isPresent()
              || sources.isMirrorUnknown();
    } catch (CorruptCheckpointException | UnsupportedFormatException e) {
      other = true;
    }
    if (other) {
      SlowWait.of("a copy of " + chosen, () -> series.commitCopyOf(chosen));
    }
    return other;
  }

  private void continueFrom(OpenCheckpoint checkpoint) {
    if (run.series != null) {
      run.series.resumed(checkpoint.metadata());
      startLog.info(
          "Run {} goes on from {} in {}",
          run.stores.run(),
          checkpoint.metadata(),
          checkpoint.store().location());
      if (checkpoint.metadata().diverged()) {
        log.warn("The weights of {} are not finite", checkpoint);
      }
    }
    run.events.tell(listener -> listener.resumed(checkpoint.metadata()));
  }
}
