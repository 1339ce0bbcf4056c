package dev.cairn.internal.store;

import static java.util.Objects.requireNonNull;

import dev.cairn.CheckpointNotFoundException;
import dev.cairn.internal.format.Json;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.Names;
import dev.cairn.internal.format.RunId;
import java.io.IOException;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.stream.Collectors;

/** Which runs a store has, and how each stands: started, live or deleted. */
public record Runs(OpenStore store) {
  /** Follows the number of the claim that was made to delete a run. */
  private static final String DELETED = ".deleted";

  private static final int MOST_RUNS_NAMED = 20;

  /**
   * Returns the names of the runs that have a checkpoint, or were started and not deleted, sorted.
   */
  public List<String> names() throws IOException {
    Set<String> runs = new TreeSet<>();
    store
        .backend()
        .names("")
        .forEach(name -> RunId.parseMember(name).ifPresent(id -> runs.add(id.run())));
    for (String name : store.backend().names(Layout.WRITERS)) {
      if (Names.isRun(name) && !runs.contains(name) && !isDeleted(name)) {
        runs.add(name);
      }
    }
    runs.removeIf(name -> !Names.isRun(name));
    return List.copyOf(runs);
  }

  private boolean isDeleted(String run) throws IOException {
    List<String> names = store.backend().names(Layout.claims(run));
    return names.contains(Tickets.highest(names) + DELETED);
  }

  /** Throws unless a run exists, and names those that do, which shows a typo. */
  public void require(String run) throws IOException {
    List<String> runs = names();
    if (!runs.contains(run)) {
      String named = runs.stream().limit(MOST_RUNS_NAMED).collect(Collectors.joining(", "));
      throw new CheckpointNotFoundException(
          "There is no run %s in %s. %s"
              .formatted(
                  run,
                  store.location(),
                  runs.isEmpty()
                      ? "It has no runs"
                      : "Its runs: " + named + (runs.size() > MOST_RUNS_NAMED ? " and more" : "")));
    }
  }

  /** Returns whether the run's newest start is open in a process that may be alive. */
  public boolean isLive(String run) throws IOException {
    return Leases.ofWriters(store, run).isHeld(Long.toString(Claim.tickets(store, run).highest()));
  }

  /** Counts the starts that have left a claim, a checkpoint or a record. */
  public int starts(String run) throws IOException {
    List<String> claims = store.backend().names(Layout.claims(run));
    Set<Long> starts = new HashSet<>(Tickets.numbers(claims));
    starts.removeIf(start -> claims.contains(start + DELETED));
    new Catalog(store).members(run).forEach(id -> starts.add(id.start()));
    // A run that was copied here has no claims.
    if (!starts.contains(1L)) {
      new History(store).ids(run).forEach(id -> starts.add(id.start()));
    }
    return starts.size();
  }

  /** Returns the number of the claim that was made to delete a run, or 0. */
  public long deletedBefore(String run) throws IOException {
    List<String> claims = store.backend().names(Layout.claims(run));
    return Tickets.numbers(claims).stream()
        .filter(start -> claims.contains(start + DELETED))
        .reduce(0L, Math::max);
  }

  /** Forgets all that came before a claim, which then stands for no start. */
  public void erase(Claim claim) throws IOException {
    String claims = Layout.claims(claim.run());
    // What a paused writer may still add under an abandoned id must go on being debris.
    Map<Boolean, List<String>> keys =
        store.blobs().keysUnder(claims).stream()
            .filter(
                key ->
                    !key.equals(claims + claim.start()) && !key.startsWith(claims + "abandoned/"))
            .collect(Collectors.partitioningBy(key -> key.endsWith(History.LAST)));
    // After the listing, so that nothing in it is a newer start's.
    claim.check();
    store.backend().delete(requireNonNull(keys.get(false)));
    store.backend().delete(requireNonNull(keys.get(true)));
    store.blobs().create(claims + claim.start() + DELETED, Json.strings(Map.of("kind", "deleted")));
  }

  /** Takes a run's deletion back, for a copy of it that is about to come. */
  public void revive(String run) throws IOException {
    long deleted = deletedBefore(run);
    if (deleted > 0) {
      store.blobs().delete(Layout.claims(run) + deleted + DELETED);
    }
  }
}
