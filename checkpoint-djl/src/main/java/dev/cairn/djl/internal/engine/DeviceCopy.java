package dev.cairn.djl.internal.engine;

import static dev.cairn.djl.internal.engine.DjlReflection.isPyTorch;

import ai.djl.Device;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import dev.cairn.internal.task.Io;
import dev.cairn.tensors.Region;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;

/**
 * One copy between a piece of a tensor, on any device and with any strides, and main memory. It has
 * ended when its method returns, and comes after all work that the device was given before.
 *
 * @param host exactly the piece's bytes, in a direct buffer
 */
public record DeviceCopy(NDArray array, Region region, ByteBuffer host) {
  /** Where a tensor starts in main memory. Its type needs up to 8, and a GPU's bus likes more. */
  public static final int ALIGNMENT = 256;

  /** Main memory to be filled. */
  public interface Space {
    /**
     * Returns a buffer with bytes remaining, whose position the caller advances. Its address and
     * its limit are multiples of {@link #ALIGNMENT}.
     */
    ByteBuffer room() throws IOException;
  }

  /** Cuts a tensor into copies that take the space in order, and leave no gaps between them. */
  public static void plan(NDArray array, Space space, Io.Task<DeviceCopy> each) throws IOException {
    int elementBytes = array.getDataType().getNumOfBytes();
    if (array.size() > 0) {
      ByteBuffer room = space.room();
      room.position(HostMemory.roundUp(room.position(), ALIGNMENT));
    }
    for (long done = 0; done < array.size(); ) {
      ByteBuffer room = space.room();
      long most = Math.min(room.remaining(), TensorMemory.PIECE_BYTES) / elementBytes;
      Region region = regionAt(array, done, most);
      ByteBuffer host = room.slice(room.position(), (int) region.elements() * elementBytes);
      room.position(room.position() + host.limit());
      done += region.elements();
      each.run(new DeviceCopy(array, region, host));
    }
  }

  /** Returns the longest run of elements from a start that is a region, and so can be a view. */
  private static Region regionAt(NDArray array, long start, long most) {
    List<Long> offsets = new ArrayList<>();
    List<Long> shape = new ArrayList<>();
    long stride = array.size();
    for (long length : array.getShape().getShape()) {
      stride /= length;
      long offset = start / stride % length;
      offsets.add(offset);
      shape.add(start % stride == 0 ? Math.max(1, Math.min(length - offset, most / stride)) : 1);
    }
    return new Region(offsets, shape);
  }

  public void toHost(NDManager parent) {
    try (NDManager scope = parent.newSubManager(Device.cpu())) {
      NDArray piece = TensorMemory.piece(array, region, scope);
      if (isPyTorch(scope.getEngine())) {
        TensorMemory.assign(piece, onHost(piece, scope));
      } else {
        host.duplicate().put(piece.toByteBuffer());
      }
    }
  }

  void toDevice(NDManager parent) {
    try (NDManager scope = parent.newSubManager(Device.cpu())) {
      NDArray piece = TensorMemory.piece(array, region, scope);
      TensorMemory.assign(onHost(piece, scope), piece);
    }
  }

  /** On the CPU, DJL's PyTorch engine wraps a direct buffer instead of copying it. */
  private NDArray onHost(NDArray like, NDManager scope) {
    return scope.create(host.duplicate(), like.getShape(), like.getDataType());
  }
}
