package dev.cairn.djl.internal.engine;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import dev.cairn.internal.task.Io;
import dev.cairn.internal.task.Workers;
import dev.cairn.tensors.Region;
import dev.cairn.tensors.TensorInfo;
import dev.cairn.tensors.TensorPart;
import java.io.Closeable;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Executors;
import java.util.concurrent.FutureTask;
import org.jspecify.annotations.Nullable;

/**
 * Overwrites tensors in place, in as few reads as memory allows. A contiguous CPU tensor is read
 * into its own memory. The others take turns in two staging blocks: while one is read into, another
 * thread copies the other to the device.
 */
final class TensorFill implements Closeable {
  /** Up to this size, freeing a copy early costs more than keeping it. */
  private static final long SMALL_BYTES = 16 << 10;

  private final Io.Task<List<TensorPart>> source;
  private final NDManager scope;
  private final List<TensorPart> parts = new ArrayList<>();
  private final List<DeviceCopy> copies = new ArrayList<>();
  private @Nullable Staging filling;
  private @Nullable Staging emptying;
  private @Nullable FutureTask<?> upload;

  private TensorFill(Io.Task<List<TensorPart>> source, NDManager parent) {
    this.source = source;
    this.scope = parent.newSubManager();
  }

  /** Fills the tensors from a source. Even if that fails, nothing writes to them afterwards. */
  static void fill(List<LiveTensor> tensors, NDManager parent, Io.Task<List<TensorPart>> source)
      throws IOException {
    try (TensorFill fill = new TensorFill(source, parent)) {
      for (LiveTensor tensor : tensors) {
        fill.add(tensor.info(), tensor.array());
      }
      fill.flush();
    }
  }

  private void add(TensorInfo info, NDArray array) throws IOException {
    if (!TensorMemory.isOnCpu(array) || !addInPlace(info, array)) {
      DeviceCopy.plan(
          array,
          () -> room(array),
          copy -> {
            parts.add(new TensorPart(info, copy.region(), copy.host()));
            copies.add(copy);
          });
    }
  }

  private ByteBuffer room(NDArray array) throws IOException {
    if (filling != null && !filling.bytes().hasRemaining()) {
      flush();
    }
    if (filling == null) {
      filling = new Staging(array);
    }
    return filling.bytes();
  }

  private void flush() throws IOException {
    source.run(parts);
    parts.clear();
    if (copies.isEmpty()) {
      return;
    }
    endUpload();
    List<DeviceCopy> read = List.copyOf(copies);
    copies.clear();
    emptying = filling;
    filling = null;
    FutureTask<?> task =
        new FutureTask<>(Executors.callable(() -> read.forEach(copy -> copy.toDevice(scope))));
    Workers.inBackground(task);
    upload = task;
  }

  private void endUpload() throws IOException {
    try (Staging emptied = emptying) {
      if (upload != null) {
        Workers.await(upload);
      }
    } finally {
      emptying = null;
      upload = null;
    }
  }

  /** Returns false, and adds nothing, unless all of the tensor can be written directly. */
  private boolean addInPlace(TensorInfo info, NDArray array) {
    List<TensorPart> own = new ArrayList<>();
    for (Region region : TensorMemory.regions(array)) {
      ByteBuffer memory = ownMemory(TensorMemory.piece(array, region, scope));
      if (memory == null) {
        return false;
      }
      own.add(new TensorPart(info, region, memory));
    }
    parts.addAll(own);
    return true;
  }

  /**
   * DJL returns a copy for a tensor that is not contiguous, and has no way to ask. Writes into such
   * a copy would be lost, so see whether two buffers share a byte that is about to be overwritten.
   */
  private @Nullable ByteBuffer ownMemory(NDArray piece) {
    if (LiveTensor.bytes(piece) <= SMALL_BYTES) {
      return sharedBuffer(piece);
    }
    try (NDManager temporaries = scope.newSubManager()) {
      temporaries.tempAttachAll(piece);
      return sharedBuffer(piece);
    }
  }

  private static @Nullable ByteBuffer sharedBuffer(NDArray piece) {
    ByteBuffer first = piece.toByteBuffer(true);
    byte flipped = (byte) (first.get(0) ^ 1);
    first.put(0, flipped);
    return piece.toByteBuffer(true).get(0) == flipped ? first : null;
  }

  @Override
  public void close() throws IOException {
    try (scope;
        Staging unread = filling) {
      endUpload();
    }
  }
}
