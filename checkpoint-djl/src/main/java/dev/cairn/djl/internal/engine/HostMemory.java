package dev.cairn.djl.internal.engine;

import ai.djl.Device;
import ai.djl.engine.Engine;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.NDScope;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import java.nio.ByteBuffer;
import org.jspecify.annotations.Nullable;

/**
 * A block of main memory, which is page-locked once a GPU uses it. The engine allocates it: direct
 * buffers are capped by the heap's size.
 */
public final class HostMemory implements AutoCloseable {
  /** The largest page of any platform. A locked page must hold nothing of another allocation. */
  private static final int PAGE_BYTES = 64 << 10;

  private final NDManager manager;
  private final ByteBuffer pages;
  private final ByteBuffer bytes;
  private boolean lockTried;
  private @Nullable PageLock lock;

  /** Allocates this many bytes, rounded up to {@link DeviceCopy#ALIGNMENT}. */
  public HostMemory(Engine engine, int size) {
    // Not below the trainer's manager, which may be closed while a save still reads this.
    manager = engine.newBaseManager(Device.cpu());
    try {
      int whole = roundUp(size, PAGE_BYTES);
      NDArray block = manager.create(new Shape((long) whole + PAGE_BYTES), DataType.UINT8);
      // A scope of the caller's would free it under the background thread.
      NDScope.unregister(block);
      pages = block.toByteBuffer(true).alignedSlice(PAGE_BYTES).slice(0, whole);
      bytes = pages.slice(0, roundUp(size, DeviceCopy.ALIGNMENT));
    } catch (RuntimeException e) {
      manager.close();
      throw e;
    }
  }

  static int roundUp(int size, int unit) {
    return (size + unit - 1) / unit * unit;
  }

  /** Returns the same buffer each time, so its position can tell how much is in use. */
  public ByteBuffer bytes() {
    return bytes;
  }

  /** Locks the memory if the array is on a GPU. Locking is slow, so it is tried only once. */
  public void lockFor(NDArray array) {
    if (!lockTried && (array.getDevice().isGpu() || TensorMemory.isCopyForced())) {
      lockTried = true;
      lock = PageLock.tryLock(pages, Math.max(0, array.getDevice().getDeviceId()));
    }
  }

  @Override
  public void close() {
    // If locked memory were freed, copies for the next owner of its address would go to old pages.
    if (lock == null || lock.unlock()) {
      lock = null;
      manager.close();
    }
  }
}
