package dev.cairn.cli.internal;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.StoreScope;
import dev.cairn.cli.internal.output.Terminal;
import dev.cairn.tensors.Region;
import dev.cairn.tensors.Slices;
import dev.cairn.tensors.TensorInfo;
import dev.cairn.tensors.TensorPart;
import dev.cairn.tensors.Tensors;
import java.io.IOException;
import java.io.StringWriter;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class TensorCommandsTest {
  @TempDir Path directory;
  private StorageManager storage;
  private String store;

  @BeforeEach
  void open() throws IOException {
    store = directory.resolve("store").toString();
    storage = StorageManager.open(store);
  }

  @AfterEach
  void close() throws IOException {
    storage.close();
  }

  /** Returns both outputs. */
  private static String cairn(int status, Object... arguments) {
    StringWriter both = new StringWriter();
    int actual =
        CairnCommand.run(
            new Terminal(both, both, false),
            Stream.of(arguments).map(String::valueOf).toArray(String[]::new));
    assertThat(actual).as("%s", both).isEqualTo(status);
    assertThat(both.toString()).doesNotContain("\033");
    return both.toString().strip();
  }

  private static TensorPart filled(TensorInfo tensor, Region region, float value) {
    TensorPart part = TensorPart.allocate(tensor, region);
    for (ByteBuffer out = part.buffer(); out.hasRemaining(); ) {
      out.putFloat(value);
    }
    return part;
  }

  /** Saves one checkpoint of the run "job" for each value, with a table in two slices. */
  private List<String> save(float... values) throws IOException {
    TensorInfo table = TensorInfo.of("layers.0/table", "F32", 1000, 4);
    TensorInfo bias = TensorInfo.of("bias\033", "F32", 2);
    List<String> ids = new ArrayList<>();
    try (Run run = Run.builder(storage, "job").build()) {
      for (float value : values) {
        List<TensorPart> parts =
            List.of(
                filled(table, table.whole().split(0, 0, 2), value),
                filled(table, table.whole().split(0, 1, 2), value),
                filled(bias, bias.whole(), value));
        ids.add(
            Slices.of(parts)
                .and("optimizer", parts)
                .saveOnAllRanks(
                    run,
                    ids.size(),
                    draft -> draft.metric("loss", value).write("config.json", "{}".getBytes(UTF_8)))
                .metadata()
                .orElseThrow()
                .storageId());
      }
    }
    return ids;
  }

  @Test
  void showGivesGlobalShapesAndCountsAndExportGivesWholeTensors() throws IOException {
    save(1);
    assertThat(cairn(0, "show", store, "latest"))
        .containsPattern("layers.0/table +F32 +\\[1000, 4] +in 2 files")
        .containsPattern("model +4,002 in 2 tensors");

    cairn(
        0,
        "export",
        store,
        "latest",
        directory.resolve("a"),
        "--dtype",
        "bfloat16",
        "--only",
        "*table");
    assertThat(Tensors.of(directory.resolve("a/model.safetensors")).list())
        .containsExactly(TensorInfo.of("layers.0/table", "BF16", 1000, 4));
    cairn(
        0,
        "export",
        store,
        "latest",
        directory.resolve("b"),
        "--max-shard",
        "1.5 kB",
        "--optimizer");
    assertThat(directory.resolve("b").toFile().list())
        .hasSize(7)
        .contains(
            "config.json", "model.safetensors.index.json", "optimizer-00002-of-00002.safetensors");

    assertThat(cairn(1, "export", store, "latest", directory.resolve("a")))
        .contains("model.safetensors: already exists");
    assertThat(cairn(1, "export", store, "latest", directory.resolve("c"), "--only", "tabel"))
        .contains("matches tabel");
    assertThat(cairn(2, "export", store, "latest", directory.resolve("c"), "--dtype", "int8"))
        .contains("not to INT8");
    assertThat(cairn(2, "export", store, "latest", directory.resolve("c"), "--max-shard", "big"))
        .contains("not a size");
  }

  @Test
  void diffListsWhatChangedAndExitsWithZeroOnlyIfNothingDid() throws IOException {
    List<String> ids = save(2, 3, Float.NaN);
    assertThat(cairn(1, "diff", store, ids.get(0), ids.get(1)))
        .containsPattern("metric.loss +2.0 +3.0")
        .containsPattern("layers.0/table +model +1.00 +0.500")
        .doesNotContain("config.json");
    JsonObject json =
        JsonParser.parseString(cairn(1, "diff", store, ids.get(0), ids.get(2), "--json"))
            .getAsJsonObject();
    assertThat(json.get("equal").getAsBoolean()).isFalse();
    assertThat(json.getAsJsonArray("tensors").get(1).getAsJsonObject().get("nan_after").getAsLong())
        .isEqualTo(4000);
    assertThat(cairn(0, "diff", store, ids.get(0), cairn(0, "rollback", store, ids.get(0))))
        .isEqualTo("They are equal.");
  }

  @Test
  void anAverageIsStoredBesideTheRunAndIsNotItsLatest() throws IOException {
    List<String> ids = save(1, 2);
    assertThat(cairn(0, "average", store, ids.get(0), "latest", "--id", "soup")).isEqualTo("soup");
    Tensors mean = Tensors.of(storage.checkpoint("soup"));
    assertThat(mean.read("bias\033", mean.get("bias\033").whole(), "F32").buffer().getFloat())
        .isEqualTo(1.5f);
    assertThat(storage.checkpoint("soup").metadata().resources())
        .containsOnlyKeys("model.safetensors", "config.json");
    assertThat(cairn(0, "show", store, "latest")).contains(ids.get(1));
    assertThat(cairn(0, "ls", store)).containsPattern("soup.*PARTIAL");
    cairn(2, "average", store, ids.get(0));
  }

  @Test
  void aSlimmedCopyKeepsMetricsAndPinAndIsNeverResumed() throws IOException {
    List<String> ids = save(1, 2);
    String last = ids.get(1);
    storage.pin(last);
    storage.addMetric(last, "bleu", 30);
    String slim = cairn(0, "slim", store, "latest", "--drop", "optimizer*");
    assertThat(cairn(2, "slim", store, "latest", "--drop", "optimizer", "--replace"))
        .contains("needs an id");
    assertThat(cairn(2, "slim", store, last, "--drop", "shard-*-optimizer-*"))
        .contains("Drop the whole family, optimizer");
    assertThat(cairn(1, "slim", store, last, "--drop", "config.json", "--replace")).contains(slim);
    assertThat(cairn(2, "slim", store, last, "--drop", "*", "--id", "empty"))
        .contains("every file");
    assertThat(
            cairn(
                2,
                "slim",
                store,
                last,
                "--drop",
                "config.json",
                "--id",
                last.replace("job", "other")))
        .contains("a resume could pick");
    for (int repeat = 0; repeat < 2; repeat++) {
      assertThat(cairn(0, "slim", store, last, "--drop", "optimizer", "--replace"))
          .contains(slim, "would now resume from " + ids.get(0));
    }

    StorageMetadata copy = storage.checkpoint(slim).metadata();
    assertThat(copy.resources().keySet()).hasSize(4).noneMatch(name -> name.contains("optimizer"));
    assertThat(copy.metrics()).isEqualTo(Map.of("loss", 2.0, "bleu", 30.0));
    assertThat(copy.pinned()).isTrue();
    assertThat(storage.list())
        .map(StorageMetadata::storageId)
        .containsExactlyInAnyOrder(ids.get(0), slim);
    try (Run run = Run.builder(storage, "job").build()) {
      assertThat(run.resume(found -> found.metadata().storageId())).contains(ids.get(0));
      assertThatThrownBy(() -> run.resumeFrom(slim, found -> true))
          .hasMessageContaining("no run can go on from it");
    }
    cairn(2, "rollback", store, slim, "--run", "other");
  }

  @Test
  void partialCheckpointsTakeNoPlaceInAPolicyAndAreKept() throws IOException {
    for (String id : List.of("a", "b", "c")) {
      try (StoreScope scope = storage.storePath(id)) {
        Files.createDirectory(scope.path().resolve("empty"));
        scope.write("kept", new byte[1]).write("sub/dropped", new byte[1]).commit();
      }
      cairn(0, "slim", store, id, "--drop", "dropped");
    }
    cairn(0, "gc", store, "--keep-last", 2, "--include-named");
    assertThat(storage.list())
        .map(StorageMetadata::storageId)
        .containsExactlyInAnyOrder("a-slim", "b", "b-slim", "c", "c-slim");
    assertThat(storage.checkpoint("a-slim").metadata().resources())
        .containsOnlyKeys("empty/", "kept");
  }
}
