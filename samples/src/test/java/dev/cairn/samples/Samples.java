package dev.cairn.samples;

import static org.assertj.core.api.Assertions.assertThat;

import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import dev.cairn.Checkpoint;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.internal.shared.SafetensorsHeader;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.Map;
import java.util.TreeMap;

/** What the tests of the samples share. */
final class Samples {
  private Samples() {}

  static JsonObject json(String text) {
    return JsonParser.parseString(text).getAsJsonObject();
  }

  /** Returns the tensor files of a run's newest checkpoint. */
  static Map<String, ByteBuffer> tensors(Object store, String run) throws IOException {
    try (StorageManager storage = StorageManager.open(store.toString())) {
      Map<String, ByteBuffer> tensors = new TreeMap<>();
      Checkpoint newest = Run.reader(storage, run).latest(checkpoint -> checkpoint).orElseThrow();
      for (String name : newest.metadata().resources().keySet()) {
        if (name.endsWith(".safetensors")) {
          byte[] file = newest.readAllBytes(name);
          SafetensorsHeader header =
              SafetensorsHeader.read(new ByteArrayInputStream(file), file.length, name);
          for (SafetensorsHeader.Tensor tensor : header.tensors()) {
            tensors.put(
                tensor.name(),
                ByteBuffer.wrap(
                    file, (int) (header.dataStart() + tensor.offset()), (int) tensor.size()));
          }
        }
      }
      assertThat(tensors).isNotEmpty();
      return tensors;
    }
  }
}
