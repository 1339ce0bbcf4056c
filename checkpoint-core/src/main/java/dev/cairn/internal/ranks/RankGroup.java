package dev.cairn.internal.ranks;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.cairn.Collective;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.Ranks;
import dev.cairn.StaleWriterException;
import dev.cairn.UnsupportedFormatException;
import dev.cairn.internal.io.SlowWait;
import dev.cairn.internal.read.LoadAttempt;
import dev.cairn.internal.task.Io;
import dev.cairn.spi.LocalFiles;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/**
 * The exchanges that ranks need, built on one all-gather. With one rank they cost nothing.
 *
 * @param call the method of the run that the exchanges serve. It travels with every value, so that
 *     ranks in different calls fail instead of misreading each other. Empty sends values bare.
 */
public record RankGroup(Ranks ranks, Collective collective, String call) {

  public static RankGroup alone() {
    return new RankGroup(Ranks.single(), List::of, "");
  }

  public RankGroup in(String newCall) {
    return call.isEmpty() ? this : new RankGroup(ranks, collective, newCall);
  }

  public List<byte[]> allGather(byte[] value) throws IOException {
    if (ranks.worldSize() == 1) {
      return List.of(value);
    }
    byte[] tag = (call.isEmpty() ? "" : call + "\n").getBytes(UTF_8);
    byte[] sent = ByteBuffer.allocate(tag.length + value.length).put(tag).put(value).array();
    List<byte[]> all = SlowWait.of("the other ranks", () -> collective.allGather(sent));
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
    return allGather(brief.getBytes(UTF_8)).stream()
        .map(bytes -> new String(bytes, UTF_8))
        .toList();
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
    if (!ranks.isChief()) {
      String[] reply = gather("").get(0).split(" ", 2);
      return switch (reply[0]) {
        case "ok" -> reply[1];
        case "CorruptCheckpointException" -> throw new CorruptCheckpointException(reply[1]);
        case "UnsupportedFormatException" -> throw new UnsupportedFormatException(reply[1]);
        case "StaleWriterException" -> throw new StaleWriterException(reply[1]);
        default -> throw new IOException("The chief failed: " + reply[reply.length - 1]);
      };
    }
    String result;
    try {
      result = action.call();
    } catch (IOException | RuntimeException e) {
      try {
        gather(e.getClass().getSimpleName() + " " + LocalFiles.reason(e));
      } catch (IOException untold) {
        e.addSuppressed(untold);
      }
      throw e;
    }
    gather("ok " + result);
    return result;
  }
}
