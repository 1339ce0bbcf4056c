package dev.cairn.internal.run;

import static java.util.Objects.requireNonNull;

import dev.cairn.StorageMetadata;
import dev.cairn.internal.commit.DraftFiles;
import dev.cairn.internal.commit.PendingCommit;
import dev.cairn.internal.format.Json;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.Limits;
import dev.cairn.internal.format.Manifest;
import dev.cairn.internal.format.ManifestJson;
import dev.cairn.internal.format.StoredFile;
import dev.cairn.internal.ranks.PollDeadline;
import dev.cairn.internal.ranks.RankGroup;
import dev.cairn.internal.store.Catalog;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.store.UnfinishedMarker;
import dev.cairn.internal.task.Io;
import dev.cairn.spi.LocalFiles;
import java.io.Closeable;
import java.io.IOException;
import java.time.Duration;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.SortedMap;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * One rank's part in a checkpoint that all ranks write. Delivery goes through the store, as a
 * receipt for each rank under {@code <id>/ranks/}. So it can run off the training thread, and the
 * chief can name the rank that is missing.
 */
public final class ShardedSave {
  private static final String ABORTED = "aborted";

  private final OpenStore store;
  private final RankGroup group;
  private final @Nullable SeriesWriter chief;
  private final Duration timeout;
  private @Nullable PendingCommit pending;
  private String id = "";

  public ShardedSave(
      OpenStore store, RankGroup group, @Nullable SeriesWriter chief, Duration timeout) {
    this.store = store;
    this.group = group;
    this.chief = chief;
    this.timeout = timeout;
  }

  public void agreeOnId(long step) throws IOException {
    List<String> steps = group.gather(Long.toString(step));
    if (Set.copyOf(steps).size() > 1) {
      throw new IOException("The ranks want to save different steps into one checkpoint: " + steps);
    }
    id =
        group.fromChief(
            () -> {
              pending = requireNonNull(chief).reserve(step);
              return pending.id();
            });
  }

  public StorageMetadata write(long step, Io.Task<DraftFiles> writer) throws IOException {
    return chief != null ? lead(chief, requireNonNull(pending), step, writer) : follow(writer);
  }

  private StorageMetadata lead(
      SeriesWriter series, PendingCommit held, long step, Io.Task<DraftFiles> writer)
      throws IOException {
    // A slow rank may write on after a failure. The mark keeps what it leaves recognisable.
    held.keepMarkOnDiscard();
    try {
      return series.finish(held, step, true, writer, this::collect);
    } catch (IOException | RuntimeException e) {
      if (!held.mayBeCommitted()) {
        report(ABORTED, e);
      }
      throw e;
    }
  }

  private Manifest collect(Manifest own) throws IOException {
    SortedMap<Integer, Manifest> delivered = new ConcurrentSkipListMap<>(Map.of(0, own));
    PollDeadline deadline = new PollDeadline(timeout);
    while (true) {
      Set<String> present = new HashSet<>(store.backend().children(Layout.ranks(id)));
      store.workers().forEach(missing(delivered), rank -> receive(rank, present, delivered));
      if (missing(delivered).isEmpty()) {
        break;
      } else if (!deadline.pause()) {
        throw deadline.timedOut(missing(delivered), "to deliver to " + store.describe(id));
      }
    }
    Manifest whole = merge(own, delivered);
    store.blobs().deleteUnder(Layout.ranks(id));
    return whole;
  }

  private List<Integer> missing(Map<Integer, Manifest> delivered) {
    return IntStream.range(1, group.ranks().worldSize())
        .filter(rank -> !delivered.containsKey(rank))
        .boxed()
        .toList();
  }

  private void receive(int rank, Set<String> present, Map<Integer, Manifest> delivered)
      throws IOException {
    if (present.contains(failure(rank))) {
      throw new IOException(
          "Rank "
              + rank
              + " could not write its part of "
              + store.describe(id)
              + ": "
              + reasonIn(failure(rank)));
    } else if (present.contains(receipt(rank))) {
      Optional<byte[]> json =
          store.blobs().read(Layout.ranks(id) + receipt(rank), Limits.MANIFEST_BYTES);
      if (json.isPresent() && !ManifestJson.isTorn(json.get())) {
        delivered.put(rank, ManifestJson.decode(json.get(), "The receipt of rank " + rank));
      }
    }
  }

  private Manifest merge(Manifest own, SortedMap<Integer, Manifest> delivered) throws IOException {
    Map<String, StoredFile> files = new HashMap<>();
    Map<String, Integer> writers = new HashMap<>();
    Set<String> directories = new HashSet<>();
    Map<String, String> labels = new HashMap<>();
    Map<String, Double> metrics = new HashMap<>();
    for (Map.Entry<Integer, Manifest> part : delivered.entrySet()) {
      for (StoredFile file : part.getValue().files().values()) {
        StoredFile other = files.putIfAbsent(file.name(), file);
        Integer otherRank = writers.putIfAbsent(file.name(), part.getKey());
        if (other != null && !other.sameContent(file)) {
          throw new IOException(
              "Ranks %s and %s wrote different content as %s in %s"
                  .formatted(otherRank, part.getKey(), file.name(), store.describe(id)));
        }
      }
      directories.addAll(part.getValue().directories());
      part.getValue().metadata().labels().forEach(labels::putIfAbsent);
      part.getValue().metadata().metrics().forEach(metrics::putIfAbsent);
    }
    StorageMetadata.Builder description = own.metadata().toBuilder();
    labels.forEach(description::label);
    metrics.forEach(description::metric);
    return Manifest.of(own.nonce(), description.build(), directories, files.values());
  }

  private StorageMetadata follow(Io.Task<DraftFiles> writer) throws IOException {
    int rank = group.ranks().rank();
    DraftFiles files = new DraftFiles(store, StorageMetadata.builder(id).build(), true);
    try (Closeable unused = files) {
      awaitMark();
      writer.run(files);
      store.blobs().create(Layout.ranks(id) + receipt(rank), ManifestJson.encode(files.seal("")));
    } catch (IOException | RuntimeException e) {
      report(failure(rank), e);
      throw e;
    }
    StorageMetadata committed = awaitCommit();
    // A repeated request can have put the receipt back after the chief removed it.
    String receipt = Layout.ranks(id) + receipt(rank);
    store.tidy(receipt, () -> store.blobs().delete(receipt));
    return committed;
  }

  /** Makes sure that this rank sees the chief's store, and not a local directory of that name. */
  private void awaitMark() throws IOException {
    PollDeadline deadline = new PollDeadline(timeout);
    while (!store.backend().children(Layout.directory(id)).contains(Layout.MARK)) {
      if (!deadline.pause()) {
        throw deadline.timedOut(
            List.of(0), "to begin " + store.describe(id) + ". Do all ranks use the same store?");
      }
    }
  }

  private StorageMetadata awaitCommit() throws IOException {
    Catalog catalog = new Catalog(store);
    // The chief waits one time-out for the slowest rank, and its verdict says more than ours would.
    PollDeadline deadline = new PollDeadline(timeout.multipliedBy(2));
    do {
      List<String> children = store.backend().children(Layout.directory(id));
      // A listing is no snapshot, so the mark's absence counts only with a second look.
      if (children.contains(Layout.MANIFEST) || !children.contains(Layout.MARK)) {
        boolean unmarked = UnfinishedMarker.read(store, id).isEmpty();
        if (unmarked || catalog.isCommitted(id)) {
          return catalog.manifest(id).metadata();
        }
      } else if (store.backend().children(Layout.ranks(id)).contains(ABORTED)) {
        throw new IOException(store.describe(id) + " was not committed: " + reasonIn(ABORTED));
      }
    } while (deadline.pause());
    throw deadline.timedOut(List.of(0), "to commit " + store.describe(id));
  }

  private void report(String name, Exception failure) {
    String reason = LocalFiles.reason(failure);
    try {
      if (UnfinishedMarker.read(store, id).isPresent()) {
        store
            .blobs()
            .create(
                Layout.ranks(id) + name,
                Json.strings(
                    Map.of("reason", reason.substring(0, Math.min(reason.length(), 2_000)))));
      }
    } catch (IOException e) {
      failure.addSuppressed(e);
    }
  }

  private String reasonIn(String name) throws IOException {
    return store
        .blobs()
        .readSmall(Layout.ranks(id) + name)
        .map(json -> Json.parseStrings(json).get("reason"))
        .orElse("no reason was left");
  }

  private static String receipt(int rank) {
    return rank + ".json";
  }

  private static String failure(int rank) {
    return rank + ".failed";
  }
}
