package dev.cairn.internal.store;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.cairn.CorruptCheckpointException;
import dev.cairn.StorageMetadata;
import dev.cairn.internal.format.Json;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.Limits;
import dev.cairn.internal.format.Manifest;
import dev.cairn.internal.format.MetadataJson;
import dev.cairn.internal.format.Names;
import dev.cairn.internal.format.RunId;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.stream.Stream;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * What a run's deleted checkpoints were. A record is written just before the deletion, so that it
 * has the late metrics, no kill can lose it, and a run that deletes nothing pays nothing. Two kinds
 * of empty mark beside the records tell a run that was emptied on purpose from one that was lost.
 */
public record History(OpenStore store) {
  private static final Logger log = LoggerFactory.getLogger(History.class);

  /** Follows the id of the first commit of a start, and of the first after a {@link #LAST}. */
  private static final String FIRST = ".first";

  /** Follows the id of a checkpoint that was deleted while its run had no newer one. */
  private static final String LAST = ".last";

  private static String directory(String run) {
    return Layout.claims(run) + "history/";
  }

  /** A full disk must not stop a deletion, so a failure is only logged. */
  public void record(StorageMetadata going) {
    going
        .run()
        .map(run -> directory(run) + going.storageId())
        .ifPresent(
            key -> {
              StorageMetadata brief = going.toBuilder().resources(Map.of()).pinned(false).build();
              store.tidy(
                  key, () -> store.backend().createIfAbsent(key, brief.toJson().getBytes(UTF_8)));
            });
  }

  /** Notes that a start has committed something. */
  public void recordFirst(String id) {
    RunId.parse(id).ifPresent(first -> mark(first, FIRST));
  }

  /** Notes that a checkpoint is being deleted on request, if it is the newest of a run. */
  void recordIfLast(String id) throws IOException {
    Optional<RunId> going = RunId.parse(id);
    if (going.isEmpty()) {
      return;
    }
    Catalog catalog = new Catalog(store);
    for (RunId other : catalog.series(going.get().run())) {
      if (other.compareTo(going.get()) > 0 && catalog.isCommitted(other.id())) {
        return;
      }
    }
    mark(going.get(), LAST);
  }

  private void mark(RunId id, String kind) {
    String key = directory(id.run()) + id.id() + kind;
    store.tidy(key, () -> store.backend().createIfAbsent(key, new byte[0]));
  }

  /**
   * Returns what to throw if a run has no checkpoint in any of its stores. That is nothing if it
   * never had one, or if its newest was deleted through Cairn.
   */
  public static Optional<CorruptCheckpointException> lossIfEmpty(List<OpenStore> stores, String run)
      throws IOException {
    record Trace(OpenStore store, RunId id, boolean last) {}
    List<Trace> traces = new ArrayList<>();
    for (OpenStore store : stores) {
      for (String name : store.backend().names(directory(run))) {
        String id =
            name.endsWith(FIRST) || name.endsWith(LAST)
                ? name.substring(0, name.lastIndexOf('.'))
                : name;
        RunId.parse(id)
            .ifPresent(found -> traces.add(new Trace(store, found, name.endsWith(LAST))));
      }
    }
    return traces.stream()
        .max(
            Comparator.comparingLong((Trace trace) -> trace.id.start())
                .thenComparingLong(trace -> trace.id.sequence())
                .thenComparing(Trace::last))
        .filter(newest -> !newest.last)
        .map(
            newest ->
                new CorruptCheckpointException(
                    ("Run %s in %s has had checkpoints, such as %s, and something other than Cairn 0.3 or later has removed them."
                            + " It will not start again from nothing. Put them back, or choose another run name."
                            + " To start over under this name, remove %s")
                        .formatted(
                            run,
                            newest.store.location(),
                            newest.id.id(),
                            newest.store.describe(directory(run)))));
  }

  /** Returns every commit of a run, in their order. Those that are gone have no resources. */
  public List<StorageMetadata> of(String run) throws IOException {
    Map<RunId, StorageMetadata> all = new ConcurrentSkipListMap<>();
    // In this order, a checkpoint that is being deleted is found in one place or the other.
    Survey.ofRun(store, run)
        .listing()
        .forEach(kept -> all.put(RunId.parse(kept.storageId()).orElseThrow(), kept));
    List<RunId> gone =
        store.backend().names(directory(run)).stream()
            .flatMap(name -> RunId.parse(name).stream())
            .filter(id -> !all.containsKey(id))
            .toList();
    store
        .workers()
        .forEachFile(
            gone,
            id -> 0,
            id -> {
              String key = directory(run) + id.id();
              try {
                store
                    .blobs()
                    .readLarge(key, Limits.MANIFEST_BYTES)
                    .ifPresent(
                        json ->
                            all.put(
                                id,
                                Manifest.renamed(Json.parse(json, MetadataJson::read), id.id())));
              } catch (IllegalArgumentException e) {
                log.warn("{} is left out of the history: {}", store.describe(key), e.getMessage());
              }
            });
    return List.copyOf(all.values());
  }

  /** Returns the names of the runs that have a checkpoint or were ever started, sorted. */
  public List<String> runs() throws IOException {
    Stream<String> saved =
        store.backend().names("").stream()
            .flatMap(name -> RunId.parse(name).stream())
            .map(RunId::run);
    Stream<String> started = store.backend().names(Layout.WRITERS).stream();
    return Stream.concat(saved, started).filter(Names::isRun).distinct().sorted().toList();
  }

  /** Counts the starts that have left a claim or a checkpoint. */
  public int starts(String run) throws IOException {
    Set<Long> starts = new HashSet<>(Tickets.numbers(store.backend().names(Layout.claims(run))));
    new Catalog(store).series(run).forEach(id -> starts.add(id.start()));
    return starts.size();
  }
}
