package dev.cairn.samples;

import ai.djl.Device;
import ai.djl.engine.Engine;
import ai.djl.engine.EngineException;
import ai.djl.util.Utils;
import ai.djl.util.cuda.CudaUtils;
import java.io.IOException;
import java.net.URL;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Collections;
import java.util.Enumeration;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.function.Supplier;
import java.util.stream.Stream;

/** Picks the device, and the build of PyTorch that can use it. */
final class Devices {
  enum Choice {
    AUTO,
    CPU,
    GPU
  }

  private static final int LEAST_CUDA = 12_080;
  private static final int TURING = 75;

  private Devices() {}

  /** Call this before anything else touches the engine, which is loaded only once. */
  static Device choose(Choice choice, int localRank) {
    if (choice == Choice.CPU) {
      return Device.cpu();
    }
    String obstacle;
    if (CudaUtils.getGpuCount() > 0) {
      obstacle = loadCudaBuild().orElse(null);
      if (obstacle == null) {
        return Device.gpu(localRank % Engine.getInstance().getGpuCount());
      }
    } else if (Files.exists(Path.of("/dev/nvidiactl"))) {
      obstacle =
          "there is an NVIDIA driver, but CUDA finds no GPU. LD_LIBRARY_PATH must lead to libcudart.so and to the driver's libcuda.so.1, which GKE puts in /usr/local/nvidia/lib64. It is "
              + System.getenv("LD_LIBRARY_PATH");
    } else if (choice == Choice.AUTO) {
      return Device.cpu();
    } else {
      obstacle = "this machine has no NVIDIA GPU";
    }
    if (choice == Choice.GPU) {
      throw new IllegalStateException("--device gpu was given, but " + obstacle);
    }
    System.err.println("Training on the CPU, because " + obstacle);
    return Device.cpu();
  }

  /** Returns what stands in the way, if the build for the CPU can still be loaded instead. */
  private static Optional<String> loadCudaBuild() {
    if (CudaUtils.getCudaVersion() < LEAST_CUDA
        || Integer.parseInt(CudaUtils.getComputeCapability(0)) < TURING) {
      return Optional.of(
          "PyTorch's build needs CUDA 12.8 and compute capability 7.5, and this has cu%s and sm_%s"
              .formatted(CudaUtils.getCudaVersionString(), CudaUtils.getComputeCapability(0)));
    }
    Path cache = Utils.getEngineCacheDir("pytorch");
    boolean cached =
        Stream.of(Objects.requireNonNullElse(cache.toFile().list(), new String[0]))
            .anyMatch(name -> name.contains("-cu"));
    if (!cached && Utils.getEnvOrSystemProperty("PYTORCH_LIBRARY_PATH") == null) {
      System.err.println(
          "Downloading PyTorch for CUDA, a few GB, into "
              + cache
              + ". To do that only once, keep DJL_CACHE_DIR on a volume");
    }
    try {
      return withoutBundledEngine(Engine::getInstance).getGpuCount() > 0
          ? Optional.empty()
          : Optional.of("DJL has no build of PyTorch for CUDA " + CudaUtils.getCudaVersionString());
    } catch (EngineException e) {
      Throwable cause = rootCause(e);
      if (cause instanceof IOException) {
        return Optional.of(
            "PyTorch for CUDA cannot be fetched ("
                + cause
                + "). Fill DJL_CACHE_DIR on a machine that is online");
      }
      // Some of its libraries are loaded by now, so the other build cannot be.
      throw new IllegalStateException("PyTorch for CUDA does not load: " + cause, e);
    }
  }

  /** Whatever keeps the engine from loading, DJL's own message is the same. */
  static Throwable rootCause(EngineException e) {
    Throwable cause = e;
    while (cause.getCause() != null) {
      cause = cause.getCause();
    }
    return cause;
  }

  /**
   * DJL prefers any engine on the classpath, even a CPU one, to downloading the CUDA build. So the
   * bundled one is hidden while it looks.
   */
  static <T> T withoutBundledEngine(Supplier<T> action) {
    Thread thread = Thread.currentThread();
    ClassLoader usual = thread.getContextClassLoader();
    thread.setContextClassLoader(
        new ClassLoader(usual) {
          @Override
          public Enumeration<URL> getResources(String name) throws IOException {
            List<URL> found = Collections.list(super.getResources(name));
            found.removeIf(url -> url.getPath().contains("pytorch-native-cpu"));
            return Collections.enumeration(found);
          }
        });
    try {
      return action.get();
    } finally {
      thread.setContextClassLoader(usual);
    }
  }
}
