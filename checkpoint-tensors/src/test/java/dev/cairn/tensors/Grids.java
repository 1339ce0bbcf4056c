package dev.cairn.tensors;

import dev.cairn.Checkpoint;
import dev.cairn.Collective;
import dev.cairn.Draft;
import dev.cairn.Ranks;
import dev.cairn.Run;
import dev.cairn.SaveResult;
import dev.cairn.StorageManager;
import dev.cairn.StoreScope;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.FutureTask;
import java.util.concurrent.Phaser;
import java.util.concurrent.atomic.AtomicReference;
import java.util.stream.Stream;

/** Tensors whose every element tells its own place, and ranks that save them. */
final class Grids {
  private Grids() {}

  interface OnRank<T> {
    T run(Run run) throws Exception;
  }

  /**
   * Returns a region of a tensor in which each element is its own number, as far as its type goes.
   */
  static TensorPart part(TensorInfo tensor, Region region) {
    TensorPart part = TensorPart.allocate(tensor, region);
    ByteBuffer out = part.buffer();
    for (long element = 0; element < region.elements(); element++) {
      long rest = element;
      long number = 0;
      long stride = 1;
      for (int axis = tensor.shape().size() - 1; axis >= 0; axis--) {
        number += (region.offsets().get(axis) + rest % region.shape().get(axis)) * stride;
        rest /= region.shape().get(axis);
        stride *= tensor.shape().get(axis);
      }
      switch (tensor.dtype()) {
        case "F32" -> out.putFloat((float) number);
        case "F64" -> out.putDouble((double) number);
        case "I64" -> out.putLong(number);
        case "I16" -> out.putShort((short) number);
        default -> out.put((byte) number);
      }
    }
    return part;
  }

  static TensorPart whole(TensorInfo tensor) {
    return part(tensor, tensor.whole());
  }

  static TensorPart floats(String name, float... values) {
    TensorInfo tensor = TensorInfo.of(name, "F32", values.length);
    TensorPart part = TensorPart.allocate(tensor, tensor.whole());
    part.buffer().asFloatBuffer().put(values);
    return part;
  }

  static Region region(List<Integer> offsets, List<Integer> shape) {
    return new Region(
        offsets.stream().map(Long::valueOf).toList(), shape.stream().map(Long::valueOf).toList());
  }

  /** Runs the ranks on threads, which agree through a collective in memory. */
  static <T> List<FutureTask<T>> onRanks(StorageManager storage, int count, OnRank<T> job) {
    byte[][] values = new byte[count][];
    AtomicReference<List<byte[]>> gathered = new AtomicReference<>();
    Phaser rounds =
        new Phaser(count) {
          @Override
          protected boolean onAdvance(int phase, int parties) {
            gathered.set(List.of(values));
            return false;
          }
        };
    List<FutureTask<T>> ranks = new ArrayList<>();
    for (int rank = 0; rank < count; rank++) {
      Ranks place = Ranks.of(rank, count);
      Collective collective =
          value -> {
            values[place.rank()] = value;
            rounds.arriveAndAwaitAdvance();
            return gathered.get();
          };
      ranks.add(
          new FutureTask<>(
              () -> {
                try (Run run =
                    Run.builder(storage, "job").ranks(place).collective(collective).build()) {
                  return job.run(run);
                }
              }));
    }
    ranks.forEach(rank -> new Thread(rank).start());
    return ranks;
  }

  static Checkpoint saveSlices(StorageManager storage, List<List<TensorPart>> byRank)
      throws Exception {
    String id = "";
    for (FutureTask<SaveResult> rank :
        onRanks(
            storage,
            byRank.size(),
            run -> Slices.of(byRank.get(run.ranks().rank())).saveOnAllRanks(run, 1, draft -> {}))) {
      id = rank.get().metadata().orElseThrow().storageId();
    }
    return storage.checkpoint(id);
  }

  static void write(Draft draft, String family, long maxShardBytes, TensorPart... parts)
      throws IOException {
    Map<TensorInfo, TensorPart> values = new LinkedHashMap<>();
    Stream.of(parts).forEach(part -> values.put(part.tensor(), part));
    new ShardLayout(Ranks.single(), maxShardBytes)
        .add(
            family,
            List.copyOf(values.keySet()),
            Map.of("format", "pt", "note", "ünchanged"),
            tensor -> true,
            tensor -> false)
        .writeTo(
            draft,
            (shard, out) -> {
              for (TensorInfo tensor : shard.tensors()) {
                out.write(values.get(tensor).buffer());
              }
            });
  }

  static Checkpoint store(StorageManager storage, String id, TensorPart... parts)
      throws IOException {
    try (StoreScope scope = storage.storePath(id)) {
      write(scope, "model", Long.MAX_VALUE, parts);
      return storage.checkpoint(scope.commit().storageId());
    }
  }

  static TensorPart read(Tensors tensors, String name) throws IOException {
    return tensors.read(name, tensors.get(name).whole(), tensors.get(name).dtype());
  }
}
