package dev.cairn.djl.internal.save;

import static java.util.Objects.requireNonNull;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import dev.cairn.djl.internal.engine.ByteSink;
import dev.cairn.djl.internal.engine.DeviceCopy;
import dev.cairn.djl.internal.engine.LiveShard;
import dev.cairn.djl.internal.engine.LiveTensor;
import dev.cairn.djl.internal.engine.TensorMemory;
import dev.cairn.internal.task.Workers;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Consumer;

/**
 * A copy of the tensors at one step, for a background save to write. What only the optimizer
 * changes can be copied late, at any time before the next step, by whichever threads are free. What
 * is on a GPU is copied at once, straight to its place.
 */
final class Snapshot {
  private static final int COPY_BYTES = 2 << 20;

  /** DJL's copies block, so a second thread has the next one queued when one ends. */
  private static final int DEVICE_THREADS = 2;

  private record Copy(ByteBuffer from, ByteBuffer to) {}

  private final SnapshotMemory memory;
  private final Map<String, List<ByteBuffer>> contents = new HashMap<>();
  private final Queue<Copy> pending = new ConcurrentLinkedQueue<>();
  private final CountDownLatch copied;

  /**
   * Copies what must be copied now, and plans the rest.
   *
   * @param scope keeps the tensors' memory alive; close it after {@link #complete}
   */
  Snapshot(List<LiveShard> shards, SnapshotMemory memory, NDManager scope) throws IOException {
    this.memory = memory;
    List<DeviceCopy> fromDevices = new ArrayList<>();
    for (LiveShard shard : shards) {
      List<ByteBuffer> content = new ArrayList<>();
      for (LiveTensor tensor : shard.tensors()) {
        NDArray array = tensor.array();
        if (!TensorMemory.isOnCpu(array)) {
          DeviceCopy.plan(
              array,
              () -> memory.roomFor(array),
              copy -> {
                content.add(copy.host());
                fromDevices.add(copy);
              });
        } else if (tensor.changesOnlyInStep()) {
          TensorMemory.view(array, scope).forEach(bytes -> plan(bytes, content, pending::add));
        } else {
          TensorMemory.copyTo(array, scope, bytes -> plan(bytes, content, Snapshot::run));
        }
      }
      contents.put(shard.file().file(), content);
    }
    try (Workers workers = new Workers(DEVICE_THREADS)) {
      workers.forEach(fromDevices, copy -> copy.toHost(scope));
    }
    copied = new CountDownLatch(pending.size());
  }

  /** Returns the memory that a snapshot of these shards can need. */
  static long bytesFor(List<LiveShard> shards) {
    long aligned =
        shards.stream()
            .flatMap(shard -> shard.tensors().stream())
            .filter(tensor -> !TensorMemory.isOnCpu(tensor.array()))
            .count();
    return shards.stream().mapToLong(shard -> shard.file().dataBytes()).sum()
        + aligned * DeviceCopy.ALIGNMENT;
  }

  private void plan(ByteBuffer bytes, List<ByteBuffer> content, Consumer<Copy> copies) {
    for (int at = 0; at < bytes.limit(); ) {
      ByteBuffer to = memory.take(Math.min(COPY_BYTES, bytes.limit() - at));
      content.add(to);
      copies.accept(new Copy(bytes.slice(at, to.limit()), to));
      at += to.limit();
    }
  }

  private static void run(Copy copy) {
    copy.to().put(0, copy.from(), 0, copy.from().limit());
  }

  void startCopying() {
    Workers.inBackground(this::complete);
  }

  /** Helps to copy, and returns when the live tensors are free to change. */
  void complete() {
    for (Copy copy = pending.poll(); copy != null; copy = pending.poll()) {
      run(copy);
      copied.countDown();
    }
    // Another thread has at most one small piece left, and returning early would tear the snapshot.
    while (copied.getCount() > 0) {
      LockSupport.parkNanos(20_000);
    }
  }

  void copyTo(LiveShard shard, ByteSink sink) throws IOException {
    complete();
    for (ByteBuffer bytes : requireNonNull(contents.get(shard.file().file()))) {
      sink.accept(bytes.duplicate());
    }
  }
}
