package dev.cairn.djl;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import dev.cairn.internal.shared.SafetensorsHeader;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;

/** Writes safetensors files as another program would. */
final class TensorFile {
  private TensorFile() {}

  static Path write(Path file, Map<String, NDArray> arrays) throws IOException {
    List<SafetensorsHeader.Tensor> entries = new ArrayList<>();
    ByteArrayOutputStream data = new ByteArrayOutputStream();
    for (Map.Entry<String, NDArray> named : arrays.entrySet()) {
      NDArray array = named.getValue();
      // DJL has no bf16, so pairs of bytes stand for it.
      boolean bf16 = array.getDataType() == DataType.UINT8;
      Shape shape = bf16 ? new Shape(array.size() / 2) : array.getShape();
      byte[] bytes = array.toByteArray();
      entries.add(
          new SafetensorsHeader.Tensor(
              named.getKey(),
              bf16 ? "BF16" : "F" + 8 * array.getDataType().getNumOfBytes(),
              Arrays.stream(shape.getShape()).boxed().toList(),
              data.size(),
              bytes.length));
      data.write(bytes);
    }
    Files.write(file, SafetensorsHeader.encode(entries));
    return Files.write(file, data.toByteArray(), StandardOpenOption.APPEND);
  }
}
