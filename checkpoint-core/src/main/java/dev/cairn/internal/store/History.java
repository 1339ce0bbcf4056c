package dev.cairn.internal.store;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.cairn.CorruptCheckpointException;
import dev.cairn.Measurement;
import dev.cairn.StorageMetadata;
import dev.cairn.internal.format.Json;
import dev.cairn.internal.format.Labels;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.Limits;
import dev.cairn.internal.format.Manifest;
import dev.cairn.internal.format.MetadataJson;
import dev.cairn.internal.format.Names;
import dev.cairn.internal.format.RunId;
import dev.cairn.internal.shared.LocalFiles;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.function.Predicate;
import java.util.regex.Pattern;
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
  static final String LAST = ".last";

  /** Follows the id of a commit, and is followed by a nonce. */
  private static final String MEASURED = ".measured-";

  private static final Pattern ENDING =
      Pattern.compile("\\.(first|last|measured-[0-9a-f-]{36})\\z");

  private static String idIn(String name) {
    return ENDING.matcher(name).replaceFirst("");
  }

  private static String directory(String run) {
    return Layout.claims(run) + "history/";
  }

  /** Lists a run's records, without those that a writer has added after its run was deleted. */
  private List<String> names(String run) throws IOException {
    List<String> names = store.backend().names(directory(run));
    long deleted = names.isEmpty() ? 0 : new Runs(store).deletedBefore(run);
    return names.stream()
        .filter(
            name -> RunId.parseMember(idIn(name)).filter(id -> id.start() >= deleted).isPresent())
        .toList();
  }

  /** Returns the commits of which there is any trace here. */
  public List<RunId> ids(String run) throws IOException {
    return names(run).stream().flatMap(name -> RunId.parseMember(idIn(name)).stream()).toList();
  }

  /** A full disk must not stop a deletion, so a failure is only logged. */
  public void record(StorageMetadata going) {
    going
        .run()
        .map(run -> directory(run) + going.storageId())
        .ifPresent(
            key -> {
              StorageMetadata brief = going.toBuilder().resources(Map.of()).pinned(false).build();
              store.tidy(key, () -> store.blobs().create(key, brief.toJson().getBytes(UTF_8)));
            });
  }

  /**
   * Stores what was measured on the way to a commit, unless that commit has it. Returns false, and
   * logs, if that fails.
   */
  public boolean recordMeasured(StorageMetadata commit, List<StorageMetadata> measurements) {
    List<StorageMetadata> news =
        measurements.stream()
            .filter(
                each ->
                    !each.step().equals(commit.step())
                        || !commit.metrics().entrySet().containsAll(each.metrics().entrySet()))
            .toList();
    String key =
        directory(commit.run().orElseThrow()) + commit.storageId() + MEASURED + Names.newNonce();
    try {
      return news.isEmpty() || store.blobs().create(key, MetadataJson.writeMeasured(news));
    } catch (IOException e) {
      log.warn("Cannot store {}: {}", store.describe(key), LocalFiles.reason(e));
      return false;
    }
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
      for (String name : new History(store).names(run)) {
        // Measurements are stored before their commit, which may have failed.
        RunId.parse(name.contains(MEASURED) ? "" : idIn(name))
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
        .forEach(kept -> all.merge(commitOf(kept.storageId()), kept, History::withMetricsOf));
    List<String> gone =
        names(run).stream().filter(name -> RunId.parseMember(name).isPresent()).toList();
    store
        .workers()
        .forEachFile(
            gone,
            id -> 0,
            id ->
                read(run, id, MetadataJson::read)
                    .ifPresent(
                        found ->
                            all.merge(
                                commitOf(id), asCommitted(found, id), History::withMetricsOf)));
    return List.copyOf(all.values());
  }

  /** A slim copy that is gone is on record as the commit that it was. */
  private static StorageMetadata asCommitted(StorageMetadata record, String id) {
    Set<String> added = RunId.isSlim(id) ? Set.of(Labels.PARTIAL, Labels.SLIM_OF) : Set.of();
    return Manifest.renamed(record, RunId.original(id), added);
  }

  private static RunId commitOf(String id) {
    return RunId.parse(RunId.original(id)).orElseThrow();
  }

  /** Adds the late metrics that only another form of the same commit has. */
  public static StorageMetadata withMetricsOf(StorageMetadata one, StorageMetadata other) {
    return Notes.withLateMetrics(one, other.metrics()).build();
  }

  private <T> Optional<T> read(String run, String name, Json.Value<T> content) throws IOException {
    String key = directory(run) + name;
    try {
      return store
          .blobs()
          .readLarge(key, Limits.MANIFEST_BYTES)
          .map(json -> Json.parse(json, content));
    } catch (IllegalArgumentException e) {
      log.warn("{} is left out of the history: {}", store.describe(key), e.getMessage());
      return Optional.empty();
    }
  }

  /** Returns the metrics of the commits and what was measured between them, in their order. */
  public List<Measurement> measured(String run, Predicate<StorageMetadata> counts)
      throws IOException {
    List<String> names = names(run).stream().filter(name -> name.contains(MEASURED)).toList();
    Map<String, List<StorageMetadata>> byCommit = new ConcurrentHashMap<>();
    store
        .workers()
        .forEachFile(
            names,
            name -> 0,
            name ->
                read(run, name, MetadataJson::readMeasured)
                    .ifPresent(
                        found ->
                            byCommit.merge(
                                idIn(name),
                                found,
                                (a, b) -> Stream.concat(a.stream(), b.stream()).toList())));
    List<Measurement> measured = new ArrayList<>();
    for (StorageMetadata commit : of(run)) {
      String id = commit.storageId();
      byCommit.getOrDefault(RunId.original(id), List.of()).stream()
          .map(each -> new Measurement(each.step().orElse(0), each.metrics(), id, false))
          .distinct()
          .sorted(Comparator.comparingLong(Measurement::step))
          .forEach(measured::add);
      if (!commit.metrics().isEmpty() && counts.test(commit)) {
        measured.add(new Measurement(commit.step().orElse(0), commit.metrics(), id, true));
      }
    }
    return measured;
  }

  /** Gives another store the records of those commits of a run whose ids match. */
  public void copyTo(OpenStore target, String run, Predicate<String> include) throws IOException {
    List<String> names = new ArrayList<>(names(run));
    names.removeIf(name -> !include.test(idIn(name)));
    if (!names.isEmpty()) {
      names.removeAll(Set.copyOf(target.backend().names(directory(run))));
    }
    target
        .workers()
        .forEachFile(
            names,
            name -> 0,
            name -> {
              Optional<byte[]> content =
                  store.blobs().read(directory(run) + name, Limits.MANIFEST_BYTES);
              if (content.isPresent()) {
                target.blobs().create(directory(run) + name, content.get());
              }
            });
  }
}
