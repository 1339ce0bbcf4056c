package dev.cairn.cli.internal;

import static dev.cairn.cli.internal.Commands.cairn;
import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.internal.shared.Backends;
import dev.cairn.spi.Backend;
import dev.cairn.spi.StoreUri;
import dev.cairn.support.S3Server;
import dev.cairn.testkit.Blobs;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.UUID;
import java.util.stream.Stream;
import javax.xml.parsers.DocumentBuilderFactory;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.Parameter;
import org.junit.jupiter.params.ParameterizedClass;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Runs in the shell, on a filesystem and on S3. */
@ParameterizedClass
@ValueSource(strings = {"disk", "s3"})
class RunCommandsTest {
  private static S3Server s3;

  @Parameter String kind;
  @TempDir Path directory;
  private String store;

  @BeforeAll
  static void start() throws Exception {
    s3 = S3Server.s3proxy();
  }

  @AfterAll
  static void stop() throws IOException {
    s3.close();
  }

  @BeforeEach
  void prepare() {
    store = newStore();
  }

  private String newStore() {
    return kind.equals("s3")
        ? Commands.uriOf(s3, UUID.randomUUID().toString())
        : fresh().toString();
  }

  private Path fresh() {
    return directory.resolve(UUID.randomUUID().toString());
  }

  private String put(String run, int step, Object... more) throws IOException {
    Path source = Files.createDirectory(fresh());
    Files.writeString(source.resolve("state"), run + step);
    return cairn(
            0,
            Stream.concat(
                    Stream.of("put", source, store, "--run", run, "--step", step), Stream.of(more))
                .toArray())
        .out()
        .strip();
  }

  private static List<String> field(Commands.Result result, String name) {
    return result.objects().stream().map(each -> each.get(name).getAsString()).toList();
  }

  private static List<String> ids(String store) {
    return field(cairn(0, "ls", store, "--json"), "storage_id");
  }

  private void damage(String id) throws IOException {
    try (Backend backend = Backends.open(StoreUri.parse(store))) {
      byte[] bytes = Blobs.read(backend, id + "/files/state");
      bytes[0] ^= 1;
      backend.delete(List.of(id + "/files/state"));
      backend.createIfAbsent(id + "/files/state", bytes);
    }
  }

  private String get(String id, Object... more) throws IOException {
    Path target = fresh();
    cairn(0, Stream.concat(Stream.of("get", store, id, target), Stream.of(more)).toArray());
    return Files.readString(target.resolve("state"));
  }

  @Test
  void keepingTheLastLeavesOtherRunsAlone() throws IOException {
    String other = put("other", 1);
    put("job", 1);
    put("job", 2);
    String last = put("job", 3, "--keep-last", 1);
    assertThat(ids(store)).containsExactlyInAnyOrder(other, last);
    String second = put("other", 2);
    String newest = put("job", 4);
    cairn(0, "gc", store, "--run", "job", "--keep-last", 1);
    assertThat(ids(store)).containsExactlyInAnyOrder(other, second, newest);
    assertThat(cairn(2, "put", directory, store, "--keep-last", 1).err()).contains("--run");
  }

  @Test
  void resumeTellsNothingYetFromDamageAndFallsBack() throws IOException {
    Path target = fresh();
    assertThat(cairn(3, "resume", store, target, "--run", "job").out()).isEmpty();
    String first = put("job", 1);
    damage(put("job", 2));
    assertThat(cairn(3, "resume", store, target, "--run", "jbo").err()).contains("Its runs: job");
    for (int repeat = 0; repeat < 2; repeat++) {
      assertThat(cairn(0, "resume", store, target, "--run", "job").lines()).containsExactly(first);
      assertThat(target.toFile().list()).containsExactly("state");
      assertThat(target.resolve("state")).hasContent("job1");
    }
    assertThat(cairn(0, "ls", store).lines().get(2)).contains(" job ", "DAMAGED");
    damage(first);
    cairn(1, "resume", store, fresh(), "--run", "job");
  }

  @Test
  void filesThatAreThereAlreadyProveNoRepair() throws IOException {
    Path target = fresh();
    String id = put("job", 1);
    cairn(0, "resume", store, target, "--run", "job");
    damage(id);
    cairn(1, "verify", store);
    cairn(1, "resume", store, target, "--run", "job");
    assertThat(cairn(0, "ls", store).out()).contains("DAMAGED");
  }

  @Test
  void aRepeatedResumeDoesNotPassOffOtherFilesAsTheCheckpoints() throws IOException {
    Path target = fresh();
    put("job", 1);
    cairn(0, "resume", store, target, "--run", "job");
    put("job", 2);
    assertThat(cairn(1, "resume", store, target, "--run", "job").err()).contains("other content");
    assertThat(target.resolve("state")).hasContent("job1");
  }

  @ParameterizedTest
  @ValueSource(strings = {"get", "verify", "gc"})
  void gcDoesNotRelyOnADamagedNewest(String finder) throws IOException {
    put("job", 1);
    String whole = put("job", 2);
    String newest = put("job", 3);
    damage(newest);
    switch (finder) {
      case "get" -> cairn(1, "get", store, "latest", fresh());
      case "verify" -> cairn(1, "verify", store);
      default -> cairn(0, "gc", store, "--keep-last", 1, "--verify");
    }
    cairn(0, "gc", store, "--keep-last", 1);
    assertThat(ids(store)).containsExactly(whole, newest);
  }

  @Test
  void bestAStepAndAPrefixStandForAnId() throws IOException {
    String first = put("job", 10, "--metric", "loss=0.5");
    put("job", 20, "--metric", "loss=0.25");
    String last = put("job", 30, "--metric", "loss=nan");
    String prefix = first.substring(0, first.indexOf("-step"));
    assertThat(get("best", "--metric", "loss", "--mode", "min")).isEqualTo("job20");
    assertThat(get("30")).isEqualTo("job30");
    assertThat(get(prefix)).isEqualTo("job10");
    assertThat(cairn(1, "get", store, "best", fresh()).err()).contains("--metric", "[loss]");
    assertThat(cairn(2, "get", store, "job-e", fresh()).err()).contains("matches 3");
    cairn(0, "rm", store, prefix);
    cairn(0, "rm", store, 10);
    cairn(0, "rm", store, 20, "--run", "job");
    assertThat(ids(store)).containsExactly(first, last);
    put("other", 30);
    cairn(2, "rm", store, "step30");
    cairn(2, "rm", store, "best", "--metric", "loss", "--mode", "min");
    cairn(0, "put", Files.createDirectory(fresh()), store, "--id", "ckpt-10");
    cairn(1, "verify", store, "ckpt-1");
    assertThat(get("30", "--run", "other")).isEqualTo("other30");
  }

  @Test
  void runsAndHistoryShowWhatRetentionRemoved() throws Exception {
    try (StorageManager storage = StorageManager.open(store)) {
      for (int start = 0; start < 2; start++) {
        try (Run run = Run.builder(storage, "job").retain(RetentionPolicy.last(2)).build()) {
          for (int step : List.of(2 * start + 1, 2 * start + 2)) {
            run.save(
                step,
                draft ->
                    draft
                        .metric("<b>&loss", step == 2 ? Double.NaN : 1.0 / step)
                        .write("state", new byte[5]));
          }
        }
      }
    }
    cairn(0, "rollback", store, 3);
    Path plot = directory.resolve("plot.svg");
    Commands.Result history = cairn(0, "history", store, "--run", "job", "--json", "--plot", plot);
    assertThat(field(history, "step")).containsExactly("1", "2", "3", "4", "3");
    assertThat(field(history, "kept")).containsExactly("false", "false", "true", "true", "true");
    assertThat(field(history, "restart"))
        .containsExactly("false", "false", "true", "false", "false");
    assertThat(field(history, "rollback"))
        .containsExactly("false", "false", "false", "false", "true");
    assertThat(
            DocumentBuilderFactory.newInstance()
                .newDocumentBuilder()
                .parse(plot.toFile())
                .getDocumentElement()
                .getTextContent())
        .contains("<b>&loss");
    assertThat(cairn(0, "history", store, "--run", "job").out()).contains("█×▂▁▂");

    Commands.Result runs = cairn(0, "runs", store, "--json");
    assertThat(
            Stream.of("run", "count", "bytes", "last_step", "starts")
                .flatMap(name -> field(runs, name).stream()))
        .containsExactly("job", "3", "15", "3", "3");
    assertThat(cairn(1, "history", store, "--run", "jbo").err()).contains("Its runs: job");
    assertThat(cairn(1, "gc", store, "--run", "jbo").err()).contains("Its runs: job");
  }

  @Test
  void cpTakesAWholeRunOrSeveralIdsAndGoesOnPastDamage() throws IOException {
    List<String> run = List.of(put("job", 1), put("job", 2), put("job", 3));
    String other = put("other", 9);
    String whole = newStore();
    for (int repeat = 0; repeat < 2; repeat++) {
      assertThat(cairn(0, "cp", store, whole, "--run", "job").lines()).hasSameElementsAs(run);
    }
    assertThat(ids(whole)).isEqualTo(run);
    damage(run.get(0));
    String some = newStore();
    assertThat(cairn(1, "cp", store, 1, 2, other, some).err()).contains(run.get(0));
    assertThat(ids(some)).containsExactlyInAnyOrder(run.get(1), other);
  }

  @Test
  void aPolicyWithoutAPlaceAppliesToTheStoreBesideIt() throws IOException {
    Path policy =
        Files.writeString(
            directory.resolve("exp.yaml"),
            "checkpoint_storage: {save_trial_latest: 2, save_trial_best: 0}");
    Path master =
        Files.writeString(directory.resolve("master.yaml"), "checkpoint_storage: '" + store + "'");
    put("job", 1);
    put("job", 2);
    put("job", 3, "--policy", policy);
    assertThat(ids(store)).hasSize(2);
    put("job", 4);
    cairn(0, "gc", master, "--policy", policy);
    assertThat(field(cairn(0, "ls", store, "--json"), "step")).containsExactly("3", "4");
    cairn(0, "resume", master, fresh(), "--run", "job", "--policy", policy);
    assertThat(cairn(1, "ls", policy).err()).contains("only a policy");
  }

  @Test
  void aLinkToADirectoryIsNamedAsSuch() throws IOException {
    Path source = Files.createDirectory(fresh());
    Files.createSymbolicLink(source.resolve("data"), Files.createDirectory(fresh()));
    assertThat(cairn(1, "put", source, store).err()).contains("data", "link to a directory");
  }
}
