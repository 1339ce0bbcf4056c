package dev.cairn.djl.internal.engine;

import com.sun.jna.Native;
import com.sun.jna.NativeLibrary;
import dev.cairn.internal.task.Workers;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.concurrent.FutureTask;
import java.util.concurrent.atomic.AtomicBoolean;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Page-locks memory, so that a GPU copies to and from it directly. All calls to CUDA are here.
 *
 * <p>The runtime is the one by which DJL counts GPUs. PyTorch may have loaded another copy, but the
 * lock is kept by the driver, which they share.
 */
final class PageLock {
  private static final Logger log = LoggerFactory.getLogger(PageLock.class);

  /** With {@code cudaHostRegisterPortable}, the memory counts as locked for every GPU. */
  private static final int PORTABLE = 1;

  private static final AtomicBoolean warned = new AtomicBoolean();

  private final ByteBuffer pages;
  private final int gpu;

  private PageLock(ByteBuffer pages, int gpu) {
    this.pages = pages;
    this.gpu = gpu;
  }

  /**
   * Locks whole pages, or returns null if that cannot be done.
   *
   * @param gpu one that is in use, because CUDA takes hundreds of MB on any that it is called for
   */
  static @Nullable PageLock tryLock(ByteBuffer pages, int gpu) {
    try {
      long bytes = pages.capacity();
      callFor(gpu, "cudaHostRegister", Native.getDirectBufferPointer(pages), bytes, PORTABLE);
      return new PageLock(pages, gpu);
    } catch (IOException | RuntimeException | LinkageError e) {
      if (!warned.getAndSet(true)) {
        log.warn(
            "Memory cannot be page-locked, so saves and restores on the GPU are slower: {}",
            e.toString());
      }
      return null;
    }
  }

  /** Returns false if the pages may still be locked. */
  boolean unlock() {
    try {
      callFor(gpu, "cudaHostUnregister", Native.getDirectBufferPointer(pages));
      return true;
    } catch (IOException e) {
      log.warn("{} MiB stay page-locked: {}", pages.capacity() >> 20, e.getMessage());
      return false;
    }
  }

  /**
   * CUDA keeps a current device and a last error for each thread, and PyTorch would report ours as
   * the failure of its next kernel. So each call has a thread that ends with it.
   */
  private static void callFor(int gpu, String function, Object... arguments) throws IOException {
    FutureTask<Boolean> task =
        new FutureTask<>(
            () -> {
              call("cudaSetDevice", gpu);
              call(function, arguments);
              return true;
            });
    Workers.daemons("cairn-page-lock").newThread(task).start();
    Workers.await(task);
  }

  private static void call(String function, Object... arguments) throws IOException {
    int status = Cudart.LIBRARY.getFunction(function).invokeInt(arguments);
    if (status != 0) {
      throw new IOException(function + " failed with CUDA error " + status);
    }
  }

  /** JNA unloads a library that nothing refers to. */
  private static final class Cudart {
    static final NativeLibrary LIBRARY = NativeLibrary.getInstance("cudart");
  }
}
