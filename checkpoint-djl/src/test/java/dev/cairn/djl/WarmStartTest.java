package dev.cairn.djl;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;

import ai.djl.Device;
import ai.djl.Model;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDArrays;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.core.Linear;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HexFormat;
import java.util.Map;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class WarmStartTest {
  @TempDir Path directory;
  private final Model model = Model.newInstance("warm", Device.cpu());
  private final NDManager manager = model.getNDManager();

  @AfterEach
  void close() {
    model.close();
  }

  /** Gives the model a bias of this size, and returns it. */
  private NDArray target(long size, DataType type) {
    model.setBlock(Linear.builder().setUnits(size).build());
    model.getBlock().initialize(manager, type, new Shape(1, 1));
    return model.getBlock().getParameters().get("bias").getArray();
  }

  private Weights stored(NDArray array) throws IOException {
    return Weights.of(
            TensorFile.write(directory.resolve("model.safetensors"), Map.of("bias", array)))
        .only("bias"::equals);
  }

  /** NaN has many forms, which all become the same here. */
  private static double[] values(NDArray array) {
    return array.toType(DataType.FLOAT64, true).toDoubleArray();
  }

  private static ByteBuffer everyPairOfBytes() {
    ByteBuffer bytes = ByteBuffer.allocate(2 << 16).order(ByteOrder.LITTLE_ENDIAN);
    for (int bits = 0; bits < 1 << 16; bits++) {
      bytes.putShort((short) bits);
    }
    return bytes.flip();
  }

  @Test
  void everyFp16AndBf16ValueWidensExactly() throws IOException {
    NDArray wide = target(1 << 16, DataType.FLOAT32);
    NDArray halves = manager.create(everyPairOfBytes(), new Shape(1 << 16), DataType.FLOAT16);
    stored(halves).loadInto(model);
    assertArrayEquals(values(halves), values(wide));

    stored(manager.create(everyPairOfBytes(), new Shape(2 << 16), DataType.UINT8)).loadInto(model);
    assertArrayEquals(
        IntStream.range(0, 1 << 16).mapToDouble(bits -> Float.intBitsToFloat(bits << 16)).toArray(),
        values(wide));
  }

  @ParameterizedTest
  @CsvSource({"FLOAT32, FLOAT16", "FLOAT64, FLOAT16", "FLOAT64, FLOAT32"})
  void narrowingIsOnRequestAndRoundsAsPyTorchDoes(DataType from, DataType to) throws IOException {
    // Each bit pattern that an fp16 can hold, each tie between two, and their neighbours.
    float[] floats = new float[3 << 20];
    for (int i = 0; i < floats.length; i++) {
      floats[i] = Float.intBitsToFloat(((i / 3) << 12) + i % 3 - 1);
    }
    NDArray source = manager.create(floats).toType(from, false);
    if (to == DataType.FLOAT32) {
      source = source.mul(Math.PI);
    }
    NDArray narrow = target(floats.length, to);
    Weights tooLarge = stored(source).narrowing();
    assertThatThrownBy(() -> tooLarge.loadInto(model)).hasMessageContaining("too large");
    NDArray overflows = source.toType(to, true).isInfinite().logicalXor(source.isInfinite());
    source = NDArrays.where(overflows, source.zerosLike(), source);
    Weights weights = stored(source);
    assertThatThrownBy(() -> weights.loadInto(model))
        .isInstanceOf(IncompatibleCheckpointException.class)
        .hasMessageContaining("narrowing()");
    weights.narrowing().loadInto(model);
    assertArrayEquals(values(source.toType(to, true)), values(narrow));
  }

  @ParameterizedTest
  @CsvSource({
    "76657273696f6e2068747470733a2f2f6769742d6c6673, a Git LFS pointer",
    "504b03040000080800000000, torch.save",
    "80028a0a6cfc9c46f9206aa8, pickle",
    "3c21444f43545950452068746d6c3e, HTML",
    "444a4c400000000100, Model.load",
    "474755460300000000, GGUF",
    "7b0a20202261726368, JSON",
    "80020000000000007b22, its header claims 640 bytes"
  })
  void aFileOfAnotherKindIsNamedForWhatItIs(String start, String expected) throws IOException {
    target(1, DataType.FLOAT32);
    Files.write(directory.resolve("model.safetensors"), HexFormat.of().parseHex(start));
    assertThatThrownBy(() -> Weights.of(directory).loadInto(model))
        .hasMessageContainingAll("model.safetensors", expected);
  }

  @Test
  void filesOfTwoSavesInOneDirectoryAreRefused() throws IOException {
    NDArray bias = target(1, DataType.FLOAT32);
    Files.createFile(directory.resolve("pytorch_model.bin"));
    assertThatThrownBy(() -> Weights.of(directory).loadInto(model))
        .hasMessageContaining("only [pytorch_model.bin]");

    stored(manager.create(new float[] {1}));
    TensorFile.write(
        directory.resolve("model-1.safetensors"), Map.of("bias", manager.create(new float[] {2})));
    TensorFile.write(directory.resolve("model-2.safetensors"), Map.of());
    Path index = directory.resolve("model.safetensors.index.json");
    Files.writeString(index, "{\"weight_map\": {\"bias\": \"model-1.safetensors\"}}");
    assertThatThrownBy(() -> Weights.of(directory).loadInto(model))
        .hasMessageContaining("both model.safetensors and model.safetensors.index.json");
    Weights.of(index).only("bias"::equals).loadInto(model);
    assertThat(bias.toFloatArray()).containsExactly(2);

    Files.writeString(
        index,
        "{\"weight_map\": {\"bias\": \"model-2.safetensors\", \"beta\": \"model-1.safetensors\"}}");
    assertThatThrownBy(() -> Weights.of(index).only("bias"::equals).loadInto(model))
        .hasMessageContaining("different saves");

    Files.writeString(index, "{\"weight_map\": {\"bias\": \"model.safetensors\"}}");
    Weights.of(directory).only("bias"::equals).loadInto(model);
    assertThat(bias.toFloatArray()).containsExactly(1);
  }
}
