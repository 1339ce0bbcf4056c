package dev.cairn.djl.internal.engine;

import dev.cairn.tensors.ShardLayout;
import java.util.List;

/**
 * One file, and the live tensors that go into it, in its order. A background thread takes their
 * shapes from the file, so that it need not ask an engine.
 */
public record LiveShard(ShardLayout.Shard file, List<LiveTensor> tensors) {
  public boolean isFrozen() {
    return !tensors.isEmpty() && tensors.stream().allMatch(LiveTensor::frozen);
  }
}
