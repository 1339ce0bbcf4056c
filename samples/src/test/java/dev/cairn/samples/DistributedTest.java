package dev.cairn.samples;

import static org.assertj.core.api.Assertions.assertThat;

import com.google.gson.JsonObject;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.support.Child;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledIf;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Real ranks as processes, with nothing but their environment between them. */
@EnabledIf(value = "hasLibgomp", disabledReason = "Rabit needs the system's libgomp")
@Tag("external")
class DistributedTest {
  private static final List<Object> JOB =
      List.of("--limit", 384, "--until-epoch", 3, "--save-every-steps", 1);
  private static Map<String, ByteBuffer> unbroken;

  @TempDir Path store;

  static boolean hasLibgomp() throws IOException {
    return !Files.isExecutable(Path.of("/sbin/ldconfig"))
        || Child.run(List.of("/sbin/ldconfig", "-p")).contains("libgomp.so.1");
  }

  private record Launch(List<Child> ranks) implements AutoCloseable {
    static Launch start(int worldSize, Path store, Object... more) throws IOException {
      String port = Integer.toString(Child.freePort() - 1);
      Object[] arguments =
          Stream.of(List.of("--storage", store), JOB, List.of(more))
              .flatMap(List::stream)
              .toArray();
      List<Child> ranks = new ArrayList<>();
      for (int rank = 0; rank < worldSize; rank++) {
        Map<String, String> environment =
            Map.of(
                "JOB_COMPLETION_INDEX",
                "" + rank,
                "WORLD_SIZE",
                "" + worldSize,
                "MASTER_ADDR",
                "127.0.0.1",
                "MASTER_PORT",
                port,
                "OMP_NUM_THREADS",
                "1");
        ranks.add(
            Child.start(environment, Child.java(TrainDistributed.class, List.of(), arguments)));
      }
      return new Launch(ranks);
    }

    static JsonObject finish(int worldSize, Path store, Object... more) throws IOException {
      try (Launch launch = start(worldSize, store, more)) {
        for (Child rank : launch.ranks().subList(1, worldSize)) {
          assertThat(rank.expect(0).out()).isEmpty();
        }
        return Samples.json(launch.ranks().get(0).expect(0).out());
      }
    }

    @Override
    public void close() throws IOException {
      for (Child rank : ranks) {
        rank.close();
      }
    }
  }

  @BeforeAll
  static void trainWithoutABreak(@TempDir Path directory) throws IOException {
    assertThat(Launch.finish(2, directory).get("total_epochs").getAsInt()).isEqualTo(3);
    unbroken = Samples.tensors(directory, "train-distributed");
    try (StorageManager storage = StorageManager.open(directory.toString())) {
      assertThat(storage.list()).extracting(StorageMetadata::step).doesNotHaveDuplicates();
    }
  }

  @Test
  void aSignalToOneRankStopsAllAndADeadRankNeverSpoilsACheckpoint() throws IOException {
    try (Launch launch = Launch.start(2, store)) {
      launch.ranks().get(0).awaitText("Saved");
      Child.run(
          List.of(
              "sh",
              "-c",
              "kill -s TERM $0; kill -s TERM $0",
              Long.toString(launch.ranks().get(1).handle().pid())));
      assertThat(launch.ranks().get(1).expect(75).err()).containsOnlyOnce("because of SIGTERM");
      assertThat(launch.ranks().get(0).expect(75).err()).containsOnlyOnce("another rank");
    }
    try (Launch launch = Launch.start(2, store)) {
      launch.ranks().get(1).awaitText("Resumed").kill();
      assertThat(launch.ranks().get(0).expect(76).err()).contains("Another rank has died");
    }
    Launch.finish(2, store);
    assertThat(Samples.tensors(store, "train-distributed")).isEqualTo(unbroken);
  }

  @Test
  void shardsFallBackTogetherAndRestoreAtAnyWorldSize() throws IOException {
    Path newest =
        store.resolve(Launch.finish(2, store, "--sharded").get("storage_id").getAsString());
    assertThat(newest.resolve("files").toFile().list())
        .contains("model.safetensors.index.json", "model-00002-of-00002.safetensors");
    Files.write(
        newest.resolve("files/optimizer-00002-of-00002.safetensors"),
        new byte[] {1},
        StandardOpenOption.APPEND);
    assertThat(Launch.finish(2, store, "--sharded").get("epochs_this_run").getAsInt()).isEqualTo(1);
    assertThat(Samples.tensors(store, "train-distributed")).isEqualTo(unbroken);

    // With no epoch left, each of these loads the state and saves it again in its own layout.
    for (int worldSize : List.of(3, 1)) {
      assertThat(Launch.finish(worldSize, store, "--sharded").get("prior_total_epochs").getAsInt())
          .isEqualTo(3);
      assertThat(Samples.tensors(store, "train-distributed")).isEqualTo(unbroken);
    }
  }

  @Test
  void anAmbiguousRankIsRefused() throws IOException {
    try (Child child =
        Child.start(
            Map.of("LOCAL_RANK", "1"),
            Child.java(TrainDistributed.class, List.of(), "--storage", store))) {
      assertThat(child.expect(1).err()).contains("LOCAL_RANK=1 is ambiguous");
    }
    assertThat(store).isEmptyDirectory();
  }

  @ParameterizedTest
  @ValueSource(ints = {0, 1})
  void aRankWhosePeerNeverComesIsNotAtFault(int rank) throws IOException {
    Map<String, String> environment =
        Map.of(
            "JOB_COMPLETION_INDEX",
            "" + rank,
            "WORLD_SIZE",
            "2",
            "MASTER_ADDR",
            "127.0.0.1",
            "MASTER_PORT",
            "" + (Child.freePort() - 1),
            "PEER_TIMEOUT_SECONDS",
            "2");
    try (Child child =
        Child.start(
            environment,
            Child.java(TrainDistributed.class, List.of(), "--storage", store, "--limit", 8))) {
      assertThat(child.expect(76).err()).contains("Cannot meet the other ranks");
    }
  }
}
