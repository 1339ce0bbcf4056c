package dev.cairn.samples;

import static org.assertj.core.api.Assertions.assertThat;

import ai.djl.util.Platform;
import com.google.gson.JsonObject;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.support.Child;
import dev.cairn.support.GcsServer;
import dev.cairn.support.S3Server;
import dev.cairn.support.Server;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.locks.LockSupport;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class TrainTest {
  private static final int EPOCHS = 60;
  private static Map<String, ByteBuffer> unbroken;

  @TempDir Path directory;

  private static Child start(Map<String, String> environment, Object... arguments)
      throws IOException {
    return Child.start(environment, Child.java(Train.class, List.of(), arguments));
  }

  private static JsonObject train(Map<String, String> environment, Object... arguments)
      throws IOException {
    try (Child child = start(environment, arguments)) {
      return Samples.json(child.expect(0).out());
    }
  }

  @BeforeAll
  static void trainWithoutABreak(@TempDir Path store) throws IOException {
    train(Map.of(), "--storage", store, "--until-epoch", EPOCHS);
    unbroken = Samples.tensors(store, "train");
  }

  @Test
  void theSecondRunResumesTheFirst() throws IOException {
    Path store = directory.resolve("store");
    JsonObject first = train(Map.of("CKPT_DIR", store.toString()));
    JsonObject second =
        train(Map.of("EPOCHS", "5"), "--storage", store, "--out", directory.resolve("out.json"));

    assertThat(first.get("resumed").getAsBoolean()).isFalse();
    assertThat(second.keySet())
        .containsExactlyInAnyOrder(
            "ts",
            "resumed",
            "prior_total_epochs",
            "epochs_this_run",
            "total_epochs",
            "train_loss",
            "val_acc",
            "best_acc",
            "checkpoint_bytes",
            "history_runs",
            "device",
            "storage_id");
    assertThat(second.asMap())
        .containsAllEntriesOf(
            Samples.json(
                    "{resumed: true, prior_total_epochs: 5, epochs_this_run: 5, total_epochs: 10, history_runs: 2}")
                .asMap());
    assertThat(Samples.json(Files.readString(directory.resolve("out.json")))).isEqualTo(second);
    assertThat(
            Files.readAllLines(
                store
                    .resolve(second.get("storage_id").getAsString())
                    .resolve("files/history.jsonl")))
        .hasSize(2);
    try (StorageManager storage = StorageManager.open(store.toString())) {
      assertThat(storage.list())
          .extracting(saved -> saved.step().orElseThrow() / 12)
          .hasSize(4)
          .endsWith(8L, 9L, 10L);
      assertThat(storage.list().get(0).metrics())
          .containsEntry("val_acc", second.get("best_acc").getAsDouble());
    }
  }

  @Test
  void aResumeThatIsMandatoryFailsOnAMissingStoreAndCreatesNothing() throws IOException {
    try (Child child =
        start(Map.of(), "--storage", directory.resolve("unmounted/store"), "--resume", "must")) {
      assertThat(child.expect(1).err()).contains("unmounted");
    }
    assertThat(directory).isEmptyDirectory();
  }

  @Test
  void aRunGoesOnFromItsMirrorWhenTheFirstStoreIsLost() throws IOException {
    Path first = directory.resolve("first");
    Path mirror = directory.resolve("mirror");
    train(Map.of(), "--storage", first, "--mirror", mirror, "--until-epoch", 2);
    Files.move(first, directory.resolve("lost"));
    JsonObject second =
        train(Map.of(), "--storage", first, "--mirror", mirror, "--until-epoch", EPOCHS);

    assertThat(second.get("prior_total_epochs").getAsInt()).isEqualTo(2);
    assertThat(Samples.tensors(first, "train")).isEqualTo(unbroken);
    assertThat(Samples.tensors(mirror, "train")).isEqualTo(unbroken);
  }

  private static void killThenFinish(
      Map<String, String> environment, Object store, Object storeFromHere, int kills)
      throws IOException {
    Object[] arguments = {
      "--storage", store, "--until-epoch", EPOCHS, "--save-every-steps", 5, "--keep-last", 1
    };
    Random random = new Random(1);
    for (int kill = 0; kill < kills; kill++) {
      try (Child child = start(environment, arguments)) {
        child.awaitText("Saved");
        LockSupport.parkNanos(random.nextInt(150_000_000));
        child.kill();
        child.expect(137);
      }
    }
    assertThat(train(environment, arguments).get("resumed").getAsBoolean()).isTrue();
    assertThat(Samples.tensors(storeFromHere, "train")).isEqualTo(unbroken);
  }

  @Test
  void aRunThatIsKilledAtRandomMomentsEndsWithTheSameBits() throws IOException {
    killThenFinish(Map.of(), directory, directory, 4);
  }

  @Test
  @Tag("large")
  void onlyTheUriChangesOnS3AndOnGcs() throws Exception {
    try (Server s3 = S3Server.s3proxy();
        Server gcs = new GcsServer()) {
      killThenFinish(s3.environment(), "s3://bucket/job", s3.uri("job"), 2);
      killThenFinish(gcs.environment(), "gs://bucket/job", gcs.uri("job"), 2);
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"TERM", "USR1"})
  void aSignalThatComesTwiceGivesOneSaveAndExit75(String signal) throws IOException {
    try (Child child = start(Map.of(), "--storage", directory, "--duration", "1h")) {
      child.awaitText("Epoch 2");
      Child.run(
          List.of(
              "sh",
              "-c",
              "kill -s $0 $1; kill -s $0 $1",
              signal,
              Long.toString(child.handle().pid())));
      assertThat(child.expect(75).out()).isEmpty();
      assertThat(child.err()).containsOnlyOnce("because of SIG" + signal);
    }
    try (StorageManager storage = StorageManager.open(directory.toString())) {
      // Within 5 minutes, only a best epoch is saved otherwise, and only that has metrics.
      assertThat(storage.list()).filteredOn(saved -> saved.metrics().isEmpty()).hasSizeLessThan(2);
      assertThat(storage.list())
          .extracting(StorageMetadata::step)
          .doesNotHaveDuplicates()
          .last()
          .matches(step -> step.orElseThrow() >= 24);
    }
    train(Map.of(), "--storage", directory, "--until-epoch", EPOCHS);
    assertThat(Samples.tensors(directory, "train")).isEqualTo(unbroken);
  }

  @Test
  void aDurationEndsAfterAWholeEpochAndADeadlineAfterAStep() throws IOException {
    try (Child child = start(Map.of(), "--storage", directory, "--stop-after", "0")) {
      assertThat(child.expect(75).err()).contains("deadline", "(step 1)");
    }
    assertThat(
            train(Map.of(), "--storage", directory, "--duration", "1ms")
                .get("total_epochs")
                .getAsInt())
        .isEqualTo(1);
  }

  @Test
  void badInputIsNamed() throws IOException {
    try (Child gpu =
            start(Map.of("CUDA_VISIBLE_DEVICES", ""), "--storage", directory, "--device", "gpu");
        Child epochs = start(Map.of("EPOCHS", "many"), "--storage", directory)) {
      assertThat(gpu.expect(1).err()).contains("--device gpu was given, but");
      assertThat(epochs.expect(2).err()).contains("$EPOCHS", "many");
    }
  }

  @Test
  void theBundledCpuEngineCanBeHiddenSoThatDjlFetchesTheCudaOne() {
    assertThat(Platform.detectPlatform("pytorch").isPlaceholder()).isFalse();
    assertThat(
            Devices.withoutBundledEngine(() -> Platform.detectPlatform("pytorch")).isPlaceholder())
        .isTrue();
  }
}
