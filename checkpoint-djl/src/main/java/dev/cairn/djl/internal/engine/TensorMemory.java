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
import java.util.ArrayDeque;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.atomic.AtomicBoolean;

/**
 * The bytes of tensors, never on the heap. A contiguous CPU tensor is read and written in its own
 * memory. Any other is copied once, through {@link Staging}, a bounded piece at a time.
 */
public final class TensorMemory {
  /** Forces the path that GPU tensors take, so that it can be exercised without one. */
  private static final String FORCE_COPY = "dev.cairn.djl.forceCopy";

  /**
   * Bounds the temporary that PyTorch makes on the device for a piece that is not contiguous. Also
   * keeps every buffer far below the 2 GiB that one can address.
   */
  static final int PIECE_BYTES = 64 << 20;

  private static final ByteBuffer ZEROS = ByteBuffer.allocate(16 << 10);

  private TensorMemory() {}

  public static boolean isOnCpu(NDArray array) {
    return array.getDevice().equals(Device.cpu()) && !isCopyForced();
  }

  static boolean isCopyForced() {
    return Boolean.getBoolean(FORCE_COPY);
  }

  /** Hands a tensor's bytes to a sink, in order. */
  public static void copyTo(NDArray array, NDManager parent, ByteSink sink) throws IOException {
    if (isOnCpu(array)) {
      for (Region region : regions(array)) {
        try (NDManager scope = parent.newSubManager()) {
          sink.accept(piece(array, region, scope).toByteBuffer(true));
        }
      }
      return;
    }
    try (Staging staging = new Staging(array)) {
      DeviceCopy.plan(
          array,
          () -> staging.bytes().clear(),
          copy -> {
            copy.toHost(parent);
            sink.accept(copy.host());
          });
    }
  }

  /** Returns a CPU tensor's bytes, which stay valid until the scope is closed. */
  public static List<ByteBuffer> view(NDArray array, NDManager scope) {
    return regions(array).stream()
        .map(region -> piece(array, region, scope).toByteBuffer(true))
        .toList();
  }

  /** Overwrites a tensor in place with another of its shape, on whatever devices they are. */
  public static void copy(NDArray from, NDArray to, NDManager parent) {
    try (NDManager scope = parent.newSubManager()) {
      for (Region region : regions(from)) {
        assign(piece(from, region, scope), piece(to, region, scope));
      }
    }
  }

  /**
   * This is the one call of DJL's that is PyTorch's blocking {@code copy_} and nothing else, also
   * between devices. The others allocate their result, or replace the target's memory.
   */
  static void assign(NDArray from, NDArray to) {
    to.set(new NDIndex().addEllipseDim(), from);
  }

  /** Returns a new tensor with any content, which no {@link NDScope} of the caller's will free. */
  public static NDArray allocate(TensorInfo like, Device device, NDManager manager) {
    NDArray array =
        manager.create(
            new Shape(like.shape()), LiveTensor.dataType(like.dtype()).orElseThrow(), device);
    NDScope.unregister(array);
    return array;
  }

  /** Returns whether a tensor on any device has the very bytes of one of its shape on the CPU. */
  public static boolean areEqual(NDArray array, NDArray onCpu, NDManager parent)
      throws IOException {
    try (NDManager scope = parent.newSubManager()) {
      Queue<ByteBuffer> expected = new ArrayDeque<>(view(onCpu, scope));
      AtomicBoolean equal = new AtomicBoolean(true);
      copyTo(array, scope, bytes -> equal.set(equal.get() && consume(expected, bytes)));
      return equal.get();
    }
  }

  /** Returns whether the expected bytes begin with these, and moves on past them. */
  private static boolean consume(Queue<ByteBuffer> expected, ByteBuffer bytes) {
    for (int at = bytes.position(); at < bytes.limit(); ) {
      ByteBuffer next = expected.element();
      int length = Math.min(next.remaining(), bytes.limit() - at);
      if (!bytes.slice(at, length).equals(next.slice(next.position(), length))) {
        return false;
      }
      at += length;
      if (!next.position(next.position() + length).hasRemaining()) {
        expected.remove();
      }
    }
    return true;
  }

  /** Returns whether a tensor holds nothing but zeros. */
  static boolean isZero(NDArray array, NDManager parent) {
    try (NDManager scope = parent.newSubManager()) {
      for (Region region : regions(array)) {
        NDArray piece = piece(array, region, scope);
        if (isOnCpu(piece) ? !isZero(piece.toByteBuffer(true)) : !isZeroOnDevice(piece)) {
          return false;
        }
      }
      return true;
    }
  }

  /** DJL's {@code any()} of the whole piece would convert it on the device, to larger types too. */
  private static boolean isZeroOnDevice(NDArray piece) {
    return !piece.max().any().logicalOr(piece.min().any()).getBoolean();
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
    TensorFill.fill(targets, parent, stored::read);
  }

  /** Sets floating-point tensors to NaN, so that a half-loaded model cannot pass for a real one. */
  public static void fillWithNaN(List<LiveTensor> tensors, NDManager parent) throws IOException {
    byte[] ones = new byte[1 << 16];
    Arrays.fill(ones, (byte) -1);
    TensorFill.fill(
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

  /** Cuts a tensor along its leading axes, which gives views whatever its strides are. */
  static List<Region> regions(NDArray array) {
    List<Long> shape = Arrays.stream(array.getShape().getShape()).boxed().toList();
    return new Region(Collections.nCopies(shape.size(), 0L), shape)
        .chunks(PIECE_BYTES / array.getDataType().getNumOfBytes());
  }

  /**
   * Returns a view that belongs to the scope, and can be written although the tensor is trained.
   */
  static NDArray piece(NDArray array, Region region, NDManager scope) {
    NDArray view = array.stopGradient();
    view.attach(scope);
    if (region.elements() == array.size()) {
      return view;
    }
    NDIndex index = new NDIndex();
    for (int axis = 0; axis < region.shape().size(); axis++) {
      long offset = region.offsets().get(axis);
      index.addSliceDim(offset, offset + region.shape().get(axis));
    }
    return view.get(index);
  }
}
