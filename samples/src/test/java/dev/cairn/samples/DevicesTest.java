package dev.cairn.samples;

import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.support.Child;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/**
 * What the sample says on GPU nodes that it cannot use. A few lines of C stand in for the CUDA
 * runtime.
 */
@Tag("external")
class DevicesTest {
  private static final String RUNTIME =
      """
      int cudaGetDeviceCount(int *count) { *count = 1; return 0; }
      int cudaRuntimeGetVersion(int *version) { *version = %d; return 0; }
      int cudaDeviceGetAttribute(int *value, int which, int device) { *value = which == 75 ? %d : 0; return 0; }
      """;

  @TempDir Path directory;

  private Child train(int cuda, int capability, String device, Map<String, String> more)
      throws IOException {
    Path source =
        Files.writeString(directory.resolve("runtime.c"), RUNTIME.formatted(cuda, capability));
    Child.run(
        List.of(
            "gcc", "-shared", "-nostdlib", "-o", directory + "/libcudart.so", source.toString()));
    Map<String, String> environment = new HashMap<>(more);
    environment.putAll(Map.of("LD_LIBRARY_PATH", directory.toString(), "DJL_OFFLINE", "true"));
    return Child.start(
        environment,
        Child.java(
            Train.class,
            List.of(),
            "--storage",
            directory.resolve("store"),
            "--epochs",
            1,
            "--device",
            device));
  }

  @Test
  void anOfflineNodeTrainsOnTheCpuUnlessTheGpuWasAskedFor() throws IOException {
    try (Child auto = train(12_080, 9, "auto", Map.of())) {
      assertThat(auto.expect(0).err())
          .contains("Downloading PyTorch for CUDA", "Training on the CPU", "cannot be fetched");
    }
    try (Child gpu = train(12_080, 9, "gpu", Map.of())) {
      assertThat(gpu.expect(1).err()).contains("cannot be fetched", "DJL_CACHE_DIR");
    }
  }

  @ParameterizedTest
  @CsvSource({"12040, 9, cu124", "12080, 7, sm_70"})
  void anOldRuntimeOrGpuIsNamed(int cuda, int capability, String named) throws IOException {
    try (Child child = train(cuda, capability, "gpu", Map.of())) {
      assertThat(child.expect(1).err()).contains("needs CUDA 12.8", named);
    }
  }

  @Test
  void aLibraryThatDoesNotLoadIsNamed() throws IOException {
    Path build = Files.createDirectory(directory.resolve("build"));
    Files.writeString(build.resolve("libtorch.so"), "not a library");
    try (Child child = train(12_080, 9, "auto", Map.of("PYTORCH_LIBRARY_PATH", build.toString()))) {
      assertThat(child.expect(1).err()).contains("does not load", "libtorch.so");
    }
    try (Child child = train(12_080, 9, "cpu", Map.of("PYTORCH_LIBRARY_PATH", build.toString()))) {
      assertThat(child.expect(1).err()).contains("train: Failed to load", "UnsatisfiedLinkError");
    }
  }
}
