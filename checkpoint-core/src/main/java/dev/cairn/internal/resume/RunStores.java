package dev.cairn.internal.resume;

import dev.cairn.CheckpointNotFoundException;
import dev.cairn.internal.format.Names;
import dev.cairn.internal.format.RunId;
import dev.cairn.internal.mirror.MirrorClaim;
import dev.cairn.internal.read.OpenCheckpoint;
import dev.cairn.internal.store.Aliases;
import dev.cairn.internal.store.OpenStore;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

/**
 * The stores in which a run's checkpoints may be: its first store, and then its mirror if it has
 * one.
 */
public record RunStores(String run, List<OpenStore> stores) {
  private static final int MOST_RUNS_NAMED = 20;
  private static final Pattern STEP = Pattern.compile("(step)?[0-9]+");

  /** Returns the stores, with a mirror that does not answer given up on soon. */
  public List<OpenStore> forListing() {
    return stores.size() == 1 ? stores : List.of(first(), MirrorClaim.impatient(stores.get(1)));
  }

  public OpenStore first() {
    return stores.get(0);
  }

  /**
   * Opens a checkpoint by its id, from the first store that has it, or by an alias of the first.
   */
  public OpenCheckpoint open(String typed) throws IOException {
    String id = new Aliases(first()).resolve(typed);
    try {
      return openAnywhere(id);
    } catch (CheckpointNotFoundException e) {
      if (!STEP.matcher(id).matches()) {
        throw e;
      }
      throw new CheckpointNotFoundException(
          e.getMessage()
              + ". A job takes a whole id and no step. 'cairn ls' shows the ids, and 'cairn rollback' takes a step too");
    }
  }

  private OpenCheckpoint openAnywhere(String id) throws IOException {
    try {
      return new OpenCheckpoint(first(), id);
    } catch (CheckpointNotFoundException e) {
      if (stores.size() == 1) {
        throw e;
      }
      return new OpenCheckpoint(stores.get(1), id);
    }
  }

  /** Throws unless there is something to resume, whole or not. It writes nothing. */
  public void requireCheckpoint() throws IOException {
    for (OpenStore store : forListing()) {
      ResumeCandidates candidates = ResumeCandidates.newestFirst(store, run).quietly();
      if (candidates.peek().isPresent() || !candidates.damage().isEmpty()) {
        return;
      }
    }
    throw nothingToResume();
  }

  public CheckpointNotFoundException nothingToResume() throws IOException {
    return new CheckpointNotFoundException(
        describeNothing().description() + ". It must resume, so it does not start from scratch");
  }

  /**
   * What a resume found in place of a checkpoint.
   *
   * @param storesAreNew whether no store holds anything yet
   */
  public record Nothing(String description, boolean storesAreNew) {}

  /**
   * Says where nothing was found, and what is there instead, which shows a typo or a missing
   * volume.
   */
  public Nothing describeNothing() throws IOException {
    boolean allBare = true;
    List<String> places = new ArrayList<>();
    for (OpenStore store : forListing()) {
      List<String> names = store.backend().names("");
      List<String> runs =
          names.stream()
              .flatMap(name -> RunId.parse(name).stream())
              .map(RunId::run)
              .filter(other -> !other.equals(run))
              .distinct()
              .sorted()
              .toList();
      String named =
          runs.stream().limit(MOST_RUNS_NAMED).map(Names::quote).collect(Collectors.joining(", "));

      boolean bare = names.stream().allMatch("_writers"::equals);
      allBare &= bare;
      String others =
          runs.isEmpty()
              ? "no other run"
              : (runs.size() == 1 ? "the run " : "the runs ")
                  + named
                  + (runs.size() > MOST_RUNS_NAMED ? " and more" : "");
      places.add(
          store.location()
              + (bare ? ", which is empty or did not exist" : ", which has " + others));
    }
    return new Nothing(
        "Run " + run + " has no checkpoint in " + String.join(", or in its mirror ", places),
        allBare);
  }
}
