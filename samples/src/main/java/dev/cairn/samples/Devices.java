package dev.cairn.samples;

import ai.djl.Device;
import ai.djl.engine.Engine;
import ai.djl.util.cuda.CudaUtils;
import java.io.IOException;
import java.net.URL;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Collections;
import java.util.Enumeration;
import java.util.List;
import java.util.function.Supplier;

/** Picks the device, and the build of PyTorch that can use it. */
final class Devices {
  enum Choice {
    AUTO,
    CPU,
    GPU
  }

  private Devices() {}

  /** Call this before anything else touches the engine, which is loaded only once. */
  static Device choose(Choice choice, int localRank) {
    if (choice == Choice.CPU) {
      return Device.cpu();
    }
    String obstacle;
    if (CudaUtils.getGpuCount() > 0) {
      int gpus = withoutBundledEngine(Engine::getInstance).getGpuCount();
      if (gpus > 0) {
        return Device.gpu(localRank % gpus);
      }
      obstacle = "DJL has no build of PyTorch for CUDA " + CudaUtils.getCudaVersionString();
    } else if (Files.exists(Path.of("/dev/nvidiactl"))) {
      obstacle =
          "there is an NVIDIA driver, but no visible GPU, or no libcudart.so on LD_LIBRARY_PATH";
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
