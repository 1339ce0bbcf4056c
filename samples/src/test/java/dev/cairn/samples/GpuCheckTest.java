package dev.cairn.samples;

import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.support.Child;
import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

@Tag("large")
class GpuCheckTest {
  @Test
  void onTheCpuEverythingHoldsAndNothingIsLeftBehind(@TempDir Path directory) throws IOException {
    String output =
        Child.run(
            Child.java(
                GpuCheck.class, List.of(), "--device", "cpu", "--mib", 32, "--dir", directory));
    assertThat(output.lines().map(line -> line.substring(0, 9).strip()).skip(1))
        .containsExactly(
            "not run",
            "held",
            "held",
            "held",
            "measured",
            "measured",
            "measured",
            "measured",
            "held",
            "measured");
    assertThat(directory).isEmptyDirectory();
  }

  @Test
  void theTimingsRunAloneAndOnThePathOfGpuTensors(@TempDir Path directory) throws IOException {
    String output =
        Child.run(
            Child.java(
                GpuCheck.class,
                List.of("-Ddev.cairn.djl.forceCopy=true"),
                "--device",
                "cpu",
                "--only",
                "timings",
                "--mib",
                32,
                "--dir",
                directory));
    assertThat(output)
        .contains("bare copies", "restore takes", "with the same bits")
        .doesNotContain("SIGKILL");
  }

  @Test
  void withoutAGpuItSaysSoInsteadOfCheckingTheCpu() throws IOException {
    try (Child child =
        Child.start(Map.of("CUDA_VISIBLE_DEVICES", ""), Child.java(GpuCheck.class, List.of()))) {
      assertThat(child.expect(1).err()).contains("gpu-check: ", "GPU");
      assertThat(child.out()).isEmpty();
    }
  }
}
