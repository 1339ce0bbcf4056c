package dev.cairn.testkit.internal;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.cairn.Checkpoint;
import dev.cairn.CheckpointExistsException;
import dev.cairn.CheckpointNotFoundException;
import dev.cairn.RestoreScope;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.StoreScope;
import dev.cairn.spi.Backend;
import dev.cairn.testkit.Blobs;
import dev.cairn.testkit.InMemoryBackend;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.WritableByteChannel;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

/** Storing, listing, restoring and deleting, when nothing goes wrong. */
public abstract class LifecycleCases extends Cases {
  private static final Map<String, String> TREE =
      Map.of(
          "root.txt",
          "root file",
          "sub/",
          "",
          "sub/file.txt",
          "nested",
          "sub/none",
          "",
          "empty/",
          "");

  protected LifecycleCases(Callable<Backend> factory) {
    super(factory);
  }

  private StorageMetadata storeTree(Map<String, String> tree) throws IOException {
    try (StoreScope scope = storage.storePath()) {
      assertEquals(Map.of(), contents(scope.path()));
      populate(scope.path(), tree);
      return scope.commit();
    }
  }

  @Test
  void fiveCheckpointsAreStoredRestoredAndDeleted() throws IOException {
    List<StorageMetadata> saved = new ArrayList<>();
    Set<String> expected = new HashSet<>();
    for (int i = 0; i < 5; i++) {
      StorageMetadata metadata = storeTree(TREE);
      assertEquals(
          Map.of("root.txt", 9L, "sub/", 0L, "sub/file.txt", 6L, "sub/none", 0L, "empty/", 0L),
          metadata.resources());
      saved.add(metadata);
      expected.add(metadata.storageId());
      assertEquals(expected, inRoot());
    }
    assertEquals(saved, storage.list());
    for (StorageMetadata metadata : saved) {
      try (RestoreScope scope = storage.restorePath(metadata)) {
        assertEquals(TREE, contents(scope.path()));
        assertEquals(metadata, scope.metadata());
      }
      assertTrue(storage.delete(metadata));
      expected.remove(metadata.storageId());
      assertEquals(expected, inRoot());
      assertThrows(CheckpointNotFoundException.class, () -> storage.restorePath(metadata));
    }
  }

  @Test
  void aCheckpointIsItsFilesAndItsManifest() throws IOException {
    store("a");
    assertEquals(List.of("a/files/state.bin", "a/manifest.json"), Blobs.keys(backend, ""));
  }

  @Test
  void metadataComesBackAsItWasGiven() throws IOException {
    StorageMetadata saved;
    try (StoreScope scope = storage.storePath("with metadata")) {
      saved =
          scope
              .label("trial_id", "3")
              .metric("val_acc", 0.93)
              .metric("diverged", Double.NaN)
              .metric("floor", Double.NEGATIVE_INFINITY)
              .framework("djl")
              .format("safetensors")
              .step(1200)
              .commit();
    }
    assertEquals(
        Map.of("val_acc", 0.93, "diverged", Double.NaN, "floor", Double.NEGATIVE_INFINITY),
        saved.metrics());
    assertEquals(List.of(saved), storage.list());
    try (RestoreScope scope = storage.restorePath(saved)) {
      assertEquals(Map.of(), contents(scope.path()));
    }
  }

  @Test
  void streamsOfAnySizeComeBackWholeAndByRange() throws IOException {
    List<Integer> sizes = List.of(0, 1, BLOCK, BLOCK + 1, 5 * BLOCK + 17);
    try (StoreScope scope = storage.storePath("streams")) {
      for (int size : sizes) {
        try (WritableByteChannel out = scope.newChannel("dir/" + size)) {
          out.write(ByteBuffer.wrap(noise(size)));
        }
      }
      scope.commit();
    }
    Checkpoint checkpoint = storage.checkpoint("streams");
    for (int size : sizes) {
      assertArrayEquals(noise(size), drain(checkpoint.newChannel("dir/" + size)));
    }
    String large = "dir/" + sizes.get(4);
    byte[] whole = noise(sizes.get(4));
    assertArrayEquals(
        Arrays.copyOfRange(whole, BLOCK - 5, BLOCK + 5),
        drain(checkpoint.newChannel(large, BLOCK - 5, 10)));
    assertArrayEquals(new byte[0], drain(checkpoint.newChannel(large, whole.length, 0)));
    ByteBuffer first = ByteBuffer.allocateDirect(BLOCK + 3);
    ByteBuffer second = ByteBuffer.allocate(4 * BLOCK);
    checkpoint.read(large, 7, List.of(first, second));
    assertEquals(ByteBuffer.wrap(whole, 7, BLOCK + 3), first);
    assertEquals(ByteBuffer.wrap(whole, BLOCK + 10, 4 * BLOCK), second);
    assertThrows(
        IndexOutOfBoundsException.class, () -> checkpoint.newChannel(large, 1, whole.length));
    assertThrows(NoSuchFileException.class, () -> checkpoint.newChannel("other"));
    assertFalse(Files.exists(temporary.resolve("staging")), "streams need no staging");
  }

  @Test
  void aDirectoryAndStreamsShareOneCheckpoint() throws IOException {
    byte[] large = noise(3 * BLOCK + 1);
    try (StoreScope scope = storage.storePath("both")) {
      scope.write("streamed", utf8("stream"));
      Files.write(scope.path().resolve("large"), large);
      assertEquals(Map.of("streamed", 6L, "large", 3L * BLOCK + 1), scope.commit().resources());
    }
    storage.checkpoint("both").restoreTo(temporary.resolve("out"));
    assertArrayEquals(large, Files.readAllBytes(temporary.resolve("out/large")));
  }

  @Test
  void anExistingDirectoryIsStoredAndRestoredAsAPrivateCopy() throws IOException {
    populate(temporary.resolve("in"), TREE);
    Checkpoint checkpoint = storage.checkpoint(storage.store(temporary.resolve("in")).storageId());
    Path out = temporary.resolve("new/out");
    checkpoint.restoreTo(out);
    assertEquals(TREE, contents(out));
    assertEquals(TREE, contents(temporary.resolve("in")));
    Files.writeString(out.resolve("root.txt"), "mine");
    checkpoint.verify();
    assertMentions(
        assertThrows(FileAlreadyExistsException.class, () -> checkpoint.restoreTo(out)),
        "root.txt");
    assertEquals("mine", Files.readString(out.resolve("root.txt")));
  }

  @Test
  void onlySelectedFilesAreRead() throws IOException {
    String id = storeTree(TREE).storageId();
    Blobs.flipBit(backend, id + "/files/root.txt");
    storage.checkpoint(id).restoreTo(temporary.resolve("out"), name -> name.endsWith("file.txt"));
    assertEquals(Map.of("sub/", "", "sub/file.txt", "nested"), contents(temporary.resolve("out")));
    try (RestoreScope scope = storage.checkpoint(id).restorePath(name -> name.startsWith("sub/"))) {
      assertEquals("nested", Files.readString(scope.path().resolve("sub/file.txt")));
    }
  }

  @Test
  void ordinaryNamesComeBackIntact() throws IOException {
    List<String> names =
        List.of(
            "a b",
            "a+b",
            "100%",
            "%2F",
            "#1",
            "a&b=c",
            "it's",
            "café",
            "模型",
            "😀",
            ".hidden",
            "manifest.json",
            "unfinished");
    Map<String, String> tree = new HashMap<>();
    for (String name : names) {
      tree.putAll(Map.of(name + "/", "", name + "/" + name, name));
    }
    String id = "é + 模 #1 %41";
    try (StoreScope scope = storage.storePath(id)) {
      populate(scope.path(), tree);
      scope.commit();
    }
    assertEquals(List.of(id), listed());
    try (RestoreScope scope = storage.restorePath(id)) {
      assertEquals(tree, contents(scope.path()));
    }
    storage.delete(id);
    assertEquals(Set.of(), inRoot());
  }

  @Test
  void namesThatCouldNotComeBackAreRefusedByName() throws IOException {
    try (StoreScope scope = storage.storePath()) {
      for (String name :
          List.of("../out", "/absolute", "a//b", "a/./b", "back\\slash", "dir/", "x".repeat(256))) {
        assertMentions(
            assertThrows(IllegalArgumentException.class, () -> scope.newChannel(name)),
            name.substring(0, Math.min(name.length(), 100)));
      }
    }
    for (List<String> pair :
        List.of(
            List.of("Model", "model"), List.of("caf\u00e9", "cafe\u0301"), List.of("A/x", "a/y"))) {
      IOException refusal =
          assertThrows(
              IOException.class,
              () -> {
                try (StoreScope scope = storage.storePath()) {
                  scope.write(pair.get(0), utf8("1")).write(pair.get(1), utf8("2")).commit();
                }
              });
      assertMentions(refusal, pair.get(1).replace("/y", "/"));
    }
    for (String id : List.of("", "..", "a/b", "_writers", "x".repeat(161))) {
      assertThrows(IllegalArgumentException.class, () -> storage.storePath(id));
      assertThrows(IllegalArgumentException.class, () -> storage.delete(id));
    }
    assertEquals(Set.of(), inRoot());
  }

  @Test
  void anIdThatIsAPrefixOfAnotherIsKeptApart() throws IOException {
    store("run1");
    store("run10");
    storage.delete("run1");
    assertEquals(List.of("run10"), listed());
    storage.checkpoint("run10").verify();
  }

  @Test
  void moreThanAThousandFilesAreListedRestoredAndDeleted() throws IOException {
    Map<String, String> tree = new HashMap<>();
    IntStream.range(0, 1_010).forEach(i -> tree.put("file-" + i, "content " + i));
    StorageMetadata saved = storeTree(tree);
    try (RestoreScope scope = storage.restorePath(saved)) {
      assertEquals(tree, contents(scope.path()));
    }
    storage.delete(saved);
    assertEquals(Set.of(), inRoot());
  }

  @Test
  void moreThanAThousandCheckpointsAreListedResumedAndDeleted() throws Exception {
    // Copies of one manifest stand in for saves, which would take five times the requests.
    try (StoreScope scope = storage.storePath("empty")) {
      scope.commit();
    }
    byte[] manifest = Blobs.read(backend, "empty/manifest.json");
    storage.delete("empty");
    together(
        4,
        thread -> {
          for (int sequence = 1 + thread; sequence <= 1_010; sequence += 4) {
            backend.createIfAbsent(
                String.format(Locale.ROOT, "job-e000001-%06d-step0-abcd/manifest.json", sequence),
                manifest);
          }
          return true;
        });

    List<String> ids = listed();
    assertEquals(1_010, ids.size());
    assertEquals(
        Optional.of("job-e000001-001010-step0-abcd"),
        Run.reader(storage, "job").latest(found -> found.metadata().storageId()));
    assertEquals(1_009, storage.plan(RetentionPolicy.last(1)).apply().size());
    assertEquals(Set.of(ids.get(1_009)), inRoot());
  }

  @Test
  void foreignFilesAreNeverListedOrDeleted() throws IOException {
    Map<String, String> foreign =
        Map.of(
            "README", "hello",
            "logs/out.txt", "log",
            "webapp/manifest.json", "{\"name\": \"app\"}",
            "webapp/files/index.html", "<p>",
            "broken/manifest.json", "not JSON");
    for (Map.Entry<String, String> file : foreign.entrySet()) {
      Blobs.put(backend, file.getKey(), utf8(file.getValue()));
    }
    try (Run run = run(storage, RetentionPolicy.last(1))) {
      save(run, 1);
      assertEquals(List.of(save(run, 2)), listed());
    }
    for (String name : List.of("README", "logs", "webapp", "broken")) {
      assertFalse(storage.delete(name));
      assertThrows(CheckpointNotFoundException.class, () -> storage.checkpoint(name));
    }
    assertThrows(CheckpointExistsException.class, () -> storage.storePath("logs"));
    assertEquals(List.of(), storage.planCleanUp(Duration.ZERO).apply());
    assertEquals(List.of(), storage.plan(RetentionPolicy.last(0)).apply());
    for (Map.Entry<String, String> file : foreign.entrySet()) {
      assertArrayEquals(utf8(file.getValue()), Blobs.read(backend, file.getKey()));
    }
  }

  @Test
  void aCopyByAnotherToolListsAndRestoresEvenUnderAnotherName() throws IOException {
    InMemoryBackend elsewhere = new InMemoryBackend();
    populate(temporary.resolve("in"), TREE);
    String id;
    try (StorageManager source = StorageManager.of(elsewhere)) {
      id = source.store(temporary.resolve("in")).storageId();
    }
    for (String key : Blobs.keys(elsewhere, "")) {
      Blobs.put(backend, key.replace(id, "renamed"), Blobs.read(elsewhere, key));
    }
    assertEquals(List.of("renamed"), listed());
    try (RestoreScope scope = storage.restorePath("renamed")) {
      assertEquals(TREE, contents(scope.path()));
    }
  }

  @Test
  void aCopyByCairnIsIdenticalAndCanBeRepeated() throws IOException {
    String id = storeTree(TREE).storageId();
    storage.pin(id);
    storage.addMetric(id, "late", 0.5);
    InMemoryBackend elsewhere = new InMemoryBackend();
    try (StorageManager target = StorageManager.of(elsewhere)) {
      assertEquals(storage.list(), List.of(target.copy(storage.checkpoint(id))));
      assertEquals(storage.list(), List.of(target.copy(storage.checkpoint(id))));
    }
    assertArrayEquals(
        Blobs.read(backend, id + "/manifest.json"), Blobs.read(elsewhere, id + "/manifest.json"));
  }
}
