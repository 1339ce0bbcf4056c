package dev.cairn.testkit.internal;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.UnsupportedFormatException;
import dev.cairn.spi.Backend;
import dev.cairn.spi.Transfers;
import dev.cairn.testkit.Blobs;
import dev.cairn.testkit.FaultyBackend;
import dev.cairn.testkit.FaultyBackend.Fault;
import dev.cairn.testkit.FaultyBackend.Kind;
import dev.cairn.testkit.InMemoryBackend;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.HexFormat;
import java.util.List;
import java.util.concurrent.Callable;
import org.junit.jupiter.api.Test;

/**
 * What a later version of Cairn may have written survives a copy, and is never taken for damage.
 */
public abstract class CopyCases extends Cases {
  protected CopyCases(Callable<Backend> factory) {
    super(factory);
  }

  private String manifestOf(String id) throws IOException {
    return new String(Blobs.read(backend, id + "/manifest.json"), UTF_8);
  }

  /** Stores a checkpoint, and adds a field to its manifest, with the right checksum. */
  private void storeWith(String id, String field) throws IOException {
    store(id);
    String text = manifestOf(id).replace("\"nonce\"", field + ",\n  \"nonce\"");
    String body = text.substring(0, text.length() - "12345678\"\n}\n".length());
    String checksum = HexFormat.of().toHexDigits(Transfers.crc32c(ByteBuffer.wrap(utf8(body))));
    Blobs.put(backend, id + "/manifest.json", utf8(body + checksum + "\"\n}\n"));
  }

  @Test
  void aCopyKeepsAllThatItDoesNotUnderstand() throws IOException {
    storeWith("a", "\"lineage\": {\"from\": [1, 2]}");
    Blobs.put(backend, "a/notes/legal-hold", utf8("{}"));
    Blobs.put(backend, "a/notes/pin", utf8("{\"kind\": \"pin\", \"why\": \"paper\"}"));
    Blobs.put(backend, "a/index/blocks", noise(300_000));
    storage.addMetric("a", "acc", 0.5);

    InMemoryBackend other = new InMemoryBackend();
    StorageManager elsewhere = process(FaultyBackend.over(other));
    elsewhere.copy(storage.checkpoint("a"));
    List<String> keys = Blobs.keys(backend, "");
    backend.delete(keys);
    storage.copy(elsewhere.checkpoint("a"));
    assertEquals(keys, Blobs.keys(backend, ""));
    assertTrue(manifestOf("a").contains("\"lineage\": {\"from\": [1, 2]}"));
    assertTrue(new String(Blobs.read(backend, "a/notes/pin"), UTF_8).contains("paper"));
    assertArrayEquals(noise(300_000), Blobs.read(backend, "a/index/blocks"));

    Blobs.put(other, "a/notes/added-since", utf8("{}"));
    storage.copy(elsewhere.checkpoint("a"));
    assertEquals(Blobs.keys(other, ""), Blobs.keys(backend, ""));
  }

  @Test
  void aCopyLeavesBehindADeletionThatHadBegun() throws IOException {
    store("a");
    FaultyBackend dying = view().once(on(Kind.DELETE, "manifest.json"), Fault.CRASH);
    assertThrows(IOException.class, () -> process(dying).delete("a"));
    InMemoryBackend other = new InMemoryBackend();
    process(FaultyBackend.over(other)).copy(storage.checkpoint("a"));
    assertEquals(List.of("a/files/state.bin", "a/manifest.json"), Blobs.keys(other, ""));
  }

  @Test
  void aCopyThatWasSweptDoesNotMakeDebrisOfALaterOne() throws IOException {
    StorageManager elsewhere = process(FaultyBackend.over(new InMemoryBackend()));
    String id;
    try (Run run = run(elsewhere, RetentionPolicy.last(1))) {
      id = save(run, 1);
    }
    FaultyBackend dying = view().once(on(Kind.FINISH, STATE), Fault.CRASH);
    assertThrows(IOException.class, () -> process(dying).copy(elsewhere.checkpoint(id)));
    assertEquals(List.of(id), storage.planCleanUp(Duration.ZERO).apply());
    Blobs.put(backend, id + "/files/" + STATE, utf8("by another tool"));
    assertEquals(List.of(), storage.planCleanUp(Duration.ZERO).apply());
  }

  @Test
  void aLaterFormatWithAnotherEndingIsNotDamage() throws IOException {
    store("a");
    Blobs.put(backend, "a/manifest.json", utf8("{\"cairn_format\": 2, \"sha256\": \"00\"}"));
    assertMentions(
        assertThrows(UnsupportedFormatException.class, () -> storage.checkpoint("a")), "version 2");
    Blobs.put(backend, "a/unfinished", utf8("{}"));
    assertEquals(List.of(), storage.planCleanUp(Duration.ZERO).apply());
  }

  @Test
  void aFeatureThatAManifestRequiresIsNamed() throws IOException {
    storeWith("a", "\"requires\": [\"zstd\"]");
    storeWith("b", "\"requires\": [\"zstd\"], \"files\": \"in another shape\"");
    for (String id : List.of("a", "b")) {
      assertMentions(
          assertThrows(UnsupportedFormatException.class, () -> storage.checkpoint(id)),
          "'zstd'",
          "Upgrade");
    }
    storeWith("c", "\"requires\": []");
    assertEquals(List.of("c"), listed());
  }
}
