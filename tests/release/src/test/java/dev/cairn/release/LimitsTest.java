package dev.cairn.release;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.cairn.Checkpoint;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StoreScope;
import dev.cairn.UnsupportedFormatException;
import dev.cairn.internal.shared.SafetensorsHeader;
import dev.cairn.support.Child;
import dev.cairn.testkit.InMemoryBackend;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.RandomAccessFile;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.function.IntFunction;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class LimitsTest {
  private static final String START =
      "{\"cairn_format\": 1, \"nonce\": \"n\", \"metadata\": {\"storage_id\": \"a\"}, ";

  @TempDir Path root;

  private void store(String id, CharSequence rest) throws IOException {
    Files.write(
        Files.createDirectory(root.resolve(id)).resolve("manifest.json"),
        Parsers.sealed((START + rest + ", ").getBytes(UTF_8)));
  }

  private static String files(int count, IntFunction<String> rest) {
    return IntStream.range(0, count)
        .mapToObj(rest)
        .collect(Collectors.joining(",", "\"files\": [", "]"));
  }

  @Test
  void whatUsersBringOpensAndWhatIsBeyondALimitIsRefusedInASmallHeap() throws IOException {
    String blocks = String.join(", ", Collections.nCopies(25, "\"00000000\""));
    store(
        "10TB",
        files(
            100_000,
            i ->
                "{\"path\": \"d"
                    + i / 100
                    + "/f"
                    + i
                    + "\", \"size\": 104857600, \"crc32c\": \"00000000\", \"block_size\": 4194304, \"blocks\": ["
                    + blocks
                    + "]}"));
    store(
        "files",
        files(250_001, i -> "{\"path\": \"" + i + "\", \"size\": 0, \"crc32c\": \"00000000\"}"));
    store(
        "parents",
        files(
            50_000,
            i ->
                "{\"path\": \""
                    + i
                    + "/a".repeat(340)
                    + "\", \"size\": 0, \"crc32c\": \"00000000\"}"));
    store("nesting", "\"x\": " + "[".repeat(1_000_000));
    store("string", "\"directories\": [\"" + "x".repeat(50 << 20) + "\"]");
    store("bytes", "\"files\": []");
    try (RandomAccessFile file =
        new RandomAccessFile(root.resolve("bytes/manifest.json").toFile(), "rw")) {
      file.setLength(8L << 30);
    }
    String output =
        Child.run(
            Child.java(
                LimitsTest.class,
                List.of("-Xmx256m", "-XX:TieredStopAtLevel=4"),
                root,
                "10TB",
                "files",
                "parents",
                "nesting",
                "string",
                "bytes"));
    System.out.println(output);
    assertThat(output.lines()).hasSize(6).first().asString().contains("10485760000000 bytes");
    assertThat(output.lines().skip(1)).allMatch(line -> line.matches(".*(limit|maximum).*"));
  }

  @Test
  void aResumeInASmallHeapFallsBackFromAManifestOneBytePastTheLimit() throws IOException {
    String newest = "";
    try (StorageManager storage = StorageManager.open(root.toString());
        Run run = Run.builder(storage, "job").build()) {
      for (int step = 1; step <= 2; step++) {
        newest =
            run.save(step, draft -> draft.write("state", new byte[1]))
                .metadata()
                .orElseThrow()
                .storageId();
      }
    }
    Path manifest = root.resolve(newest + "/manifest.json");
    Files.writeString(
        manifest,
        " ".repeat((64 << 20) + 1 - (int) Files.size(manifest)),
        StandardOpenOption.APPEND);
    assertThat(Child.run(Child.java(Resumer.class, List.of("-Xmx128m"), root)))
        .contains("resumed step 1");
  }

  static final class Resumer {
    public static void main(String[] args) throws IOException {
      try (StorageManager storage = StorageManager.open(args[0]);
          Run run = Run.builder(storage, "job").retain(RetentionPolicy.last(1)).build()) {
        System.out.println(
            "resumed step "
                + run.resume(found -> found.metadata().step().orElseThrow()).orElseThrow());
        run.save(2, draft -> draft.write("state", new byte[1]));
      }
    }
  }

  @Test
  void aHundredThousandCheckpointsInOneRootAreListedAndResumed() throws IOException {
    InMemoryBackend backend = new InMemoryBackend();
    byte[] manifest = Parsers.sealed((START + "\"files\": [], ").getBytes(UTF_8));
    for (int sequence = 1; sequence <= 100_000; sequence++) {
      backend.createIfAbsent(
          "job-e000001-" + (900_000 + sequence) + "-step0-abcd/manifest.json", manifest);
    }
    try (StorageManager storage = StorageManager.of(backend);
        Run run = Run.builder(storage, "job").build()) {
      assertThat(run.resume(found -> found.metadata().storageId()))
          .contains("job-e000001-1000000-step0-abcd");
      assertThat(storage.list()).hasSize(100_000);
    }
  }

  @Test
  void aLaterFormatIsRefusedByNameAndNeverAsDamage() throws IOException {
    Path directory = Files.createDirectory(root.resolve("job-e000001-000001-step0-abcd"));
    Files.write(
        directory.resolve("manifest.json"),
        Parsers.sealed("{\"cairn_format\": 2, \"all\": \"different\", ".getBytes(UTF_8)));
    try (StorageManager storage = StorageManager.open(root.toString());
        Run run = Run.builder(storage, "job").retain(RetentionPolicy.last(1)).build()) {
      assertThatThrownBy(() -> run.resume(Checkpoint::metadata))
          .isInstanceOf(UnsupportedFormatException.class)
          .hasMessageContaining("version 2");
      run.save(1, draft -> draft.write("state", new byte[1]));
    }
    assertThat(directory).isNotEmptyDirectory();
  }

  @Test
  void fieldsThatALaterVersionAddsAreIgnored() throws IOException {
    store(
        "a",
        "\"later\": {\"x\": [1]}, \"files\": [{\"path\": \"f\", \"later\": [{}], \"size\": 0, \"crc32c\": \"00000000\"}]");
    Files.createFile(Files.createDirectory(root.resolve("a/files")).resolve("f"));
    try (StorageManager storage = StorageManager.open(root.toString())) {
      assertThat(storage.checkpoint("a").readAllBytes("f")).isEmpty();
    }
  }

  @Test
  void aSafetensorsHeaderBeyondALimitIsRefused() {
    String empty = "\"%s\":{\"dtype\":\"U8\",\"shape\":[%s0],\"data_offsets\":[0,0]}";
    Map<String, String> headers =
        Map.of(
            "{" + empty.formatted("t", "1,".repeat(32)) + "}",
            "32 dimensions",
            IntStream.rangeClosed(0, 200_000)
                .mapToObj(i -> empty.formatted(i, ""))
                .collect(Collectors.joining(",", "{", "}")),
            "200,000 tensors",
            "{}" + " ".repeat(32 << 20),
            "limit");
    headers.forEach(
        (json, limit) -> {
          byte[] file =
              ByteBuffer.allocate(8 + json.length())
                  .order(ByteOrder.LITTLE_ENDIAN)
                  .putLong(json.length())
                  .put(json.getBytes(UTF_8))
                  .array();
          assertThatThrownBy(
                  () ->
                      SafetensorsHeader.read(
                          new ByteArrayInputStream(file), file.length, "big.safetensors"))
              .isInstanceOf(IOException.class)
              .hasMessageContainingAll("big.safetensors", limit);
        });
  }

  @Test
  void aWriterRefusesWhatAReaderWould() throws IOException {
    try (StorageManager storage = StorageManager.of(new InMemoryBackend());
        StoreScope scope = storage.storePath()) {
      assertThatThrownBy(() -> scope.label("k", "x".repeat(16_385))).hasMessageContaining("16384");
      for (int i = 0; i < 800; i++) {
        scope.write(i + "/a".repeat(340), new byte[0]);
      }
      assertThatThrownBy(scope::commit)
          .isInstanceOf(IOException.class)
          .hasMessageContaining("limited to 250000");
      assertThat(storage.list()).isEmpty();
    }
  }

  public static void main(String[] args) throws IOException {
    try (StorageManager storage = StorageManager.open(args[0])) {
      for (String id : List.of(args).subList(1, args.length)) {
        long start = System.nanoTime();
        String outcome;
        try {
          outcome = storage.checkpoint(id).metadata().totalBytes() + " bytes";
        } catch (CorruptCheckpointException e) {
          outcome = e.getMessage();
        }
        System.out.println(id + ", " + (System.nanoTime() - start) / 1_000_000 + " ms: " + outcome);
      }
    }
  }
}
