package dev.cairn.samples;

import ai.djl.Device;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.index.NDIndex;
import ai.djl.ndarray.types.Shape;
import com.sun.jna.NativeLibrary;
import com.sun.jna.ptr.PointerByReference;

/**
 * The least that a snapshot can cost: one copy of its bytes, all in one call, into memory that is
 * ready. On a GPU that is CUDA alone, so nothing that DJL or Cairn does can slow it down.
 */
final class BareCopy {
  private static final int ROUNDS = 5;
  private static final int DEVICE_TO_HOST = 2;

  private BareCopy() {}

  static Times measure(Device device, long bytes) {
    return device.isGpu() ? fromGpu(device.getDeviceId(), bytes) : onCpu(bytes);
  }

  private static Times onCpu(long bytes) {
    try (NDManager manager = NDManager.newBaseManager(Device.cpu())) {
      NDArray from = manager.ones(new Shape(bytes / Float.BYTES));
      NDArray to = from.zerosLike();
      return repeat(() -> to.set(new NDIndex().addEllipseDim(), from));
    }
  }

  private static Times fromGpu(int gpu, long bytes) {
    NativeLibrary cuda = NativeLibrary.getInstance("cudart");
    PointerByReference from = new PointerByReference();
    PointerByReference to = new PointerByReference();
    call(cuda, "cudaSetDevice", gpu);
    call(cuda, "cudaMalloc", from, bytes);
    call(cuda, "cudaMallocHost", to, bytes);
    Times times =
        repeat(
            () -> call(cuda, "cudaMemcpy", to.getValue(), from.getValue(), bytes, DEVICE_TO_HOST));
    call(cuda, "cudaFreeHost", to.getValue());
    call(cuda, "cudaFree", from.getValue());
    return times;
  }

  private static void call(NativeLibrary cuda, String function, Object... arguments) {
    int status = cuda.getFunction(function).invokeInt(arguments);
    if (status != 0) {
      throw new IllegalStateException(
          function + " failed with CUDA error " + status + ". If memory is short, lower --mib");
    }
  }

  private static Times repeat(Runnable copy) {
    copy.run();
    Times times = new Times();
    for (int round = 0; round < ROUNDS; round++) {
      long start = System.nanoTime();
      copy.run();
      times.addSince(start);
    }
    return times;
  }
}
