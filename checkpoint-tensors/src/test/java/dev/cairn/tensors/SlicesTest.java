package dev.cairn.tensors;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import dev.cairn.Checkpoint;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.StorageManager;
import dev.cairn.internal.shared.SafetensorsHeader;
import dev.cairn.spi.Backend;
import dev.cairn.testkit.Blobs;
import dev.cairn.testkit.FaultyBackend;
import dev.cairn.testkit.InMemoryBackend;
import dev.cairn.testkit.StorageExtension;
import java.io.IOException;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Proxy;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.concurrent.FutureTask;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

@ExtendWith(StorageExtension.class)
@Timeout(value = 120, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
class SlicesTest {
  private static final TensorInfo TABLE = TensorInfo.of("table", "F32", 6, 4);

  private static TensorPart rows(int first, int count) {
    return Grids.part(TABLE, Grids.region(List.of(first, 0), List.of(count, 4)));
  }

  private static Region within(Region region, SplittableRandom random) {
    List<Long> offsets = new ArrayList<>();
    List<Long> shape = new ArrayList<>();
    for (int axis = 0; axis < region.shape().size(); axis++) {
      long length = region.shape().get(axis);
      long start = random.nextBoolean() ? 0 : random.nextLong(length + 1);
      offsets.add(region.offsets().get(axis) + start);
      shape.add(random.nextBoolean() ? length - start : random.nextLong(length - start + 1));
    }
    return new Region(offsets, shape);
  }

  private static List<Region> partition(Region region, int depth, SplittableRandom random) {
    if (depth == 0 || region.shape().isEmpty()) {
      return List.of(region);
    }
    int axis = random.nextInt(region.shape().size());
    int count = 1 + random.nextInt(3);
    return IntStream.range(0, count)
        .boxed()
        .flatMap(i -> partition(region.split(axis, i, count), depth - 1, random).stream())
        .toList();
  }

  @Test
  void anyPartOfAnyPartitionReadsBack(@TempDir Path directory) throws Exception {
    for (int seed = 0; seed < Integer.getInteger("cairn.test.partitions", 150); seed++) {
      SplittableRandom random = new SplittableRandom(seed);
      List<List<TensorPart>> byRank =
          Stream.<List<TensorPart>>generate(ArrayList::new).limit(1 + random.nextInt(4)).toList();
      List<TensorInfo> tensors = new ArrayList<>();
      for (String dtype : List.of("U8", "F32", "I16", "I64")) {
        // Now and then one spans several blocks.
        boolean large = seed % 30 == 0 && dtype.equals("F32");
        tensors.add(
            TensorInfo.of(
                dtype,
                dtype,
                large
                    ? random.longs(3, 150, 200).toArray()
                    : random.longs(random.nextInt(5), seed % 7 == 0 ? 0 : 1, 8).toArray()));
      }
      for (TensorInfo tensor : tensors) {
        List<Region> regions =
            new ArrayList<>(partition(tensor.whole(), random.nextInt(4), random));
        IntStream.range(0, random.nextInt(3))
            .forEach(more -> regions.add(within(tensor.whole(), random)));
        regions.forEach(
            region -> byRank.get(random.nextInt(byRank.size())).add(Grids.part(tensor, region)));
      }
      try (StorageManager storage = StorageManager.of(new InMemoryBackend())) {
        Checkpoint saved = Grids.saveSlices(storage, byRank);
        saved.restoreTo(directory.resolve("copy" + seed));
        Tensors stored =
            seed % 4 < 2 ? Tensors.of(saved) : Tensors.of(directory.resolve("copy" + seed));
        assertThat(stored.list()).as("seed %s", seed).containsExactlyInAnyOrderElementsOf(tensors);
        List<TensorPart> parts = new ArrayList<>();
        for (TensorInfo tensor : tensors) {
          TensorInfo wide =
              new TensorInfo(tensor.name(), tensor.dtype().replace("F32", "F64"), tensor.shape());
          parts.add(TensorPart.allocate(tensor, tensor.whole()));
          parts.add(TensorPart.allocate(tensor, within(tensor.whole(), random)));
          parts.add(TensorPart.allocate(wide, within(tensor.whole(), random)));
        }
        stored.read(parts);
        for (TensorPart part : parts) {
          assertThat(part.equals(Grids.part(part.tensor(), part.region())))
              .as("seed %s: %s%s", seed, part.tensor(), part.region())
              .isTrue();
        }
      }
    }
  }

  private static void expectOnEveryRank(
      StorageManager storage, List<List<TensorPart>> byRank, String message) throws IOException {
    for (FutureTask<?> rank :
        Grids.onRanks(
            storage,
            byRank.size(),
            run -> Slices.of(byRank.get(run.ranks().rank())).saveOnAllRanks(run, 1, draft -> {}))) {
      assertThatThrownBy(rank::get)
          .cause()
          .isInstanceOf(MalformedTensorsException.class)
          .hasMessageContaining(message);
    }
    assertThat(storage.list()).isEmpty();
  }

  @Test
  void aHoleOrADisagreementFailsTheSaveOnEveryRank(StorageManager storage) throws Exception {
    expectOnEveryRank(
        storage,
        List.of(List.of(rows(0, 2)), List.of(rows(3, 3))),
        "no slice holds table[2:3, 0:4]");
    expectOnEveryRank(
        storage, List.of(List.of(rows(0, 5)), List.of()), "no slice holds table[5:6, 0:4]");
    TensorPart changed = rows(2, 4);
    changed.buffer().putFloat(20, -1);
    expectOnEveryRank(
        storage,
        List.of(List.of(rows(0, 4)), List.of(changed)),
        "rank 0 and rank 1 have different values for table[2:4, 0:4]");
    expectOnEveryRank(
        storage,
        List.of(List.of(rows(0, 3)), List.of(Grids.whole(TensorInfo.of("table", "F32", 3, 4)))),
        "table is F32 [6, 4] in rank 0, but F32 [3, 4] in rank 1");
  }

  @Test
  void aReplicatedTensorIsWrittenOnceAndFamiliesAreSavedTogether(StorageManager storage)
      throws Exception {
    TensorPart bias = Grids.floats("bias", 1, 2);
    for (FutureTask<?> rank :
        Grids.onRanks(
            storage,
            3,
            run -> {
              List<TensorPart> own = List.of(rows(2 * run.ranks().rank(), 2));
              return Slices.of(List.of(bias))
                  .and("optimizer", own)
                  .saveInBackgroundOnAllRanks(run, 7, draft -> draft.metric("loss", 1));
            })) {
      rank.get();
    }
    Checkpoint saved = storage.checkpoint(storage.list().get(0).storageId());
    assertThat(Tensors.families(saved)).containsExactly("model", "optimizer");
    assertThat(saved.metadata().resources().keySet())
        .filteredOn(name -> name.contains("-model-"))
        .containsExactly("shard-00001-model-00001-of-00001.safetensors");
    assertThat(Grids.read(Tensors.of(saved, "optimizer"), "table")).isEqualTo(Grids.whole(TABLE));
    assertThat(saved.metadata().metrics()).containsKey("loss");
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void damageIsNamedAndAllRanksOfAnotherWorldFallBackTogether(
      boolean deleted, StorageManager storage, FaultyBackend backend) throws Exception {
    Checkpoint older = Grids.saveSlices(storage, List.of(List.of(rows(0, 3)), List.of(rows(3, 3))));
    Checkpoint newer = Grids.saveSlices(storage, List.of(List.of(rows(0, 3)), List.of(rows(3, 3))));
    String shard = "shard-00001-model-00001-of-00001.safetensors";
    String key = newer.metadata().storageId() + "/files/" + shard;
    if (deleted) {
      backend.delete(List.of(key));
    } else {
      Blobs.flipBit(backend, key);
    }
    assertThatThrownBy(() -> Grids.read(Tensors.of(newer), "table"))
        .isInstanceOf(CorruptCheckpointException.class)
        .hasMessageContaining(shard);

    for (FutureTask<String> rank :
        Grids.onRanks(
            storage,
            3,
            run ->
                run.resumeOnAllRanks(
                        found -> {
                          Region own = TABLE.whole().split(0, run.ranks().rank(), 3);
                          assertThat(Tensors.of(found).read("table", own, "F32"))
                              .isEqualTo(Grids.part(TABLE, own));
                          return found.metadata().storageId();
                        })
                    .orElseThrow())) {
      assertThat(rank.get()).isEqualTo(older.metadata().storageId());
    }
  }

  @Test
  void ranksShareTheBlocksThatNoneOfThemHasRead() throws Exception {
    InMemoryBackend memory = new InMemoryBackend();
    AtomicLong fetched = new AtomicLong();
    Backend counting =
        (Backend)
            Proxy.newProxyInstance(
                getClass().getClassLoader(),
                new Class<?>[] {Backend.class},
                (proxy, method, arguments) -> {
                  if (method.getName().equals("read")
                      && arguments[0].toString().contains("/files/")) {
                    fetched.addAndGet((long) arguments[2]);
                  }
                  try {
                    return method.invoke(memory, arguments);
                  } catch (InvocationTargetException e) {
                    throw e.getCause();
                  }
                });
    TensorInfo large = TensorInfo.of("table", "I64", 1 << 21);
    Grids.OnRank<String> readingThreeQuarters =
        run ->
            run.resumeOnAllRanks(
                    found -> {
                      Tensors.of(found)
                          .read("table", large.whole().split(0, run.ranks().rank(), 4), "I64");
                      return found.metadata().storageId();
                    })
                .orElseThrow();
    try (StorageManager storage = StorageManager.of(counting)) {
      List<List<TensorPart>> halves =
          Stream.of(0, 1)
              .map(rank -> List.of(Grids.part(large, large.whole().split(0, rank, 2))))
              .toList();
      String older = Grids.saveSlices(storage, halves).metadata().storageId();
      String newer = Grids.saveSlices(storage, halves).metadata().storageId();
      fetched.set(0);
      for (FutureTask<String> rank : Grids.onRanks(storage, 3, readingThreeQuarters)) {
        assertThat(rank.get()).isEqualTo(newer);
      }
      assertThat(fetched.get()).isBetween(large.bytes(), large.bytes() * 11 / 10);

      String key = newer + "/files/shard-00002-model-00001-of-00001.safetensors";
      byte[] damaged = Blobs.read(memory, key);
      damaged[damaged.length - 1] ^= 1;
      memory.delete(List.of(key));
      Blobs.put(memory, key, damaged);
      for (FutureTask<String> rank : Grids.onRanks(storage, 3, readingThreeQuarters)) {
        assertThat(rank.get()).isEqualTo(older);
      }
    }
  }

  @Test
  void aDirectoryThatLacksAShardOrHasOneTooManyIsRefused(
      StorageManager storage, @TempDir Path directory) throws Exception {
    Grids.saveSlices(storage, List.of(List.of(rows(0, 3)), List.of(rows(3, 3))))
        .restoreTo(directory);
    Path last = directory.resolve("shard-00002-model-00001-of-00001.safetensors");
    Path stray =
        Files.copy(last, directory.resolve("shard-00003-model-00001-of-00001.safetensors"));
    assertThatThrownBy(() -> Tensors.of(directory)).hasMessageContaining("more than one save");
    Files.delete(last);
    assertThatThrownBy(() -> Tensors.of(directory))
        .hasMessageContaining(last.getFileName() + " is missing");
    Files.delete(stray);
    Files.delete(directory.resolve("model.slice-headers"));
    assertThatThrownBy(() -> Tensors.of(directory))
        .hasMessageContaining("no slice holds table[3:6, 0:4]");
  }

  private static void writeSlice(Path directory, int rank, String offsets, TensorPart part)
      throws IOException {
    byte[] header =
        SafetensorsHeader.encode(
            List.of(
                new SafetensorsHeader.Tensor(
                    "table", "F32", part.region().shape(), 0, part.buffer().remaining())),
            Map.of("DCP_SHARDING_INFO", "{\"table\": {\"saved_offsets\": " + offsets + "}}"));
    Path file =
        Files.write(
            directory.resolve("shard-0000" + rank + "-model-00001-of-00001.safetensors"), header);
    Files.write(file, part.buffer().array(), StandardOpenOption.APPEND);
  }

  @Test
  void storedSlicesThatDisagreeOrOverflowFailTheRead(@TempDir Path directory) throws IOException {
    writeSlice(directory, 1, "[0, 0]", rows(0, 4));
    writeSlice(directory, 2, "[3, 0]", rows(3, 3));
    assertThat(Grids.read(Tensors.of(directory), "table")).isEqualTo(Grids.whole(TABLE));

    writeSlice(directory, 2, "[3, 0]", rows(2, 3));
    assertThatThrownBy(() -> Grids.read(Tensors.of(directory), "table"))
        .hasMessageContainingAll("shard-00001", "shard-00002", "table[3:4, 0:4]");
    for (String offsets :
        List.of(
            "[9223372036854775806, 0]",
            "[99999999999999999999, 0]",
            "[4611686018427387904, 0]",
            "[-1, 0]",
            "[3]")) {
      writeSlice(directory, 2, offsets, rows(3, 3));
      assertThatThrownBy(() -> Tensors.of(directory))
          .isInstanceOf(MalformedTensorsException.class)
          .hasMessageContainingAll("table", "overflow");
    }
  }
}
