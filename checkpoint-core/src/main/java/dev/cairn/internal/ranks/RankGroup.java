package dev.cairn.internal.ranks;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.cairn.Collective;
import dev.cairn.Ranks;
import dev.cairn.internal.io.SlowWait;
import dev.cairn.internal.read.LoadAttempt;
import dev.cairn.internal.task.Io;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;

/**
 * The exchanges that ranks need, built on one all-gather. With one rank they cost nothing.
 *
 * @param call the method of the run that the exchanges serve. It travels with every value, so that
 *     ranks in different calls fail instead of misreading each other. Empty sends values bare.
 */
public record RankGroup(Ranks ranks, Supplier<Collective> collective, String call) {

  public static RankGroup alone() {
    return new RankGroup(Ranks.single(), () -> List::of, "");
  }

  public RankGroup in(String newCall) {
    return call.isEmpty() ? this : new RankGroup(ranks, collective, newCall);
  }

  public List<byte[]> allGather(byte[] value) throws IOException {
    if (ranks.worldSize() == 1) {
      return List.of(value);
    }
    byte[] sent = tagged(value);
    return untagged(SlowWait.of("the other ranks", () -> collective.get().allGather(sent)), sent);
  }

  private byte[] tagged(byte[] value) {
    byte[] tag = (call.isEmpty() ? "" : call + "\n").getBytes(UTF_8);
    return ByteBuffer.allocate(tag.length + value.length).put(tag).put(value).array();
  }

  private List<byte[]> untagged(List<byte[]> all, byte[] sent) throws IOException {
    byte[] tag = tagged(new byte[0]);
    if (all.size() != ranks.worldSize() || !Arrays.equals(all.get(ranks.rank()), sent)) {
      throw new IOException(
          "The collective gave %s values to %s, or not that rank's own value in its place"
              .formatted(all.size(), ranks));
    }
    List<byte[]> values = new ArrayList<>();
    for (byte[] theirs : all) {
      if (!Arrays.equals(Arrays.copyOf(theirs, tag.length), tag)) {
        throw new IOException(
            "The ranks are out of step: rank %s called %s, and rank %s something else. Every rank must make the same calls in the same order"
                .formatted(ranks.rank(), call, values.size()));
      }
      values.add(Arrays.copyOfRange(theirs, tag.length, theirs.length));
    }
    return values;
  }

  public List<String> gather(String value) throws IOException {
    String brief = value.substring(0, Math.min(value.length(), 8_000));
    return texts(allGather(brief.getBytes(UTF_8)));
  }

  /** Runs an action on every rank, and fails on all if it fails on one. */
  public <T> T onEvery(String what, Io.Call<T> action) throws IOException {
    LoadAttempt<T> mine = LoadAttempt.of(action);
    List<String> failures = gather(mine.failure() == null ? "" : ": " + mine.reason());
    T value = mine.valueOrThrow();
    for (int rank = 0; rank < failures.size(); rank++) {
      if (!failures.get(rank).isEmpty()) {
        throw new IOException("Rank " + rank + " could not " + what + failures.get(rank));
      }
    }
    return value;
  }

  /** Runs an action on the chief alone, and gives every rank its result or its failure. */
  public String fromChief(Io.Call<String> action) throws IOException {
    ChiefsReply reply = new ChiefsReply(all -> action.call());
    return reply.receive(() -> gather(ranks.isChief() ? reply.to(List.of()) : "").get(0));
  }

  /**
   * Gives the chief every rank's value, and every rank what the chief makes of them. Through the
   * store that is one round, whose answer does not grow with the ranks.
   */
  public String decide(String value, Io.Mapping<List<String>, String> decision) throws IOException {
    if (!(collective.get() instanceof StorageCollective store) || ranks.worldSize() == 1) {
      List<String> all = gather(value);
      return fromChief(() -> decision.apply(all));
    }
    byte[] sent = tagged(value.getBytes(UTF_8));
    ChiefsReply reply = new ChiefsReply(decision);
    UnaryOperator<List<byte[]>> answer =
        all -> {
          try {
            return List.of(reply.to(texts(untagged(all, sent))).getBytes(UTF_8));
          } catch (IOException outOfStep) {
            // From the values themselves, every rank finds that out.
            return all;
          }
        };
    return reply.receive(
        () -> {
          List<byte[]> all = SlowWait.of("the other ranks", () -> store.exchange(sent, answer));
          return texts(all.size() == 1 ? all : untagged(all, sent)).get(0);
        });
  }

  private static List<String> texts(List<byte[]> values) {
    return values.stream().map(bytes -> new String(bytes, UTF_8)).toList();
  }
}
