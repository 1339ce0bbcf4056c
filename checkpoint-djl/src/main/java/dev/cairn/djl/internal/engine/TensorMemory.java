package dev.cairn.djl.internal.engine;

import ai.djl.Device;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.NDScope;
import ai.djl.ndarray.index.NDIndex;
import ai.djl.ndarray.types.Shape;
import dev.cairn.tensors.Region;
import dev.cairn.tensors.TensorInfo;
import dev.cairn.tensors.TensorPart;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.Iterator;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * The bytes of tensors, never on the heap. A contiguous CPU tensor is read and written in its own
 * memory. Any other goes through a contiguous CPU copy, a bounded piece at a time.
 */
public final class TensorMemory {
  /** Forces the path that GPU tensors take, so that it can be exercised without one. */
  private static final String FORCE_COPY = "dev.cairn.djl.forceCopy";

  /** Also keeps every buffer far below the 2 GiB that one can address. */
  private static final long PIECE_BYTES = 64 << 20;

  /** Up to this size, freeing a copy early costs more than keeping it. */
  private static final long SMALL_BYTES = 16 << 10;

  private static final ByteBuffer ZEROS = ByteBuffer.allocate(16 << 10);

  private record Staged(NDArray piece, NDArray copy) {}

  private interface Source {
    void fill(List<TensorPart> parts) throws IOException;
  }

  private TensorMemory() {}

  public static boolean isOnCpu(NDArray array) {
    return array.getDevice().equals(Device.cpu()) && !Boolean.getBoolean(FORCE_COPY);
  }

  /** Hands a tensor's bytes to a sink, in order. */
  public static void copyTo(NDArray array, NDManager parent, ByteSink sink) throws IOException {
    try (NDManager scope = parent.newSubManager()) {
      for (NDArray piece : pieces(array, scope)) {
        try (NDManager copies = scope.newSubManager()) {
          piece.attach(copies);
          NDArray onCpu = isOnCpu(piece) ? piece : piece.toDevice(Device.cpu(), false).duplicate();
          sink.accept(onCpu.toByteBuffer(true));
        }
      }
    }
  }

  /** Returns a CPU tensor's bytes, which stay valid until the scope is closed. */
  public static List<ByteBuffer> view(NDArray array, NDManager scope) {
    return pieces(array, scope).stream().map(piece -> piece.toByteBuffer(true)).toList();
  }

  /** Overwrites a tensor in place with another of its shape, on whatever devices they are. */
  public static void copy(NDArray from, NDArray to, NDManager parent) {
    try (NDManager scope = parent.newSubManager()) {
      List<NDArray> sources = pieces(from, scope);
      List<NDArray> targets = pieces(to, scope);
      for (int i = 0; i < sources.size(); i++) {
        try (NDArray moved = sources.get(i).toDevice(to.getDevice(), true)) {
          targets.get(i).set(new NDIndex().addEllipseDim(), moved);
        }
      }
    }
  }

  /** Returns a new tensor with any content, which no {@link NDScope} of the caller's will free. */
  public static NDArray allocate(TensorInfo like, Device device, NDManager manager) {
    NDArray array =
        manager.create(
            new Shape(like.shape()), LiveTensor.dataType(like.dtype()).orElseThrow(), device);
    NDScope.unregister(array);
    return array;
  }

  /** Returns whether a tensor holds nothing but zeros. */
  static boolean isZero(NDArray array, NDManager parent) {
    try (NDManager scope = parent.newSubManager()) {
      for (NDArray piece : pieces(array, scope)) {
        if (isOnCpu(piece) ? !isZero(piece.toByteBuffer(true)) : piece.any().getBoolean()) {
          return false;
        }
      }
      return true;
    }
  }

  private static boolean isZero(ByteBuffer bytes) {
    for (int at = 0; at < bytes.limit(); at += ZEROS.limit()) {
      int length = Math.min(ZEROS.limit(), bytes.limit() - at);
      if (bytes.slice(at, length).mismatch(ZEROS.slice(0, length)) >= 0) {
        return false;
      }
    }
    return true;
  }

  /** Overwrites tensors in place with the stored ones of the same names. */
  public static void load(StoredTensors stored, List<LiveTensor> targets, NDManager parent)
      throws IOException {
    fill(targets, parent, stored::read);
  }

  /** Overwrites tensors in place, in as few reads as memory allows. */
  private static void fill(List<LiveTensor> tensors, NDManager parent, Source source)
      throws IOException {
    try (NDManager scope = parent.newSubManager()) {
      List<TensorPart> parts = new ArrayList<>();
      List<Staged> staged = new ArrayList<>();
      long stagedBytes = 0;
      for (LiveTensor tensor : tensors) {
        TensorInfo info = tensor.info();
        Iterator<Region> regions = regions(tensor.array()).iterator();
        for (NDArray piece : pieces(tensor.array(), scope)) {
          ByteBuffer memory = isOnCpu(piece) ? ownMemory(piece, scope) : null;
          if (memory == null) {
            NDArray copy = scope.create(piece.getShape(), piece.getDataType(), Device.cpu());
            staged.add(new Staged(piece, copy));
            memory = copy.toByteBuffer(true);
            stagedBytes += LiveTensor.bytes(piece);
          }
          parts.add(new TensorPart(info, regions.next(), memory));
          if (stagedBytes >= PIECE_BYTES) {
            flush(source, parts, staged);
            stagedBytes = 0;
          }
        }
      }
      flush(source, parts, staged);
    }
  }

  private static void flush(Source source, List<TensorPart> parts, List<Staged> staged)
      throws IOException {
    source.fill(parts);
    for (Staged one : staged) {
      try (NDArray copy = one.copy();
          NDArray moved = copy.toDevice(one.piece().getDevice(), true)) {
        one.piece().set(new NDIndex().addEllipseDim(), moved);
      }
    }
    parts.clear();
    staged.clear();
  }

  /**
   * DJL returns a copy for a tensor that is not contiguous, and has no way to ask. Writes into such
   * a copy would be lost, so see whether two buffers share a byte that is about to be overwritten.
   */
  private static @Nullable ByteBuffer ownMemory(NDArray piece, NDManager scope) {
    if (LiveTensor.bytes(piece) <= SMALL_BYTES) {
      return ownMemory(piece);
    }
    try (NDManager copies = scope.newSubManager()) {
      copies.tempAttachAll(piece);
      return ownMemory(piece);
    }
  }

  private static @Nullable ByteBuffer ownMemory(NDArray piece) {
    ByteBuffer first = piece.toByteBuffer(true);
    byte flipped = (byte) (first.get(0) ^ 1);
    first.put(0, flipped);
    return piece.toByteBuffer(true).get(0) == flipped ? first : null;
  }

  /** Sets floating-point tensors to NaN, so that a half-loaded model cannot pass for a real one. */
  public static void fillWithNaN(List<LiveTensor> tensors, NDManager parent) throws IOException {
    byte[] ones = new byte[1 << 16];
    Arrays.fill(ones, (byte) -1);
    fill(
        tensors.stream().filter(tensor -> tensor.array().getDataType().isFloating()).toList(),
        parent,
        parts -> {
          for (TensorPart part : parts) {
            ByteBuffer buffer = part.buffer();
            while (buffer.hasRemaining()) {
              buffer.put(ones, 0, Math.min(ones.length, buffer.remaining()));
            }
          }
        });
  }

  private static List<Region> regions(NDArray array) {
    List<Long> shape = Arrays.stream(array.getShape().getShape()).boxed().toList();
    return new Region(Collections.nCopies(shape.size(), 0L), shape)
        .chunks(PIECE_BYTES / array.getDataType().getNumOfBytes());
  }

  /** Cuts a tensor along its leading axes, which gives views whatever its strides are. */
  private static List<NDArray> pieces(NDArray array, NDManager scope) {
    if (array.size() == 0) {
      return List.of();
    }
    NDArray view = array.stopGradient();
    view.attach(scope);
    if (LiveTensor.bytes(array) <= PIECE_BYTES) {
      return List.of(view);
    }
    List<NDArray> pieces = new ArrayList<>();
    for (Region region : regions(array)) {
      NDIndex index = new NDIndex();
      for (int axis = 0; axis < region.shape().size(); axis++) {
        index.addSliceDim(
            region.offsets().get(axis), region.offsets().get(axis) + region.shape().get(axis));
      }
      pieces.add(view.get(index));
    }
    return pieces;
  }
}
