package dev.cairn.internal.ranks;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.core.JsonParser;
import dev.cairn.Collective;
import dev.cairn.Ranks;
import dev.cairn.internal.format.Json;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.Names;
import dev.cairn.internal.store.Claim;
import dev.cairn.internal.store.OpenStore;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * An all-gather through the store, under {@code _writers/<run>/ranks/<start>/}. In each round every
 * other rank leaves its value, and the chief publishes them all.
 *
 * <p>A launch has no identity of its own: a requeued Slurm job even keeps its id. So round 0 is a
 * handshake. A rank offers a fresh nonce under the highest claim, believes only an answer that
 * holds that nonce, and offers again whenever a higher claim appears. Nothing that an earlier
 * launch left can hold the nonce.
 */
public final class StorageCollective implements Collective {
  private static final int MAX_BYTES = 64 << 20;

  private final OpenStore store;
  private final String run;
  private final Ranks ranks;
  private final @Nullable Claim claim;
  private final Duration timeout;
  private long start;
  private long round;

  public StorageCollective(
      OpenStore store, String run, Ranks ranks, @Nullable Claim claim, Duration timeout) {
    this.store = store;
    this.run = run;
    this.ranks = ranks;
    this.claim = claim;
    this.timeout = timeout;
    this.start = claim == null ? 0 : claim.start();
  }

  @Override
  public List<byte[]> allGather(byte[] value) throws IOException {
    if (round == 0) {
      if (claim == null) {
        join();
      } else {
        collect(new byte[0]);
        store.tidy(launches(), this::removeEarlierLaunches);
      }
      round++;
    }
    List<byte[]> all = claim == null ? contribute(value) : collect(value);
    round++;
    return all;
  }

  private String launches() {
    return Layout.claims(run) + Layout.RANKS;
  }

  private String directory() {
    return launches() + start + "/";
  }

  private String offer(int rank) {
    return round + "-from-" + rank;
  }

  private String answer(long ofRound) {
    return directory() + ofRound + "-all";
  }

  private List<byte[]> collect(byte[] own) throws IOException {
    PollDeadline deadline = new PollDeadline(timeout);
    Map<Integer, byte[]> values = new ConcurrentSkipListMap<>(Map.of(0, own));
    while (true) {
      store
          .workers()
          .forEach(
              others(true).stream().filter(rank -> !values.containsKey(rank)).toList(),
              rank ->
                  read(directory() + offer(rank))
                      .ifPresent(offer -> values.put(rank, offer.get(0))));
      if (values.size() == ranks.worldSize()) {
        break;
      }
      checkCurrent();
      if (!deadline.pause()) {
        throw timedOut(deadline);
      }
    }
    List<byte[]> all = List.copyOf(values.values());
    store.blobs().create(answer(round), pack(all));
    // Whoever has offered in this round has read the answer to the last.
    List<String> spent = new ArrayList<>(List.of(answer(round - 1)));
    IntStream.range(1, ranks.worldSize()).forEach(rank -> spent.add(directory() + offer(rank)));
    store.tidy(directory(), () -> store.backend().delete(spent));
    return all;
  }

  /** Returns the ranks, other than the chief, that have or have not offered in this round. */
  private List<Integer> others(boolean offered) throws IOException {
    Set<String> present = new HashSet<>(store.backend().children(directory()));
    return IntStream.range(1, ranks.worldSize())
        .filter(rank -> present.contains(offer(rank)) == offered)
        .boxed()
        .toList();
  }

  private void join() throws IOException {
    byte[] nonce = Names.newNonce().getBytes(UTF_8);
    PollDeadline deadline = new PollDeadline(timeout);
    do {
      long highest = Claim.highest(store, run);
      if (highest > start) {
        start = highest;
        offer(nonce);
      }
      Optional<List<byte[]>> roster = poll().filter(all -> all.size() > ranks.rank());
      if (roster.isPresent() && Arrays.equals(roster.get().get(ranks.rank()), nonce)) {
        return;
      }
    } while (deadline.pause());
    throw deadline.timedOut(
        List.of(0), "to open run " + run + " in " + store.location() + " and meet " + ranks);
  }

  private List<byte[]> contribute(byte[] value) throws IOException {
    offer(value);
    PollDeadline deadline = new PollDeadline(timeout);
    while (true) {
      Optional<List<byte[]>> all = poll();
      if (all.isPresent()) {
        return all.get();
      }
      checkCurrent();
      if (!deadline.pause()) {
        throw timedOut(deadline);
      }
    }
  }

  private void offer(byte[] value) throws IOException {
    // The chief may take the offer away before this returns, so only its answer counts.
    store.blobs().create(directory() + offer(ranks.rank()), pack(List.of(value)));
  }

  /** Lists before it reads, because NFS would remember that the file was not found. */
  private Optional<List<byte[]>> poll() throws IOException {
    boolean answered = store.backend().children(directory()).contains(round + "-all");
    return answered ? read(answer(round)) : Optional.empty();
  }

  private void checkCurrent() throws IOException {
    long highest = Claim.highest(store, run);
    if (highest > start) {
      throw Claim.stale(store, run, start, highest);
    }
  }

  private IOException timedOut(PollDeadline deadline) throws IOException {
    List<Integer> missing = others(false);
    return deadline.timedOut(
        missing.isEmpty() ? List.of(0) : missing, "in run " + run + " in " + store.location());
  }

  private void removeEarlierLaunches() throws IOException {
    for (String launch : store.backend().children(launches())) {
      if (launch.matches("[0-9]{1,18}/") && Long.parseLong(Names.withoutSlash(launch)) < start) {
        store.blobs().deleteUnder(launches() + launch);
      }
    }
  }

  private static byte[] pack(List<byte[]> values) {
    return Json.object(
        out -> {
          out.writeArrayFieldStart("values");
          for (byte[] value : values) {
            out.writeBinary(value);
          }
          out.writeEndArray();
        });
  }

  /** Returns a blob's values, or nothing while it is absent or, without links, half-written. */
  private Optional<List<byte[]>> read(String key) throws IOException {
    Optional<byte[]> json = store.blobs().read(key, MAX_BYTES);
    List<byte[]> values = new ArrayList<>();
    try {
      json.ifPresent(
          bytes ->
              Json.parse(
                  bytes,
                  in -> {
                    Json.eachField(
                        in, field -> values.addAll(Json.list(in, JsonParser::getBinaryValue)));
                    return values;
                  }));
    } catch (IllegalArgumentException e) {
      return Optional.empty();
    }
    return values.isEmpty() ? Optional.empty() : Optional.of(values);
  }
}
