package dev.cairn.cli.internal;

import static dev.cairn.cli.internal.Commands.cairn;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import dev.cairn.CommitUnknownException;
import dev.cairn.Run;
import dev.cairn.StaleWriterException;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.StorageOptions;
import dev.cairn.StoreScope;
import dev.cairn.cli.internal.Commands.Result;
import dev.cairn.internal.shared.Backends;
import dev.cairn.internal.shared.SafetensorsHeader;
import dev.cairn.spi.Backend;
import dev.cairn.spi.StoreUri;
import dev.cairn.support.Child;
import dev.cairn.support.GcsServer;
import dev.cairn.support.S3Server;
import dev.cairn.testkit.Blobs;
import dev.cairn.testkit.FaultyBackend;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.UUID;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.Parameter;
import org.junit.jupiter.params.ParameterizedClass;
import org.junit.jupiter.params.provider.ValueSource;

/** Every command, on a filesystem and on S3. */
@ParameterizedClass
@ValueSource(strings = {"disk", "s3"})
class CairnTest {
  private static final String UUID_1 = "11111111-2222-3333-4444-555555555555";
  private static S3Server s3;

  @Parameter String kind;
  @TempDir Path directory;
  private String store;
  private Path source;

  @BeforeAll
  static void start() throws Exception {
    s3 = S3Server.s3proxy();
  }

  @AfterAll
  static void stop() throws IOException {
    s3.close();
  }

  private String newStore() {
    String name = UUID.randomUUID().toString();
    return kind.equals("s3") ? Commands.uriOf(s3, name) : directory.resolve(name).toString();
  }

  @BeforeEach
  void prepare() throws IOException {
    store = newStore();
    source = directory.resolve("source");
    Files.createDirectories(source.resolve("sub/empty"));
    Files.writeString(source.resolve("sub/notes.txt"), "notes");
    byte[] header =
        SafetensorsHeader.encode(
            List.of(
                new SafetensorsHeader.Tensor(
                    "fc.weight", "F32", List.of(3L, 1_000_000L), 0, 12_000_000)));
    Files.write(
        source.resolve("model.safetensors"), Arrays.copyOf(header, header.length + 12_000_000));
  }

  private void put(String id, Object... more) {
    cairn(
        0,
        Stream.concat(Stream.of("put", source.resolve("sub"), store, "--id", id), Stream.of(more))
            .toArray());
  }

  private List<String> ids() {
    return JsonParser.parseString(cairn(0, "ls", store, "--json").out())
        .getAsJsonArray()
        .asList()
        .stream()
        .map(each -> each.getAsJsonObject().get("storage_id").getAsString())
        .toList();
  }

  private static Backend backend(String uri) throws IOException {
    return Backends.open(StoreUri.parse(uri));
  }

  private static Map<String, ByteBuffer> tree(Path top) throws IOException {
    Map<String, ByteBuffer> tree = new TreeMap<>();
    try (Stream<Path> paths = Files.walk(top)) {
      for (Path path : paths.toList()) {
        tree.put(
            top.relativize(path).toString(),
            Files.isDirectory(path) ? null : ByteBuffer.wrap(Files.readAllBytes(path)));
      }
    }
    return tree;
  }

  @Test
  void verifyCanBeLimitedToOneRun() throws IOException {
    put("plain");
    try (StorageManager storage = StorageManager.open(store);
        Run run = Run.builder(storage, "job").build()) {
      run.save(1, draft -> draft.write("state", new byte[1]));
    }
    assertThat(cairn(0, "verify", store, "--run", "job").lines())
        .singleElement()
        .asString()
        .contains("job-e");
    assertThat(cairn(2, "verify", store, "latest").err()).contains("--run with one of [job]");
  }

  /** Saves steps 1 and 2, each with its number in a file, and returns the first one's id. */
  private String saveTwice(Run run) throws IOException {
    run.save(1, draft -> draft.write("state", new byte[] {1}));
    run.save(2, draft -> draft.markDiverged().write("state", new byte[] {2}));
    return ids().get(0);
  }

  private byte[] latestState(String run) throws IOException {
    Path target = directory.resolve(UUID.randomUUID().toString());
    cairn(0, "get", store, "latest", target, "--run", run);
    return Files.readAllBytes(target.resolve("state"));
  }

  @Test
  void aRollbackDeletesNothingAndShutsOutTheWriter() throws IOException {
    try (StorageManager storage = StorageManager.open(store);
        Run run = Run.builder(storage, "job").build()) {
      String first = saveTwice(run);
      List<String> before = ids();
      String copy = cairn(0, "rollback", store, first).out().strip();
      assertThatThrownBy(() -> run.save(3, draft -> draft.write("state", new byte[1])))
          .isInstanceOf(StaleWriterException.class);
      assertThat(ids()).containsExactly(before.get(0), before.get(1), copy);
    }
    assertThat(latestState("job")).containsExactly(1);
  }

  @Test
  void aRollbackIntoAnotherRunLeavesTheFirstAloneAndNeedsANewName() throws IOException {
    try (StorageManager storage = StorageManager.open(store);
        Run run = Run.builder(storage, "job").build()) {
      String first = saveTwice(run);
      assertThat(cairn(0, "rollback", store, first, "--run", "other").out()).startsWith("other-");
      assertThat(cairn(1, "rollback", store, first, "--run", "other").err()).contains("already");
      run.save(3, draft -> draft.write("state", new byte[] {3}));
    }
    assertThat(latestState("other")).containsExactly(1);
    assertThat(latestState("job")).containsExactly(3);
    put("plain");
    assertThat(cairn(2, "rollback", store, "plain").err()).contains("belongs to no run");
    cairn(1, "rollback", store, "absent");
  }

  @Test
  void aDivergedCheckpointIsShownAsSuch() throws IOException {
    try (StorageManager storage = StorageManager.open(store);
        Run run = Run.builder(storage, "job").build()) {
      saveTwice(run);
    }
    assertThat(cairn(0, "ls", store).lines())
        .extracting(line -> line.contains("DIVERGED"))
        .containsExactly(false, false, true);
  }

  @Test
  void progressRisesToTheSizeOfWhatIsStoredAndRestored() throws IOException {
    AtomicLong done = new AtomicLong();
    StorageOptions options =
        StorageOptions.defaults()
            .withProgress((id, bytes, total) -> done.accumulateAndGet(bytes, Math::max));
    try (StorageManager storage = StorageManager.open(store, options)) {
      StorageMetadata saved = storage.store(source);
      assertThat(done.getAndSet(0)).isEqualTo(saved.totalBytes());
      storage.checkpoint(saved.storageId()).restoreTo(directory.resolve("copy"));
      assertThat(done).hasValue(saved.totalBytes());
    }
  }

  @Test
  void whatIsPutIsListedShownAndGot() throws IOException {
    String id =
        cairn(
                0,
                "put",
                source,
                store,
                "--step",
                12,
                "--label",
                "by=\033[31m\u009bme",
                "--metric",
                "acc=0.93",
                "--metric",
                "loss=nan")
            .out()
            .strip();
    assertThat(cairn(0, "ls", store).lines().get(1))
        .matches(id + " +11.4 MiB +\\d+s +12 +- +acc=0.93 loss=NaN");
    JsonObject listed =
        JsonParser.parseString(cairn(0, "ls", store, "--json").out())
            .getAsJsonArray()
            .get(0)
            .getAsJsonObject();
    assertThat(listed.keySet()).contains("storage_id", "resources", "labels", "metrics", "step");
    assertThat(listed.getAsJsonObject("labels").get("by").getAsString())
        .isEqualTo("\033[31m\u009bme");
    assertThat(cairn(0, "show", store, "latest").out())
        .containsPattern("fc.weight +F32 +\\[3, 1000000]")
        .contains("sub/notes.txt", "by=\\u001b");

    cairn(0, "get", store, id, directory.resolve("all"));
    assertThat(tree(directory.resolve("all"))).isEqualTo(tree(source));
    cairn(0, "get", store, id, directory.resolve("all"));
    Files.writeString(directory.resolve("all/sub/notes.txt"), "other");
    assertThat(cairn(1, "get", store, id, directory.resolve("all")).err())
        .contains("overwrites nothing")
        .hasLineCount(1);
    cairn(0, "get", store, "latest", directory.resolve("some"), "--include", "*.txt");
    assertThat(tree(directory.resolve("some"))).containsOnlyKeys("", "sub", "sub/notes.txt");
    assertThat(cairn(1, "get", store, id, directory.resolve("none"), "--include", "*.bin").err())
        .contains("*.bin");
  }

  @Test
  void verifyNamesEachDamagedFileAndManifestWhileShowReadsOnlyHeaders() throws IOException {
    cairn(0, "put", source, store, "--id", "a");
    put("b");
    put("c");
    assertThat(cairn(0, "verify", store).lines()).hasSize(3);
    try (Backend backend = backend(store)) {
      for (String key :
          List.of("a/files/model.safetensors", "a/files/sub/notes.txt", "b/manifest.json")) {
        Blobs.flipBit(backend, key);
      }
    }
    assertThat(cairn(1, "verify", store).lines())
        .extracting(line -> line.replaceFirst(" in .*", ""))
        .containsExactly(
            "FAILED  a: model.safetensors",
            "FAILED  a: sub/notes.txt",
            "FAILED  b: manifest.json",
            "ok      c");
    assertThat(cairn(1, "verify", store, "b").out()).contains("manifest.json");
    cairn(0, "verify", store, "c");
    assertThat(cairn(1, "rm", store, "latest").err()).contains("[b], which cannot be read");
    assertThat(cairn(0, "show", store, "a").out()).contains("fc.weight");
    cairn(1, "get", store, "a", directory.resolve("out"));
    cairn(1, "cp", store, "a", directory.resolve("copy"));
    assertThat(directory.resolve("out")).doesNotExist();
    assertThat(directory.resolve("copy")).isEmptyDirectory();
  }

  @Test
  void aCopyThroughEveryBackendIsByteIdentical() throws IOException {
    Path first = directory.resolve("first");
    cairn(0, "put", source, first, "--id", "a", "--metric", "acc=0.1");
    cairn(0, "pin", first, "a");
    try (GcsServer gcs = new GcsServer()) {
      cairn(0, "cp", first, "a", store);
      cairn(0, "cp", store, "latest", gcs.uri("x"));
      cairn(0, "cp", gcs.uri("x"), "a", directory.resolve("last"));
    }
    assertThat(tree(directory.resolve("last"))).isEqualTo(tree(first));
  }

  @Test
  void aPinnedCheckpointNeedsForce() {
    Stream.of("a", "b", "c").forEach(this::put);
    cairn(0, "pin", store, "a", "c");
    assertThat(cairn(1, "rm", store, "a", "b").err()).contains("--force");
    assertThat(ids()).containsExactly("a", "c");
    cairn(0, "unpin", store, "a");
    cairn(0, "rm", store, "a", "b");
    cairn(0, "rm", store, "latest", "--force");
    assertThat(ids()).isEmpty();
    cairn(1, "pin", store, "a");
  }

  @Test
  void gcExplainsAndAppliesItsPlan() throws IOException {
    put("a", "--metric", "acc=0.9");
    put("b", "--metric", "acc=0.1");
    put("c");
    put("d");
    cairn(0, "gc", store);
    assertThat(
            cairn(1, "gc", store, "--keep-best", 1, "--metric", "accuracy", "--mode", "max").err())
        .contains("[acc]");
    assertThat(
            cairn(
                    0,
                    "gc",
                    store,
                    "--keep-last",
                    1,
                    "--keep-best",
                    1,
                    "--metric",
                    "acc",
                    "--mode",
                    "max",
                    "--include-named",
                    "--dry-run")
                .lines())
        .containsExactly(
            "keep    a  among the best 1 by highest acc",
            "remove  b  no rule keeps it",
            "remove  c  no rule keeps it",
            "keep    d  among the last 1");
    assertThat(ids()).hasSize(4);
    cairn(0, "gc", store, "--keep-last", 3, "--include-named");
    assertThat(ids()).containsExactly("b", "c", "d");

    Path config =
        Files.writeString(
            directory.resolve("exp.yml"),
            "searcher: {metric: acc}\ncheckpoint_storage: '" + store + "'");
    cairn(0, "gc", config, "--include-named");
    assertThat(ids()).containsExactly("b", "d");
  }

  @Test
  void gcRemovesDebrisAfterItsGracePeriod() throws IOException {
    try (Backend backend = backend(store);
        StorageManager dying =
            StorageManager.of(
                FaultyBackend.over(backend)
                    .once(op -> op.key().endsWith(".json"), FaultyBackend.Fault.CRASH));
        StoreScope scope = dying.storePath("debris")) {
      assertThatThrownBy(scope.write("file", new byte[1])::commit)
          .isInstanceOf(CommitUnknownException.class);
      assertThat(cairn(0, "gc", store).out()).startsWith("keep  debris");
      assertThat(cairn(0, "gc", store, "--grace", "0").out()).startsWith("remove  debris");
      assertThat(Blobs.keys(backend, "")).isEmpty();
    }
  }

  @Test
  void latestNeedsARunWhereThereAreSeveral() throws IOException {
    try (StorageManager storage = StorageManager.open(store)) {
      for (String name : List.of("one", "two")) {
        try (Run run = Run.builder(storage, name).build()) {
          run.save(1, draft -> draft.write("state", new byte[1]));
        }
      }
    }
    assertThat(cairn(2, "show", store, "latest").err()).contains("--run", "[one, two]");
    assertThat(cairn(0, "pin", store, "latest", "--run", "one").out()).startsWith("pinned one-");
  }

  @Test
  void importKeepsIdsAndStepsAndCanBeRepeated() throws IOException {
    String old = newStore();
    try (Backend determined = backend(old)) {
      Blobs.put(
          determined,
          UUID_1 + "/metadata.json",
          "{\"steps_completed\": 700, \"extra\": {\"lr\": NaN}}".getBytes(UTF_8));
      Blobs.put(determined, UUID_1 + "/code/train.py", "print()".getBytes(UTF_8));
      Blobs.put(determined, "tensorboard/events", new byte[1]);
      if (kind.equals("s3")) {
        Blobs.put(determined, UUID_1 + "/empty/", new byte[0]);
      } else {
        Files.createDirectory(Path.of(old, UUID_1, "empty"));
      }
      List<String> before = Blobs.keys(determined, "");
      Result result = cairn(0, "import", old, store);
      assertThat(result.lines()).containsExactly(UUID_1);
      assertThat(result.err()).contains("cannot be proved");
      assertThat(cairn(0, "import", old, store).out()).isEmpty();
      assertThat(Blobs.keys(determined, "")).isEqualTo(before);
    }
    assertThat(cairn(0, "show", store, UUID_1).out())
        .containsPattern("Step +700")
        .contains("code/train.py", "empty/");
    cairn(0, "verify", store);
  }

  @Test
  void doctorSaysWhichGuaranteesHold() {
    assertThat(cairn(0, "doctor", store).out())
        .contains("one-winner create", "listing after write", "MiB/s")
        .doesNotContain("FAILED");
    assertThat(cairn(1, "doctor", Commands.uriOf(s3, "x").replace("//bucket", "//missing")).out())
        .contains("FAILED", "nothing can be saved");
  }

  @Test
  void misuseGivesTwoAndFailureGivesOneInOneLine() {
    put("a");
    for (List<?> misuse :
        List.of(
            List.of(),
            List.of("frobnicate"),
            List.of("ls"),
            List.of("ls", store, store),
            List.of("rm", store, "../a"),
            List.of("ls", "ftp://b"),
            List.of("put", source, store, "--metric", "acc=0,9"),
            List.of("gc", store, "--keep-best", 1),
            List.of("gc", store, "--keep-last", -1))) {
      assertThat(cairn(2, misuse.toArray()).err()).startsWith("cairn: ").hasLineCount(1);
    }
    for (List<?> failure :
        List.of(
            List.of("show", store, "b"),
            List.of("put", source, store, "--id", "a"),
            List.of("verify", directory.resolve("typo")),
            List.of("ls", "absent.yaml"))) {
      assertThat(cairn(1, failure.toArray()).err()).startsWith("cairn: ").hasLineCount(1);
    }
    assertThat(cairn(1, "show", store, "b", "--verbose").err()).contains("at dev.cairn.");
  }

  @Test
  void helpHasExamplesAndCompletionIsAValidScript() throws IOException {
    assertThat(cairn(0, "gc", "--help").out()).contains("Examples:", "cairn gc ");
    Path script = Files.writeString(directory.resolve("completion"), cairn(0, "completion").out());
    assertThat(
            Child.run(
                List.of(
                    "bash",
                    "-c",
                    "source $0; COMP_WORDS=(cairn doc); COMP_CWORD=1; COMP_LINE='cairn doc'; _complete_cairn 2>/dev/null; echo $COMPREPLY",
                    script.toString())))
        .isEqualToIgnoringNewLines("doctor");
  }
}
