package dev.cairn.cli.internal;

import static dev.cairn.RetentionPolicy.keepAll;
import static dev.cairn.cli.internal.Commands.cairn;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.StoreScope;
import dev.cairn.internal.shared.SafetensorsHeader;
import java.io.IOException;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** No copy of a checkpoint loses its KMS key, on any backend that has one. */
abstract class KmsKeyCases {
  private static final String MODEL = "model.safetensors";

  @TempDir Path disk;
  private final String prefix = UUID.randomUUID().toString();
  private String plain;
  private String keyed;

  abstract String uri(String prefix);

  abstract String key();

  /** Returns the key that the server names for an object, or an empty text. */
  abstract String keyOf(String object) throws Exception;

  abstract void encryptByDefault(boolean on);

  @BeforeEach
  void name() {
    plain = uri(prefix);
    keyed = plain + "&kms_key=" + key();
  }

  /** Saves two steps, and returns their ids. */
  private static List<String> train(Run.Builder builder) throws IOException {
    byte[] header =
        SafetensorsHeader.encode(
            List.of(new SafetensorsHeader.Tensor("w", "F32", List.of(1L), 0, 4)), Map.of());
    Run.Writer state =
        draft ->
            draft
                .write(MODEL, Arrays.copyOf(header, header.length + 4))
                .write("notes", new byte[1]);
    try (Run run = builder.build()) {
      List<String> ids =
          List.of(
              run.save(1, state).metadata().orElseThrow().storageId(),
              run.save(2, state).metadata().orElseThrow().storageId());
      run.awaitMirror();
      return ids;
    }
  }

  private static List<String> train(String store) throws IOException {
    try (StorageManager storage = StorageManager.open(store)) {
      return train(Run.builder(storage, "job"));
    }
  }

  private static List<Object[]> copiesWithin(String store, List<String> ids) {
    return List.of(
        new Object[] {"cp", store, ids.get(0), store, "--id", "backup"},
        new Object[] {"rollback", store, ids.get(0)},
        new Object[] {"rollback", store, ids.get(0), "--run", "fork"},
        new Object[] {"slim", store, ids.get(0), "--drop", "notes"},
        new Object[] {"average", store, ids.get(0), ids.get(1)});
  }

  @Test
  void aCommandWithoutTheKeyMakesNoCopy() throws IOException {
    List<String> ids = train(keyed);
    for (Object[] command : copiesWithin(plain, ids)) {
      assertThat(cairn(1, command).err()).contains("kms_key=", key());
    }
    cairn(1, "cp", keyed, ids.get(0), uri(prefix + "-other"));
    cairn(1, "cp", keyed, ids.get(0), disk);
    assertThat(cairn(0, "ls", plain, "--json").objects()).hasSize(2);
    assertThat(cairn(0, "ls", disk, "--json").objects()).isEmpty();
  }

  @Test
  void aProgramWithoutTheKeyNeitherReusesNorRollsBack() throws IOException {
    String first = train(keyed).get(0);
    try (StorageManager storage = StorageManager.open(plain);
        Run run = Run.builder(storage, "job").build()) {
      try (StoreScope scope = storage.storePath()) {
        assertThatThrownBy(() -> scope.reuse(first, MODEL)).hasMessageContaining("kms_key=");
      }
      assertThatThrownBy(() -> run.resumeFrom(first, found -> true))
          .hasMessageContaining("kms_key=");
      assertThat(storage.list()).hasSize(2);
    }
  }

  @Test
  void aRefusedRollbackLeavesTheJobRunning() throws IOException {
    String first = train(keyed).get(0);
    try (StorageManager storage = StorageManager.open(keyed);
        Run run = Run.builder(storage, "job").build()) {
      run.save(3, draft -> draft.reuse(first, MODEL));
      cairn(1, "rollback", plain, first);
      run.save(4, draft -> draft.reuse(first, MODEL));
    }
  }

  @Test
  void aMirrorWithoutAKeyIsRefused() throws IOException {
    try (StorageManager storage = StorageManager.open(keyed);
        StorageManager mirror = StorageManager.open(uri(prefix + "-mirror"))) {
      assertThatThrownBy(() -> Run.builder(storage, "job").mirror(mirror, keepAll()))
          .hasMessageContaining("kms_key");
    }
  }

  @Test
  void withTheKeyEveryCopyHasIt() throws Exception {
    List<String> ids = train(keyed);
    copiesWithin(keyed, ids).forEach(command -> cairn(0, command));
    try (StorageManager storage = StorageManager.open(plain)) {
      assertThat(storage.list()).hasSize(7);
      for (StorageMetadata each : storage.list()) {
        assertThat(keyOf(prefix + "/" + each.storageId() + "/files/" + MODEL)).contains(key());
      }
    }
  }

  @Test
  void aReaderNeedsNoKeyInItsUri() throws IOException {
    String first = train(keyed).get(0);
    cairn(0, "get", plain, first, disk);
    cairn(0, "cp", plain, first, uri(prefix + "-other") + "&kms_key=" + key());
  }

  @Test
  void aRunOnADiskGoesBackToACheckpointOfItsEncryptedMirror() throws IOException {
    try (StorageManager storage = StorageManager.open(disk.toString());
        StorageManager mirror = StorageManager.open(keyed)) {
      List<String> ids = train(Run.builder(storage, "job").mirror(mirror, keepAll()));
      String second = ids.get(1);
      train(Run.builder(storage, "job").mirror(mirror, keepAll()));
      storage.delete(second);
      try (Run run = Run.builder(storage, "job").mirror(mirror, keepAll()).build()) {
        run.resumeFrom(second, found -> true);
      }
      assertThat(storage.list()).hasSize(4);
    }
  }

  @Test
  void aBucketsDefaultKeyBindsNoCopy() throws Exception {
    encryptByDefault(true);
    try {
      List<String> ids = train(plain);
      assertThat(keyOf(prefix + "/" + ids.get(0) + "/manifest.json")).contains(key());
      copiesWithin(plain, ids).forEach(command -> cairn(0, command));
      cairn(0, "cp", plain, ids.get(0), disk);
    } finally {
      encryptByDefault(false);
    }
  }
}
