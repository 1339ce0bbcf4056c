package dev.cairn.cli.internal;

import static dev.cairn.cli.internal.Commands.cairn;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.StoreScope;
import dev.cairn.internal.shared.SafetensorsHeader;
import dev.cairn.tensors.TensorInfo;
import dev.cairn.tensors.Tensors;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.StringJoiner;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** A slip with slim, export or average is refused, and the ordinary work that is like it is not. */
class TensorSlipsTest {
  private static final String INDEX = "model.safetensors.index.json";

  @TempDir Path directory;
  private StorageManager storage;
  private Path store;
  private Path exported;

  @BeforeEach
  void open() throws IOException {
    store = directory.resolve("store");
    exported = directory.resolve("exported");
    storage = StorageManager.open(store.toString());
  }

  @AfterEach
  void close() throws IOException {
    storage.close();
  }

  private void put(String id, Map<String, byte[]> files) throws IOException {
    try (StoreScope scope = storage.storePath(id)) {
      for (Map.Entry<String, byte[]> file : files.entrySet()) {
        scope.write(file.getKey(), file.getValue());
      }
      scope.commit();
    }
  }

  private Set<String> filesOf(String id) throws IOException {
    return storage.checkpoint(id).metadata().resources().keySet();
  }

  private static byte[] vector(String name, String dtype, float... values) throws IOException {
    long bytes = TensorInfo.of(name, dtype, values.length).bytes();
    byte[] header =
        SafetensorsHeader.encode(
            List.of(
                new SafetensorsHeader.Tensor(name, dtype, List.of((long) values.length), 0, bytes)),
            Map.of());
    ByteBuffer file = ByteBuffer.allocate(header.length + (int) bytes).put(header);
    if (dtype.equals("F32")) {
      file.order(ByteOrder.LITTLE_ENDIAN).asFloatBuffer().put(values);
    }
    return file.array();
  }

  private static byte[] index(String json) {
    return ("{" + json + "}").replace('\'', '"').getBytes(UTF_8);
  }

  /** Returns a file as DCP writes it. Each part, such as {@code w@4}, has four rows from there. */
  private static byte[] slices(String... parts) throws IOException {
    List<SafetensorsHeader.Tensor> tensors = new ArrayList<>();
    StringJoiner places = new StringJoiner(",", "{", "}");
    for (String part : parts) {
      String[] nameAndRow = part.split("@", 2);
      tensors.add(
          new SafetensorsHeader.Tensor(
              nameAndRow[0], "F32", List.of(4L, 4L), 64L * tensors.size(), 64));
      places.add("\"%s\":{\"saved_offsets\":[%s,0]}".formatted(nameAndRow[0], nameAndRow[1]));
    }
    byte[] header =
        SafetensorsHeader.encode(tensors, Map.of("DCP_SHARDING_INFO", places.toString()));
    return Arrays.copyOf(header, header.length + 64 * parts.length);
  }

  /** Stores files such as {@code 2-model-1-of-1 w@4}, whose first number is the rank plus 1. */
  private void putSlices(String id, String layout) throws IOException {
    Map<String, byte[]> files = new HashMap<>();
    for (String file : layout.split("; ", -1)) {
      String[] words = file.split(" ", -1);
      files.put(
          "shard-" + words[0].replaceAll("[0-9]", "0000$0") + ".safetensors",
          slices(Arrays.copyOfRange(words, 1, words.length)));
    }
    put(id, files);
  }

  private void putWithAHeadInAFileOfItsOwn() throws IOException {
    put(
        "a",
        Map.of(
            INDEX,
            index(
                "'weight_map': {'w': 'model-00001-of-00001.safetensors', 'head': 'mtp.safetensors'}"),
            "model-00001-of-00001.safetensors",
            vector("w", "F32", 1),
            "mtp.safetensors",
            vector("head", "F32", 2),
            "draft.safetensors",
            vector("d", "F32", 3)));
  }

  @Test
  void slimDoesNotDropAFileThatAnIndexNames() throws IOException {
    putWithAHeadInAFileOfItsOwn();
    for (String glob : List.of("mtp", "mtp.safetensors", "model*.*", "*.json")) {
      assertThat(cairn(2, "slim", store, "a", "--drop", glob, "--replace").err())
          .contains("belong together", "whole family, model");
    }
    assertThatThrownBy(() -> storage.slim("a", "b", name -> name.startsWith("mtp")))
        .hasMessageContainingAll("mtp.safetensors", "whole family, model");
    assertThat(storage.list()).map(StorageMetadata::storageId).containsExactly("a");
  }

  @Test
  void slimDropsAFamilyWithAllThatItsIndexNames() throws IOException {
    putWithAHeadInAFileOfItsOwn();
    cairn(0, "slim", store, "a", "--drop", "model", "--id", "b");
    assertThat(filesOf("b")).containsExactly("draft.safetensors");
    cairn(0, "slim", store, "a", "--drop", "draft", "--replace");
    assertThat(Tensors.of(storage.checkpoint("a-slim")).list()).hasSize(2);
  }

  @Test
  void slimKnowsIndexesOfPicklesAndKeepsAFileThatTwoIndexesName() throws IOException {
    put(
        "a",
        Map.of(
            "pytorch_model.bin.index.json",
            index("'weight_map': {'a': 'a.bin', 'b': 'b.bin'}"),
            "a.bin",
            new byte[1],
            "b.bin",
            new byte[1],
            INDEX,
            index("'weight_map': {'w': 'base.safetensors'}"),
            "ema.safetensors.index.json",
            index("'weight_map': {'w': 'base.safetensors'}"),
            "base.safetensors",
            vector("w", "F32", 1)));
    cairn(2, "slim", store, "a", "--drop", "b.bin");
    cairn(0, "slim", store, "a", "--drop", "*.bin", "--drop", "ema");
    assertThat(filesOf("a-slim")).containsExactlyInAnyOrder(INDEX, "base.safetensors");
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      textBlock =
          """
          1-model-1-of-1 a@0; 3-model-1-of-1 c@0                          | shard-00002-model-00001
          2-model-1-of-1 w@0; 3-model-1-of-1 w@4                          | shard-00001-model-00001
          1-model-1-of-2 w@0; 2-model-1-of-2 w@4                          | shard-00001-model-00002
          1-model-1-of-2 w@0; 2-model-1-of-2 w@4; 1-model-2-of-2 v@0      | shard-00002-model-00002
          1-model-1-of-1 w@0; 2-model-1-of-1 w@4; 3-optimizer-1-of-1 m@0  | shard-00003-model-00001
          """)
  void exportAndAverageRefuseOnASignOfAMissingSlice(String layout, String missing)
      throws IOException {
    putSlices("a", layout);
    putSlices("b", layout);
    assertThat(cairn(1, "export", store, "a", exported).err()).contains(missing, "is missing");
    assertThat(exported).doesNotExist();
    assertThat(cairn(1, "average", store, "a", "b").err()).contains(missing);
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      textBlock =
          """
          1-model-1-of-1 w@0                                              | 4
          1-model-1-of-1 w@0; 2-model-1-of-1 w@4                          | 8
          1-model-1-of-1 w@0; 3-model-1-of-1 w@4                          | 8
          1-model-1-of-2 w@0; 2-model-2-of-2 v@0                          | 4
          1-model-1-of-1 w@0; 2-model-1-of-1; 3-model-1-of-1 v@0          | 4
          1-model-1-of-1 w@0; 1-optimizer-1-of-1 m@0; 2-optimizer-1-of-1 m@4 | 4
          """)
  void exportTakesSlicesOfWhichNoneIsMissing(String layout, long rows) throws IOException {
    putSlices("a", layout);
    cairn(0, "export", store, "a", exported);
    assertThat(Tensors.of(exported).get("w").shape()).containsExactly(rows, 4L);
  }

  @Test
  void exportRefusesAFileThatOneRankWroteOverAnothers() throws IOException {
    String file = "model-00001-of-00001.safetensors";
    String listing = "'metadata': {'total_size': %s}, 'weight_map': {'w': '" + file + "'}";
    put("half", Map.of(file, slices("w@0"), INDEX, index(listing.formatted(128))));
    assertThat(cairn(1, "export", store, "half", exported).err()).contains("save_distributed=True");

    put("whole", Map.of(file, slices("w@0"), INDEX, index(listing.formatted(64))));
    cairn(0, "export", store, "whole", exported);
    put("pruned", Map.of(file, vector("w", "F32", 1), INDEX, index(listing.formatted(128))));
    cairn(0, "export", store, "pruned", directory.resolve("pruned"));
  }

  @ParameterizedTest
  @CsvSource({"f16, 1e5", "f16, -65520", "bf16, 3.4e38"})
  void exportRefusesAValueThatWouldBecomeInfinite(String dtype, float value) throws IOException {
    put("a", Map.of("model.safetensors", vector("scale", "F32", 1, value)));
    assertThat(cairn(1, "export", store, "a", exported, "--dtype", dtype).err())
        .contains("scale has the value", "too large");
    assertThat(Files.exists(exported) ? exported.toFile().list() : new String[0]).isEmpty();
  }

  @Test
  void exportKeepsTheLargestValueAMaskAndWhatRoundsToZero() throws IOException {
    float mask = Float.NEGATIVE_INFINITY;
    put("a", Map.of("model.safetensors", vector("w", "F32", 65_519, mask, 1e-20f)));
    cairn(0, "export", store, "a", exported, "--dtype", "f16");
    Tensors model = Tensors.of(exported);
    float[] values = new float[3];
    model.read("w", model.get("w").whole(), "F32").buffer().asFloatBuffer().get(values);
    assertThat(values).containsExactly(65_504, mask, 0);
  }

  @Test
  void averageRefusesAMeanThatIsTooLargeOrNoNumber() throws IOException {
    put("large", Map.of("model.safetensors", vector("w", "F32", 1e6f)));
    put("half", Map.of("model.safetensors", vector("w", "F16", 0)));
    put("nan", Map.of("model.safetensors", vector("w", "F32", Float.NaN)));
    put("mask", Map.of("model.safetensors", vector("w", "F32", Float.NEGATIVE_INFINITY)));
    assertThat(cairn(1, "average", store, "large", "half").err())
        .contains("w has the value 500000");
    assertThat(cairn(1, "average", store, "nan", "large").err())
        .contains("w cannot be averaged", "/nan");
    assertThat(storage.list()).hasSize(4);

    cairn(0, "average", store, "half", "large");
    cairn(0, "average", store, "mask", "mask");
  }
}
