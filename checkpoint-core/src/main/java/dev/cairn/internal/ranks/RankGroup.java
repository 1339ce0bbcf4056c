package dev.cairn.internal.ranks;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.cairn.Collective;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.Ranks;
import dev.cairn.StaleWriterException;
import dev.cairn.UnsupportedFormatException;
import dev.cairn.internal.read.LoadAttempt;
import dev.cairn.internal.task.Io;
import dev.cairn.spi.LocalFiles;
import java.io.IOException;
import java.util.Arrays;
import java.util.List;

/** The exchanges that ranks need, built on one all-gather. With one rank they cost nothing. */
public record RankGroup(Ranks ranks, Collective collective) {

  public static RankGroup alone() {
    return new RankGroup(Ranks.single(), List::of);
  }

  public List<byte[]> allGather(byte[] value) throws IOException {
    List<byte[]> all = ranks.worldSize() == 1 ? List.of(value) : collective.allGather(value);
    if (all.size() != ranks.worldSize() || !Arrays.equals(all.get(ranks.rank()), value)) {
      throw new IOException(
          "The collective gave %s values to %s, or not that rank's own value in its place"
              .formatted(all.size(), ranks));
    }
    return all;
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
