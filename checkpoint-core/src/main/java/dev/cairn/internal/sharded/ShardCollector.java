package dev.cairn.internal.sharded;

import dev.cairn.StorageMetadata;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.Limits;
import dev.cairn.internal.format.Manifest;
import dev.cairn.internal.format.ManifestJson;
import dev.cairn.internal.format.StoredFile;
import dev.cairn.internal.ranks.Membership;
import dev.cairn.internal.ranks.PollDeadline;
import dev.cairn.internal.store.OpenStore;
import java.io.IOException;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.SortedMap;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.stream.IntStream;

/** The chief's part in a sharded save: it waits for every rank's receipt, and merges them. */
public record ShardCollector(OpenStore store, String id, Membership membership) {
  public Manifest collect(Manifest own) throws IOException {
    ShardMessages messages = new ShardMessages(store, id);
    SortedMap<Integer, Manifest> delivered = new ConcurrentSkipListMap<>(Map.of(0, own));
    PollDeadline deadline = membership.deadline(1);
    List<Integer> missing = IntStream.range(1, membership.ranks().worldSize()).boxed().toList();
    do {
      Set<String> names = messages.parts(delivered.size() > 1);
      store
          .workers()
          .forEachFile(
              missing,
              rank -> 0,
              rank -> receive(rank, messages, names).ifPresent(part -> delivered.put(rank, part)));
      missing = missing.stream().filter(rank -> !delivered.containsKey(rank)).toList();
      if (!missing.isEmpty() && deadline.isGettingLong()) {
        messages.checkCurrent();
        membership.checkAlive().run(missing);
      }
    } while (!missing.isEmpty() && deadline.pause());
    if (!missing.isEmpty()) {
      throw deadline.timedOut(missing, "to deliver to " + store.describe(id));
    }
    Manifest whole = merge(own, delivered);
    store.blobs().deleteUnder(Layout.ranks(id));
    return whole;
  }

  private Optional<Manifest> receive(int rank, ShardMessages messages, Set<String> names)
      throws IOException {
    String failure = ShardMessages.failure(rank);
    String receipt = ShardMessages.receipt(rank);
    if (names.contains(failure)) {
      throw new IOException(
          "Rank %s could not write its part of %s: %s"
              .formatted(rank, store.describe(id), messages.reasonIn(failure)));
    }
    Optional<byte[]> json =
        names.contains(receipt)
            ? store.blobs().readLarge(messages.key(receipt), Limits.MANIFEST_BYTES)
            : Optional.empty();
    return json.isEmpty() || ManifestJson.isTorn(json.get())
        ? Optional.empty()
        : Optional.of(ManifestJson.decode(json.get(), "The receipt of rank " + rank));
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
          throw new IllegalArgumentException(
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
}
