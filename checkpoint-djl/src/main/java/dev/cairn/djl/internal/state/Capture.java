package dev.cairn.djl.internal.state;

import dev.cairn.djl.internal.engine.LiveLayout;
import dev.cairn.djl.internal.engine.LiveShard;
import java.util.List;
import java.util.Map;

/**
 * What one rank writes for one save. The tensors are live, and the small files are copies.
 *
 * @param labels what tells how the checkpoint was made
 */
public record Capture(
    List<LiveLayout> layouts, Map<String, byte[]> smallFiles, Map<String, String> labels) {
  public List<LiveShard> shards() {
    return layouts.stream().flatMap(layout -> layout.ownShards().stream()).toList();
  }

  public static boolean holdsWeights(LiveShard shard) {
    return ("." + shard.file().family()).endsWith("." + ModelState.FAMILY);
  }
}
