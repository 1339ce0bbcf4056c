package dev.cairn.tensors;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import dev.cairn.Checkpoint;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.StorageManager;
import dev.cairn.StoreScope;
import dev.cairn.internal.shared.SafetensorsHeader;
import dev.cairn.testkit.Blobs;
import dev.cairn.testkit.FaultyBackend;
import dev.cairn.testkit.StorageExtension;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.Channels;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;

@ExtendWith(StorageExtension.class)
class TensorsTest {
  @Test
  void onlyTheBlocksThatAPartLiesInAreFetchedAndEachOnce(
      StorageManager storage, FaultyBackend backend) throws IOException {
    // Each row is 12 MiB, so a column lies in one block of every three.
    TensorInfo wide = TensorInfo.of("wide", "I64", 3, 3 << 19);
    Tensors tensors = Tensors.of(Grids.store(storage, "a", Grids.whole(wide)));
    List<TensorPart> columns =
        Stream.of(5, 9, 700)
            .map(
                column ->
                    TensorPart.allocate(wide, Grids.region(List.of(0, column), List.of(3, 1))))
            .toList();
    int before = backend.history().size();
    tensors.read(columns);
    assertThat(backend.history().size() - before).isEqualTo(3);
    assertThat(columns).allMatch(part -> part.equals(Grids.part(wide, part.region())));
  }

  @Test
  void slicesHaveSmallBlocksThatEveryWayOfReadingAndCopyingKnows(
      StorageManager storage, FaultyBackend backend) throws Exception {
    TensorInfo table = TensorInfo.of("table", "I64", 9, 1 << 17);
    Checkpoint saved = Grids.saveSlices(storage, List.of(List.of(Grids.whole(table))));
    String file = "shard-00001-model-00001-of-00001.safetensors";
    assertThat(saved.blockSize(file)).isEqualTo(256 << 10);
    int before = backend.history().size();
    assertThat(Channels.newInputStream(saved.newChannel(file)).readAllBytes())
        .isEqualTo(saved.readAllBytes(file));
    assertThat(backend.history().size() - before)
        .as("requests, for 37 blocks read twice")
        .isEqualTo(5);

    String id = saved.metadata().storageId();
    assertThat(storage.slim(id, "slim", name -> !name.equals(file)))
        .isEqualTo(storage.slim(id, "slim", name -> !name.equals(file)));
    assertThat(
            Grids.read(Tensors.of(storage.checkpoint("slim")), "table").equals(Grids.whole(table)))
        .isTrue();

    assertThat(storage.checkpoint("slim").blockSize(file)).isEqualTo(256 << 10);

    Blobs.flipBit(backend, id + "/files/" + file);
    assertThatThrownBy(saved::verify).isInstanceOf(CorruptCheckpointException.class);
    assertThat(table.whole().chunks(1 << 17))
        .as("the rows that lie in the damaged block")
        .filteredOn(
            row -> catchThrowable(() -> Tensors.of(saved).read("table", row, "I64")) != null)
        .hasSizeBetween(1, 2);
  }

  @Test
  void withAnIndexOnlyTheWantedShardIsOpened(StorageManager storage, FaultyBackend backend)
      throws IOException {
    try (StoreScope scope = storage.storePath("a")) {
      Grids.write(
          scope,
          "nested/model",
          4,
          Grids.floats("x", 1),
          Grids.floats("y", 2),
          Grids.floats("z", 3));
      scope.commit();
    }
    Tensors tensors = Tensors.of(storage.checkpoint("a"), "nested/model");
    assertThat(Grids.read(tensors, "y")).isEqualTo(Grids.floats("y", 2));
    assertThat(backend.history())
        .filteredOn(op -> op.kind() == FaultyBackend.Kind.READ && op.key().endsWith(".safetensors"))
        .isNotEmpty()
        .allMatch(op -> op.key().endsWith("model-00002-of-00003.safetensors"));
    assertThat(Tensors.families(storage.checkpoint("a"))).containsExactly("nested/model");
    assertThat(tensors.metadata()).containsEntry("note", "ünchanged");
  }

  @Test
  void elementsThatStraddleBlocksAreConverted(StorageManager storage) throws IOException {
    TensorInfo tensor = TensorInfo.of("w", "F64", 600_000);
    byte[] header =
        SafetensorsHeader.encode(
            List.of(
                new SafetensorsHeader.Tensor("odd", "U8", List.of(3L), 0, 3),
                new SafetensorsHeader.Tensor("w", "F64", tensor.shape(), 3, tensor.bytes())));
    byte[] file =
        ByteBuffer.allocate(header.length + 3 + (int) tensor.bytes())
            .put(header)
            .put(new byte[3])
            .put(Grids.whole(tensor).buffer())
            .array();
    try (StoreScope scope = storage.storePath("a")) {
      scope.write("model.safetensors", file).commit();
    }
    assertThat(Tensors.of(storage.checkpoint("a")).read("w", tensor.whole(), "F32"))
        .isEqualTo(Grids.whole(TensorInfo.of("w", "F32", 600_000)));
  }

  @Test
  void aRequestThatDoesNotFitIsRefused(StorageManager storage) throws IOException {
    TensorInfo counts = TensorInfo.of("counts", "I64", 4);
    Tensors tensors = Tensors.of(Grids.store(storage, "a", Grids.whole(counts)));
    assertThatThrownBy(() -> tensors.get("count")).hasMessageContaining("no tensor count");
    assertThatThrownBy(() -> tensors.read("counts", counts.whole(), "F64"))
        .hasMessageContaining("is I64 [4]");
    assertThatThrownBy(() -> tensors.read(List.of(Grids.whole(TensorInfo.of("counts", "I64", 3)))))
        .hasMessageContaining("cannot be read as I64 [3]");
    assertThatThrownBy(() -> tensors.read("counts", Grids.region(List.of(2), List.of(3)), "I64"))
        .hasMessageContaining("counts[2:5] is not inside");
    assertThatThrownBy(() -> new TensorPart(counts, counts.whole(), ByteBuffer.allocate(16)))
        .hasMessageContaining("16 bytes");
    assertThatThrownBy(() -> TensorInfo.of("huge", "F32", 1L << 40, 1L << 40))
        .hasMessageContaining("overflows");
  }

  @Test
  void aPickleIsNamedAndNeverOpened(StorageManager storage, FaultyBackend backend)
      throws IOException {
    try (StoreScope scope = storage.storePath("a")) {
      scope.write("pytorch_model.bin", new byte[] {(byte) 0x80, 2}).commit();
    }
    assertThatThrownBy(() -> Tensors.of(storage.checkpoint("a")))
        .isInstanceOf(NoSuchFileException.class)
        .hasMessageContaining("pytorch_model.bin looks like a pickle");
    assertThat(backend.history())
        .noneMatch(op -> op.kind() == FaultyBackend.Kind.READ && op.key().endsWith(".bin"));
  }

  @Test
  void shardsWithoutTheirIndexAreReadIfAllAreThere(StorageManager storage, @TempDir Path directory)
      throws IOException {
    TensorExport.of(Grids.store(storage, "a", Grids.floats("x", 1), Grids.floats("y", 2)))
        .maxShardBytes(4)
        .writeTo(directory);
    Files.delete(directory.resolve("model.safetensors.index.json"));
    assertThat(Tensors.of(directory).list()).hasSize(2);
    Files.delete(directory.resolve("model-00002-of-00002.safetensors"));
    assertThatThrownBy(() -> Tensors.of(directory))
        .hasMessageContaining("model-00002-of-00002.safetensors is missing");
  }

  @Test
  void aWholeFileIsReadDespiteALeftoverShardAndMetadataFromItsPast(@TempDir Path directory)
      throws IOException {
    byte[] header =
        SafetensorsHeader.encode(
            List.of(new SafetensorsHeader.Tensor("renamed", "F32", List.of(1L), 0, 4)),
            Map.of("DCP_SHARDING_INFO", "{\"old\": {\"saved_offsets\": [0]}}"));
    Path file =
        Files.write(
            directory.resolve("model.safetensors"), Arrays.copyOf(header, header.length + 4));
    Files.copy(file, directory.resolve("model-00001-of-00002.safetensors"));
    assertThat(Grids.read(Tensors.of(directory), "renamed")).isEqualTo(Grids.floats("renamed", 0));
    Files.copy(file, directory.resolve("model-00002-of-00002.safetensors"));
    assertThatThrownBy(() -> Tensors.of(directory)).hasMessageContaining("has both");
  }

  @Test
  void aTensorThatOnlyTheIndexHasFailsAnExport(StorageManager storage, @TempDir Path directory)
      throws IOException {
    try (StoreScope scope = storage.storePath("a")) {
      Grids.write(scope, "part", 4, Grids.floats("x", 1));
      scope
          .write(
              "model.safetensors.index.json",
              "{\"weight_map\": {\"x\": \"part.safetensors\", \"y\": \"part.safetensors\"}}"
                  .getBytes(UTF_8))
          .commit();
    }
    assertThatThrownBy(() -> TensorExport.of(storage.checkpoint("a")).writeTo(directory))
        .hasMessageContaining("puts y in part.safetensors, which lacks it");
  }
}
