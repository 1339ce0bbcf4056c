package dev.cairn.djl.internal.engine;

import static java.util.Objects.requireNonNull;

import ai.djl.ndarray.NDManager;
import dev.cairn.Draft;
import dev.cairn.Ranks;
import dev.cairn.tensors.ShardLayout;
import dev.cairn.tensors.TensorInfo;
import java.io.IOException;
import java.nio.channels.WritableByteChannel;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;

/** Live tensors, divided into files and among the ranks that write. */
public final class LiveLayout {
  /** Gives the bytes of a shard's tensors, in their order. */
  public interface Content {
    void copyTo(LiveShard shard, ByteSink sink) throws IOException;

    /** Has a draft reuse a shard's file, or returns false to have it written. */
    default boolean reuse(LiveShard shard, Draft draft) throws IOException {
      return false;
    }

    /** Returns the bytes that the tensors have when they are written. */
    static Content live(NDManager scope) {
      return (shard, sink) -> {
        for (LiveTensor tensor : shard.tensors()) {
          TensorMemory.copyTo(tensor.array(), scope, sink);
        }
      };
    }
  }

  private final ShardLayout layout;
  private final boolean frozenApart;
  private final Map<String, LiveShard> ownShards = new LinkedHashMap<>();

  public LiveLayout(Ranks writers, long maxShardBytes) {
    this(writers, maxShardBytes, false);
  }

  public LiveLayout(Ranks writers, long maxShardBytes, boolean frozenApart) {
    this.frozenApart = frozenApart;
    layout = new ShardLayout(writers, maxShardBytes);
  }

  public void add(String family, List<LiveTensor> tensors) {
    Map<String, LiveTensor> byName = new HashMap<>();
    tensors.forEach(tensor -> byName.put(tensor.name(), tensor));
    Function<TensorInfo, LiveTensor> live = info -> requireNonNull(byName.get(info.name()));
    layout.add(
        family,
        tensors.stream().map(LiveTensor::info).toList(),
        Map.of(),
        info -> live.apply(info).replicated(),
        info -> frozenApart && live.apply(info).frozen());
    for (ShardLayout.Shard shard : layout.ownShards()) {
      ownShards.computeIfAbsent(
          shard.file(), file -> new LiveShard(shard, shard.tensors().stream().map(live).toList()));
    }
  }

  public List<LiveShard> ownShards() {
    return List.copyOf(ownShards.values());
  }

  public void writeTo(Draft draft, Content content) throws IOException {
    layout.writeTo(draft, from(content));
  }

  public void writeTo(Path directory, Content content) throws IOException {
    layout.writeTo(directory, from(content));
  }

  private ShardLayout.Content from(Content content) {
    return new ShardLayout.Content() {
      @Override
      public void write(ShardLayout.Shard shard, WritableByteChannel out) throws IOException {
        content.copyTo(requireNonNull(ownShards.get(shard.file())), out::write);
      }

      @Override
      public boolean reuse(ShardLayout.Shard shard, Draft draft) throws IOException {
        return content.reuse(requireNonNull(ownShards.get(shard.file())), draft);
      }
    };
  }
}
