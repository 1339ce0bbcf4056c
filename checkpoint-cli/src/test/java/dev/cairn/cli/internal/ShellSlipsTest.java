package dev.cairn.cli.internal;

import static dev.cairn.cli.internal.Commands.cairn;
import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.internal.shared.SafetensorsHeader;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.stream.Stream;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** A slip in a shell script loses nothing, and the ordinary work that is like it goes through. */
class ShellSlipsTest {
  private static final String MODEL = "model.safetensors";

  @TempDir Path directory;
  private Path state;
  private Path store;

  @BeforeEach
  void create() throws IOException {
    state = Files.createDirectory(directory.resolve("state"));
    store = directory.resolve("store");
  }

  private static byte[] model(float weight) throws IOException {
    byte[] header =
        SafetensorsHeader.encode(
            List.of(new SafetensorsHeader.Tensor("w", "F32", List.of(1L), 0, 4)), Map.of());
    return ByteBuffer.allocate(header.length + 4)
        .order(ByteOrder.LITTLE_ENDIAN)
        .put(header)
        .putFloat(weight)
        .array();
  }

  private String put(float weight, Object... options) throws IOException {
    Files.write(state.resolve(MODEL), model(weight));
    return cairn(0, Stream.concat(Stream.of("put", state, store), Stream.of(options)).toArray())
        .out()
        .strip();
  }

  private List<String> ids() {
    return cairn(0, "ls", store, "--json").objects().stream()
        .map(each -> each.get("storage_id").getAsString())
        .toList();
  }

  @Test
  void aScriptThatCountsFromOneAgainKeepsItsHighestStep() throws IOException {
    String furthest = put(1, "--run", "job", "--step", 3000);
    put(2, "--run", "job", "--step", 1, "--keep-last", 1);
    String newest = put(3, "--run", "job", "--keep-last", 1);
    assertThat(ids()).containsExactly(furthest, newest);
    String passing = put(4, "--run", "job", "--step", 3001, "--keep-last", 1);
    assertThat(ids()).containsExactly(passing);
  }

  @Test
  void afterNanWeightsTheLatestIsTheNewestFiniteOne() throws IOException {
    String finite = put(Float.NEGATIVE_INFINITY, "--run", "job");
    put(Float.NaN, "--run", "job", "--keep-last", 1);
    String diverged = put(Float.NaN, "--run", "job", "--keep-last", 1);
    assertThat(ids()).containsExactly(finite, diverged);

    assertThat(cairn(0, "resume", store, directory.resolve("a"), "--run", "job").lines())
        .containsExactly(finite);
    cairn(0, "get", store, "latest", directory.resolve("b"));
    cairn(0, "export", store, "latest", directory.resolve("c"));
    for (String restored : List.of("a", "b", "c")) {
      byte[] bytes = Files.readAllBytes(directory.resolve(restored).resolve(MODEL));
      assertThat(ByteBuffer.wrap(bytes).order(ByteOrder.LITTLE_ENDIAN).getFloat(bytes.length - 4))
          .isEqualTo(Float.NEGATIVE_INFINITY);
    }

    assertThat(cairn(2, "rollback", store, diverged).err()).contains("not finite");
    cairn(0, "rm", store, finite);
    assertThat(cairn(1, "resume", store, directory.resolve("d"), "--run", "job").err())
        .contains("finite");
    assertThat(cairn(1, "get", store, "latest", directory.resolve("d")).err()).contains(diverged);
    cairn(0, "get", store, diverged, directory.resolve("d"));
  }

  @Test
  void aNanLossSparesTheLastNumberAndChangesNoResume() throws IOException {
    String good = put(1, "--run", "job", "--metric", "loss=0.5");
    String newest = put(2, "--run", "job", "--metric", "loss=nan", "--keep-last", 1);
    assertThat(ids()).containsExactly(good, newest);
    assertThat(cairn(0, "resume", store, directory.resolve("a"), "--run", "job").lines())
        .containsExactly(newest);
  }

  @Test
  void gcKeepsAWholeCheckpointBehindOneThatWasCutShort() throws IOException {
    put(1, "--run", "job");
    String whole = put(2, "--run", "job");
    String cut = put(3, "--run", "job");
    Files.write(store.resolve(cut + "/files/" + MODEL), new byte[1]);
    assertThat(cairn(0, "gc", store, "--keep-last", 1).out()).contains("damaged");
    assertThat(ids()).containsExactly(whole, cut);
  }

  @Test
  void gcRemovesWhatWasNamedOnlyOnRequest() throws IOException {
    put(1, "--id", "baseline");
    put(2);
    String newest = put(3);
    cairn(0, "gc", store, "--keep-last", 1);
    assertThat(ids()).containsExactly("baseline", newest);
    cairn(0, "gc", store, "--keep-last", 1, "--include-named");
    assertThat(ids()).containsExactly(newest);
  }

  @Test
  void gcLeavesImportsThatItCannotRankAndShowsTheDirection() throws IOException {
    for (int step = 1; step <= 5; step++) {
      Path old = Files.createDirectories(directory.resolve("old/" + new UUID(0, step)));
      Path file =
          Files.writeString(old.resolve("metadata.json"), "{\"steps_completed\": " + step + "}");
      Files.setPosixFilePermissions(file, PosixFilePermissions.fromString("rw-------"));
    }
    cairn(0, "import", directory.resolve("old"), store);
    assertThat(
            Files.getPosixFilePermissions(store.resolve(new UUID(0, 1) + "/files/metadata.json")))
        .isEqualTo(PosixFilePermissions.fromString("rw-------"));
    put(1, "--run", "job", "--metric", "acc=0.9");
    Path config =
        Files.writeString(
            directory.resolve("experiment.yaml"),
            "searcher: {metric: acc, smaller_is_better: false}\ncheckpoint_storage: '"
                + store
                + "'");
    assertThat(cairn(0, "gc", config).out()).contains("highest acc");
    assertThat(ids()).hasSize(6);
    cairn(0, "gc", config, "--include-named");
    assertThat(ids()).hasSize(2);
  }

  @Test
  void aRunTakesNoDirectoryWithoutAFileAndNoLabelOfCairns() throws IOException {
    String good = put(1, "--run", "job");
    assertThat(cairn(2, "put", state, store, "--run", "job", "--label", "cairn.partial=true").err())
        .contains("cairn.partial");
    Files.delete(state.resolve(MODEL));
    Files.createDirectory(state.resolve("model"));
    assertThat(cairn(1, "put", state, store, "--run", "job", "--keep-last", 1).err())
        .contains("no file");
    assertThat(ids()).containsExactly(good);
  }

  @Test
  void aPurgedRunIsAnErrorAndOneThatWasEmptiedOnPurposeIsNew() throws IOException {
    String purged = put(1, "--run", "purged");
    Files.move(store.resolve(purged), directory.resolve("gone"));
    assertThat(cairn(1, "resume", store, directory.resolve("a"), "--run", "purged").err())
        .contains(purged);
    cairn(0, "rm", store, put(1, "--run", "emptied"));
    cairn(3, "resume", store, directory.resolve("a"), "--run", "emptied");
  }

  @Test
  void aBackupSharesNoDamage() throws IOException {
    put(1, "--id", "a");
    cairn(0, "cp", store, "a", store, "--id", "backup");
    Files.write(store.resolve("a/files/" + MODEL), model(2));
    cairn(1, "verify", store, "a");
    cairn(0, "verify", store, "backup");
  }

  @Test
  void aPrivateFileStaysPrivateAndAScriptExecutable() throws IOException {
    Map<String, String> modes = Map.of("token", "rw-------", "train.sh", "rwx------");
    for (Map.Entry<String, String> file : modes.entrySet()) {
      Files.setPosixFilePermissions(
          Files.createFile(state.resolve(file.getKey())),
          PosixFilePermissions.fromString(file.getValue()));
    }
    put(1, "--id", "a");
    cairn(0, "get", store, "a", directory.resolve("copy"));
    for (Path place : List.of(store.resolve("a/files"), directory.resolve("copy"))) {
      for (Map.Entry<String, String> file : modes.entrySet()) {
        assertThat(
                PosixFilePermissions.toString(
                    Files.getPosixFilePermissions(place.resolve(file.getKey()))))
            .isEqualTo(file.getValue());
      }
    }
  }
}
