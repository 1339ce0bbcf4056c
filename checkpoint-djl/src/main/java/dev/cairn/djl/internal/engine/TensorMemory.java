package dev.cairn.djl.internal.engine;

import ai.djl.Device;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.NDScope;
import ai.djl.ndarray.index.NDIndex;
import ai.djl.ndarray.types.Shape;
import dev.cairn.djl.internal.tensors.ByteSink;
import dev.cairn.djl.internal.tensors.ByteSource;
import dev.cairn.djl.internal.tensors.StoredTensors;
import dev.cairn.spi.SafetensorsHeader;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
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
  public static NDArray allocate(SafetensorsHeader.Tensor like, Device device, NDManager manager) {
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
    for (StoredTensors.Span<LiveTensor> span : stored.spans(targets)) {
      fill(span.tensors(), parent, span.source());
    }
  }

  /** Overwrites tensors in place with consecutive bytes, in as few reads as memory allows. */
  private static void fill(List<LiveTensor> tensors, NDManager parent, ByteSource source)
      throws IOException {
    try (NDManager scope = parent.newSubManager()) {
      List<ByteBuffer> buffers = new ArrayList<>();
      List<Staged> staged = new ArrayList<>();
      long offset = 0;
      long stagedBytes = 0;
      for (LiveTensor tensor : tensors) {
        for (NDArray piece : pieces(tensor.array(), scope)) {
          ByteBuffer own = isOnCpu(piece) ? ownMemory(piece, scope) : null;
          if (own != null) {
            buffers.add(own);
            continue;
          }
          NDArray copy = scope.create(piece.getShape(), piece.getDataType(), Device.cpu());
          staged.add(new Staged(piece, copy));
          buffers.add(copy.toByteBuffer(true));
          stagedBytes += LiveTensor.bytes(piece);
          if (stagedBytes >= PIECE_BYTES) {
            offset += flush(source, offset, buffers, staged);
            stagedBytes = 0;
          }
        }
      }
      flush(source, offset, buffers, staged);
    }
  }

  private static long flush(
      ByteSource source, long offset, List<ByteBuffer> buffers, List<Staged> staged)
      throws IOException {
    long count = buffers.stream().mapToLong(ByteBuffer::remaining).sum();
    source.read(offset, buffers);
    for (Staged one : staged) {
      try (NDArray copy = one.copy();
          NDArray moved = copy.toDevice(one.piece().getDevice(), true)) {
        one.piece().set(new NDIndex().addEllipseDim(), moved);
      }
    }
    buffers.clear();
    staged.clear();
    return count;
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
        (offset, buffers) -> {
          for (ByteBuffer buffer : buffers) {
            while (buffer.hasRemaining()) {
              buffer.put(ones, 0, Math.min(ones.length, buffer.remaining()));
            }
          }
        });
  }

  /** Cuts a tensor along its leading axes, which gives views whatever its strides are. */
  private static List<NDArray> pieces(NDArray array, NDManager scope) {
    List<NDArray> pieces = new ArrayList<>();
    if (array.size() > 0) {
      NDArray view = array.stopGradient();
      view.attach(scope);
      cut(view, pieces);
    }
    return pieces;
  }

  private static void cut(NDArray view, List<NDArray> pieces) {
    if (LiveTensor.bytes(view) <= PIECE_BYTES) {
      pieces.add(view);
      return;
    }
    long rows = view.getShape().get(0);
    long rowsPerPiece = PIECE_BYTES / (LiveTensor.bytes(view) / rows);
    for (long row = 0; row < rows; row += Math.max(1, rowsPerPiece)) {
      if (rowsPerPiece == 0) {
        cut(view.get(new NDIndex().addIndices(row)), pieces);
      } else {
        pieces.add(view.get(new NDIndex().addSliceDim(row, Math.min(rows, row + rowsPerPiece))));
      }
    }
  }
}
