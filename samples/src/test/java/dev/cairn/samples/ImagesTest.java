package dev.cairn.samples;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import ai.djl.ndarray.NDManager;
import ai.djl.training.dataset.ArrayDataset;
import java.io.DataOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.Stream;
import java.util.zip.GZIPOutputStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class ImagesTest {
  @TempDir Path directory;

  private void write(String name, int magic, int count, int itemBytes, boolean zipped)
      throws IOException {
    try (OutputStream file = Files.newOutputStream(directory.resolve(name));
        DataOutputStream out = new DataOutputStream(zipped ? new GZIPOutputStream(file) : file)) {
      for (int word : magic == 0x801 ? List.of(magic, count) : List.of(magic, count, 28, 28)) {
        out.writeInt(word);
      }
      out.write(new byte[count * itemBytes]);
    }
  }

  @Test
  void idxFilesAreReadGzippedOrNotAndABadOneIsNamed() throws IOException {
    write("train-images-idx3-ubyte.gz", 0x803, 5, 784, true);
    write("train-labels-idx1-ubyte.gz", 0x801, 5, 1, false);
    write("t10k-images-idx3-ubyte", 0x803, 2, 784, false);
    try (NDManager manager = NDManager.newBaseManager()) {
      assertThatThrownBy(() -> Images.read(manager, directory, 3))
          .hasMessageContaining("no t10k-labels-idx1-ubyte");
      write("t10k-labels-idx1-ubyte", 0x801, 2, 1, false);
      Images images = Images.read(manager, directory, 3);
      assertThat(
              Stream.of(images.training(), images.test()).map(data -> ((ArrayDataset) data).size()))
          .containsExactly(3L, 2L);
      write("t10k-images-idx3-ubyte", 0x803, 2, 700, false);
      assertThatThrownBy(() -> Images.read(manager, directory, 3))
          .hasMessageContaining("t10k-images-idx3-ubyte: it ends too soon");
    }
  }
}
