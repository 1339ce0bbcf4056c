package dev.cairn.djl;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import ai.djl.Device;
import ai.djl.Model;
import ai.djl.engine.Engine;
import ai.djl.ndarray.NDArray;
import dev.cairn.djl.internal.engine.ModuleDump;
import java.io.ByteArrayOutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.zip.ZipEntry;
import java.util.zip.ZipFile;
import java.util.zip.ZipOutputStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class ModuleDumpTest {
  @TempDir private Path directory;

  private static Model load(Path file) throws Exception {
    Model model = Model.newInstance("script", Device.cpu());
    model.load(file, null, Map.of("trainParam", "true"));
    return model;
  }

  /** Each piece costs a copy of up to the whole module, so their number must not grow with it. */
  @Test
  void aLargeModuleIsHandedOverInAFewPiecesAndStaysWhole() throws Exception {
    try (Model model = load(Job.fixture("wide.pt"))) {
      List<Integer> pieces = new ArrayList<>();
      ModuleDump.write(
          model.getBlock(),
          Engine.getInstance(),
          new ByteArrayOutputStream() {
            @Override
            public synchronized void write(byte[] bytes, int offset, int length) {
              pieces.add(length);
            }
          });
      assertThat(pieces).hasSizeBetween(2, 17);

      Exports.toDjl(model, directory);
      try (Model exported = load(directory.resolve("wide.pt"))) {
        NDArray weight = exported.getBlock().getParameters().get("0.weight").getArray();
        assertThat(weight.get("::512, 0").toFloatArray())
            .containsExactly(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16);
      }
    }
  }

  /** A dump from a GPU differs from one from a CPU only in the name of its tensors' device. */
  @Test
  void aDumpFromAGpuLoadsOnAHostWithoutOne() throws Exception {
    Path file = directory.resolve("gpu.pt");
    try (ZipFile in = new ZipFile(Job.fixture("script.pt").toFile());
        ZipOutputStream out = new ZipOutputStream(Files.newOutputStream(file))) {
      for (ZipEntry entry : Collections.list(in.entries())) {
        String content = new String(in.getInputStream(entry).readAllBytes(), ISO_8859_1);
        out.putNextEntry(new ZipEntry(entry.getName()));
        out.write(content.replace("X\3\0\0\0cpu", "X\6\0\0\0cuda:0").getBytes(ISO_8859_1));
      }
    }
    try (Model refused = Model.newInstance("script", Device.cpu())) {
      assertThatThrownBy(() -> refused.load(file)).hasMessageContaining("CUDA");
    }

    ModuleDump.moveToCpu(file, Engine.getInstance());
    try (Model moved = load(file);
        Model original = load(Job.fixture("script.pt"))) {
      assertThat(Job.weights(moved)).isEqualTo(Job.weights(original));
    }
  }
}
