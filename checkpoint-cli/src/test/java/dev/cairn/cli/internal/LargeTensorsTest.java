package dev.cairn.cli.internal;

import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.Ranks;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.StoreScope;
import dev.cairn.cli.Cairn;
import dev.cairn.support.Child;
import dev.cairn.support.S3Server;
import dev.cairn.support.Wire;
import dev.cairn.tensors.ShardLayout;
import dev.cairn.tensors.TensorInfo;
import dev.cairn.tensors.TensorPart;
import dev.cairn.tensors.Tensors;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

@Tag("large")
class LargeTensorsTest {
  private static final int MIB = 1 << 20;

  @TempDir Path directory;

  /** Stores tensors in which every element is the same, in shards of 128 MiB where they fit. */
  private static void store(
      StorageManager storage, String id, List<TensorInfo> tensors, float value) throws IOException {
    ByteBuffer mib = ByteBuffer.allocateDirect(MIB).order(ByteOrder.LITTLE_ENDIAN);
    while (mib.hasRemaining()) {
      mib.putFloat(value);
    }
    try (StoreScope scope = storage.storePath(id)) {
      new ShardLayout(Ranks.single(), 128 * MIB)
          .add("model", tensors)
          .writeTo(
              scope,
              (shard, out) -> {
                for (long left = shard.dataBytes(); left > 0; left -= MIB) {
                  out.write(mib.clear().limit((int) Math.min(MIB, left)));
                }
              });
      scope.commit();
    }
  }

  private static String in128Mib(int status, Object... arguments) throws IOException {
    try (Child cairn =
        Child.start(
            Map.of(),
            Child.java(Cairn.class, List.of("-Xmx128m", "-XX:TieredStopAtLevel=4"), arguments))) {
      return cairn.expect(status).out();
    }
  }

  @Test
  @Tag("torture")
  void aHundredThousandTensorsFitASmallHeapAndTooManySourcesAreNoDifference() throws IOException {
    List<TensorInfo> tensors =
        IntStream.range(0, 100_000)
            .mapToObj(
                n ->
                    TensorInfo.of(
                        "model.layers.%s.experts.%s.weight".formatted(n / 100, n % 100),
                        "F32",
                        2,
                        2))
            .toList();
    String store = directory.resolve("store").toString();
    try (StorageManager storage = StorageManager.open(store)) {
      store(storage, "a", tensors, 2);
      store(storage, "b", tensors, 4);
    }
    in128Mib(0, "average", store, "a", "b", "--id", "mean");
    assertThat(in128Mib(1, "diff", store, "a", "mean"))
        .containsPattern("layers.999.experts.99.weight +model +1.00 +0.500");
    assertThat(in128Mib(1, "diff", store, "a", "b", "--json"))
        .contains("layers.999.experts.99.weight");
    in128Mib(4, "average", store, "a", "b", "a", "b", "a", "b", "a", "b");
  }

  @Test
  @Tag("torture")
  void theHistoryOfTwentyThousandCommitsFitsASmallHeap() throws IOException {
    Path history = Files.createDirectories(directory.resolve("_writers/job/history"));
    for (int step = 1; step <= 20_000; step++) {
      StorageMetadata.Builder commit =
          StorageMetadata.builder("job-e000001-%06d-step%d-abcd".formatted(step, step)).step(step);
      for (int i = 0; i < 6; i++) {
        commit.metric("metric_" + i, 1.0 / step).label("label_" + i, "value " + step);
      }
      Files.writeString(history.resolve(commit.build().storageId()), commit.build().toJson());
    }
    assertThat(in128Mib(0, "history", directory, "--run", "job", "--json"))
        .contains("-step1-", "-step20000-");
  }

  @Test
  void fourGibAreComparedAveragedAndExportedInASmallHeap() throws IOException {
    TensorInfo table = TensorInfo.of("table", "F32", 3 << 18, 1024);
    List<TensorInfo> tensors = List.of(table, TensorInfo.of("row", "F32", 1 << 28));
    String store = directory.resolve("store").toString();
    try (StorageManager storage = StorageManager.open(store)) {
      store(storage, "a", tensors, 2);
      store(storage, "b", tensors, 3);
      assertThat(in128Mib(1, "diff", store, "a", "b")).containsPattern("table +model +1.00 +0.500");
      in128Mib(0, "average", store, "a", "b", "--id", "mean");
      storage.delete("a");
      storage.delete("b");
    }
    try (Child cairn =
        Child.start(
            Map.of(),
            Child.java(
                Cairn.class,
                List.of(),
                "export",
                store,
                "mean",
                Files.createDirectory(directory.resolve("out"))))) {
      cairn.await(() -> directory.resolve("out").toFile().list().length > 0).signal("TERM");
      cairn.status();
      assertThat(directory.resolve("out")).as("after a signal").isEmptyDirectory();
    }
    try (Child cairn =
        Child.start(
            Map.of(),
            Child.java(
                Cairn.class, List.of(), "export", store, "mean", directory.resolve("out")))) {
      cairn.await(() -> directory.resolve("out").toFile().list().length > 0).signal("KILL");
      cairn.status();
    }
    in128Mib(0, "export", store, "mean", directory.resolve("out"), "--dtype", "bf16");
    assertThat(directory.resolve("out").toFile().list())
        .as("after a kill and a repeat")
        .containsExactly("model.safetensors");
    Tensors exported = Tensors.of(directory.resolve("out"));
    assertThat(exported.list().stream().mapToLong(TensorInfo::bytes).sum()).isEqualTo(2L << 30);
    assertThat(
            exported
                .read("table", table.whole().split(0, 1023, 1024), "F32")
                .buffer()
                .getFloat(3 * MIB - 4))
        .isEqualTo(2.5f);
  }

  @Test
  void oneTensorOfAGibOnMinioCostsItsOwnBlocks() throws Exception {
    List<TensorInfo> tensors =
        IntStream.range(0, 64).mapToObj(i -> TensorInfo.of("w" + i, "F32", 2048, 2048)).toList();
    try (S3Server minio = S3Server.minio(directory).orElseThrow();
        StorageManager direct = StorageManager.open(minio.uri("tensors"));
        Wire wire = new Wire(minio.endpoint(), Duration.ZERO);
        StorageManager watched = StorageManager.open(minio.uri("tensors", wire.endpoint()))) {
      store(direct, "a", tensors, 7);
      AtomicLong fetched = new AtomicLong();
      wire.inject(
          1,
          request -> {
            Matcher range =
                Pattern.compile("(?is)GET \\S*/files/.*range: bytes=([0-9]+)-([0-9]+)")
                    .matcher(request.head());
            if (range.find()) {
              fetched.addAndGet(
                  Long.parseLong(range.group(2)) - Long.parseLong(range.group(1)) + 1);
            }
            return false;
          },
          new Wire.Reply(500, "", ""));
      TensorPart part =
          Tensors.of(watched.checkpoint("a")).read("w37", tensors.get(37).whole(), "F32");
      assertThat(part.buffer().getFloat(16 * MIB - 4)).isEqualTo(7);
      System.out.println("Fetched " + fetched + " bytes");
      assertThat(fetched.get()).isBetween(16L * MIB, 32L * MIB);
    }
  }
}
