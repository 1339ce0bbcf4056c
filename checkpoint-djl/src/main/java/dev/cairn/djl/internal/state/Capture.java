package dev.cairn.djl.internal.state;

import dev.cairn.djl.internal.engine.LiveTensor;
import dev.cairn.djl.internal.tensors.Shard;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;

/** What one rank writes for one save. The tensors are live, and the small files are copies. */
public record Capture(List<Shard<LiveTensor>> shards, Map<String, byte[]> smallFiles) {
  private static final Pattern WEIGHTS =
      Pattern.compile("(.+\\.)?" + ModelState.FAMILY + "(-[0-9]+-of-[0-9]+)?\\" + Shard.EXTENSION);

  public long tensorBytes() {
    return shards.stream().mapToLong(Shard::dataBytes).sum();
  }

  public static boolean holdsWeights(Shard<?> shard) {
    return WEIGHTS.matcher(shard.name()).matches();
  }
}
