package dev.cairn.config;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.junit.jupiter.params.provider.Arguments.arguments;

import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.StoreScope;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Instant;
import java.util.List;
import java.util.Set;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.MethodSource;
import org.junit.jupiter.params.provider.ValueSource;

class StoreConfigTest {
  private static final String EXPERIMENT =
      """
      name: mnist
      searcher:
        metric: acc
        smaller_is_better: false
      checkpoint_storage:
        type: s3
        bucket: models
        prefix: team/exp
        save_experiment_best: 1
        save_trial_best: 0
        save_trial_latest: 2
      """;

  private static final List<StorageMetadata> HISTORY =
      List.of(
          trial("a", 1, 0.9),
          trial("a", 2, 0.1),
          trial("a", 3, 0.5),
          trial("a", 4, 0.4),
          trial("b", 1, 0.3),
          trial("b", 2, 0.2),
          trial("b", 3, 0.25));

  @TempDir Path directory;

  private static StorageMetadata trial(String trial, int step, double accuracy) {
    return StorageMetadata.builder(trial + step)
        .label("trial_id", trial)
        .step(step)
        .metric("acc", accuracy)
        .build();
  }

  private static Set<String> survivors(StoreConfig config) {
    return config.retention().orElseThrow().keep(HISTORY, Instant.EPOCH).keySet();
  }

  private StoreConfig read(byte[] content) throws IOException {
    return StoreConfig.read(Files.write(directory.resolve("exp.yaml"), content));
  }

  static Stream<byte[]> spellings() {
    String json =
        "{\n\t\"searcher\": {\"metric\": \"acc\", \"smaller_is_better\": false},\n\t\"checkpoint_storage\": {\"type\":\"s3\", \"bucket\": \"models\","
            + " \"prefix\": \"team\\/exp\", \"access_key\": null, \"save_experiment_best\": 1, \"save_trial_best\": \"0\", \"save_trial_latest\": 2.0}}";
    return Stream.concat(
        Stream.of(
                EXPERIMENT,
                "\uFEFF" + EXPERIMENT.replace("\n", "\r\n"),
                "---\n# A comment\n" + EXPERIMENT.replace("\n", " \t# why\n") + "---\n",
                EXPERIMENT
                    .replace(": 2", ": '2'")
                    .replace("false", "\"No\"")
                    .replace("s3", "' S3 '"),
                EXPERIMENT.replace("models", "S3://models/").replace("team/exp", "/team//exp/"),
                "base: &base {type: s3, bucket: other}\n"
                    + EXPERIMENT.replace("type: s3", "<<: *base"),
                "// A comment\n" + json,
                EXPERIMENT.replace(": ", ":\u00A0"),
                EXPERIMENT.replace("  ", "\u00A0\u00A0").replace("models", "'models\u00A0'"),
                EXPERIMENT.replace("  bucket", "\t// A comment\n    // More\n  bucket"),
                EXPERIMENT.replace("\n", "\r") + "\u001A",
                EXPERIMENT.replace("checkpoint_storage", "\uFEFFcheckpoint_storage"),
                json.replace(": ", ":\u00A0"),
                json.replace("\"s3\"", "s3").replace("\n", "\n\t// A comment\n"),
                json.replace("}}", ",},}\n# A comment\n"),
                "\uFEFF" + json + "\u001A",
                json)
            .map(text -> text.getBytes(UTF_8)),
        Stream.of(
            ("\uFEFF" + EXPERIMENT).getBytes(StandardCharsets.UTF_16LE),
            ("\uFEFF" + EXPERIMENT).getBytes(StandardCharsets.UTF_16BE),
            ("\uFEFF" + json).getBytes(StandardCharsets.UTF_16LE),
            ("// café\n" + json).getBytes(ISO_8859_1),
            ("# café\n" + EXPERIMENT).getBytes(ISO_8859_1)));
  }

  @ParameterizedTest
  @MethodSource("spellings")
  void aFileAsPeopleSaveItGivesTheSameResult(byte[] content) throws IOException {
    StoreConfig config = read(content);
    assertThat(config.location()).isEqualTo("s3://models/team/exp");
    assertThat(survivors(config)).containsExactlyInAnyOrder("a1", "a3", "a4", "b2", "b3");
  }

  static Stream<Arguments> values() {
    String json = "{\"checkpoint_storage\": \"/a\", \"searcher\": {\"metric\": %s}}";
    String flow = "{checkpoint_storage: /a,\n\tsearcher: {metric: %s}}";
    String block = "# \uD83D\uDE00\r\ncheckpoint_storage: /a\r\nsearcher:\n  metric: %s\n";
    return Stream.concat(
        Stream.of(json, flow, block)
            .flatMap(
                form ->
                    Stream.of(
                        arguments(form, "\"a\u00A0b\"", "a\u00A0b"),
                        arguments(form, "a\u00A0\uD83D\uDE00", "a\u00A0\uD83D\uDE00"),
                        arguments(form, "\"a\uFEFFb\"", "a\uFEFFb"),
                        arguments(form, "\"a\tb\t# c\"", "a\tb\t# c"),
                        arguments(form, "\"a\\/b\\\\/c\\\\\\/d\\\\\"", "a/b\\/c\\/d\\"),
                        arguments(form, "'a\\/b\\\\c'", "a\\/b\\\\c"),
                        arguments(form, "a\\/b", "a\\/b"),
                        arguments(form, "\"a\n    // b\n    c\"", "a // b c"))),
        Stream.of(
            arguments(json, "\"a\\u005c/\\ud83d\\ude00\"", "a\\/\uD83D\uDE00"),
            arguments(block, "|\n    a\t\n    // b\n    c", "a\t\n// b\nc")));
  }

  @ParameterizedTest
  @MethodSource("values")
  void aValueComesThroughUnchanged(String form, String typed, String value) throws IOException {
    String text = form.formatted(typed);
    for (StoreConfig config : List.of(StoreConfig.parse(text), read(text.getBytes(UTF_8)))) {
      assertThat(config.retention().orElseThrow().metrics()).containsExactly(value);
    }
  }

  @Test
  void aValueInAnOldCodePageIsRefusedAndNotGuessed() {
    assertThatThrownBy(() -> read("type: s3\nbucket: b\nprefix: café".getBytes(ISO_8859_1)))
        .hasMessageContaining("line 3: prefix is not valid UTF-8");
  }

  @Test
  void determinedsDefaultsApply() throws IOException {
    assertThat(
            survivors(
                StoreConfig.parse("searcher: {metric: acc}\ncheckpoint_storage: GS://models/")))
        .containsExactlyInAnyOrder("a2", "a4", "b2", "b3");
  }

  @Test
  void aBareBlockHasAPolicyOnlyIfItGivesOne() throws IOException {
    assertThat(StoreConfig.parse("type: gcs\nbucket: models").retention()).isEmpty();
    assertThat(survivors(StoreConfig.parse("type: gcs\nbucket: models\nsave_trial_latest: 1")))
        .containsExactlyInAnyOrder("a4", "b3");
    assertThatThrownBy(
            StoreConfig.parse("type: gcs\nbucket: models\nsave_trial_best: 1")::retention)
        .hasMessageContaining("searcher.metric");
  }

  @Test
  void aSearcherThatHasLostItsMetricNeverLetsTheBestGo() throws IOException {
    assertThatThrownBy(
            StoreConfig.parse(
                    "searcher: {name: single}\ncheckpoint_storage: {type: gcs, bucket: b, save_trial_latest: 2}")
                ::retention)
        .hasMessageContaining("searcher.metric");
  }

  @Test
  void pathsAreResolvedAsDeterminedResolvesThem() throws IOException {
    assertThat(
            StoreConfig.parse("{type: shared_fs, host_path: /mnt/, storage_path: a/b/}").location())
        .isEqualTo("/mnt/a/b");
    assertThat(
            StoreConfig.parse(
                    "{type: shared_fs, host_path: /mnt, storage_path: /mnt/a, propagation: rprivate}")
                .location())
        .isEqualTo("/mnt/a");
    assertThat(StoreConfig.parse("{type: directory, container_path: ~/ckpt}").location())
        .isEqualTo(System.getProperty("user.home") + "/ckpt");
    try (StorageManager storage =
            read("type: directory\ncontainer_path: store".getBytes(UTF_8)).open();
        StoreScope scope = storage.storePath("a")) {
      scope.commit();
    }
    assertThat(directory.resolve("store/a/manifest.json")).exists();
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      quoteCharacter = '`',
      textBlock =
          """
          type: s3;bucket: b;save_trial_lastest: 1             | line 3: the key 'save_trial_lastest' is unknown
          typ: s3;bucket: b                                    | line 1: the key 'typ' is unknown
          type: gcs;bucket: b;secret_key: hunter2              | the key 'secret_key' is unknown
          type: s3;bucket: b;bucket: c                         | line 3: bucket is given twice
          type: s3                                             | needs 'bucket'
          type: azure                                          | needs either 'connection_string'
          type: s3;bucket: b;prefix: a/../b                    | '..'
          type: s3;bucket: b;save_trial_best: -1               | save_trial_best must be a whole number
          type: s3;bucket: b;secret_key: hunter2               | needs 'access_key'
          type: s3;bucket: b;secret_key: "hunter2              | not valid YAML
          type: s3;bucket: b;secret_key: *hunter2              | line 3
          {type: s3, bucket: b, secret_key:hunter2}            | 'secret_key...'
          {"type": "s3",;"bucket": "b",;"bucket": "c"}         | line 3: bucket is given twice
          {"type": "s3",;"secret_key": "hunter2" "bucket"}     | line 2
          {"type": "s3",;"secret_key": hunter2                 | not valid YAML or JSON
          {"type": "gcs", "bucket": "b"} hunter2               | not valid YAML or JSON
          type: s3;bucket: b;endpoint_url: http://me:hunter2@h | no credentials
          checkpoint_storage: s3://me:hunter2@b/               | Credentials
          type: shared_fs;host_path: /mnt;storage_path: ../etc | inside host_path
          searcher: {metric: acc};checkpoint_storge: /mnt      | has no checkpoint_storage
          """)
  void aMistakeIsNamedWithoutShowingASecret(String lines, String expected) {
    assertThatThrownBy(() -> StoreConfig.parse(lines.replace(';', '\n')))
        .isInstanceOf(IOException.class)
        .hasMessageContaining(expected)
        .hasMessageNotContaining("hunter2")
        .hasNoCause();
  }

  /** Jazzer found that such a file never finished parsing. */
  @Test
  @Timeout(value = 60, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
  void aMapThatMergesItselfGainsNothing() throws IOException {
    String block =
        "checkpoint_storage: &b\n  <<: *b\n  <<: [*b, {bucket: first}, {bucket: second}]\n  type: s3\n";
    assertThat(StoreConfig.parse(block).location()).isEqualTo("s3://first");
    assertThatThrownBy(() -> StoreConfig.parse("checkpoint_storage: {<<: text}"))
        .hasMessageContainingAll("line 1", "'<<'");
  }

  @Test
  void inputBeyondTheLimitsIsRefused() {
    assertThatThrownBy(() -> StoreConfig.parse("[".repeat(100_000))).hasMessageContaining("limit");
    assertThatThrownBy(() -> StoreConfig.parse("{\"a\":".repeat(60) + "1" + "}".repeat(60)))
        .hasMessageContaining("limit");
    assertThatThrownBy(() -> read(new byte[10 << 20])).hasMessageContaining("limit");
  }

  @Test
  void aBackendThatIsNotOnTheClasspathIsNamed() {
    assertThatThrownBy(() -> StoreConfig.parse(EXPERIMENT).open())
        .hasMessageContaining("Add dev.cairn:checkpoint-s3");
  }

  @Test
  void aBlockWithoutATypeHasAPolicyAndTakesItsPlaceFromTheMaster() throws IOException {
    Path experiment =
        Files.writeString(
            directory.resolve("exp.yaml"),
            "searcher: {metric: acc}\ncheckpoint_storage: {save_trial_latest: 2, storage_path: exp}");
    Path master =
        Files.writeString(
            directory.resolve("master.yaml"),
            "port: 8080\ncheckpoint_storage: {type: shared_fs, host_path: /mnt, save_trial_best: 0, save_trial_latest: 9}");
    assertThatThrownBy(StoreConfig.read(experiment)::open).hasMessageContaining("only a policy");
    assertThat(survivors(StoreConfig.read(experiment)))
        .containsExactlyInAnyOrder("a2", "a3", "a4", "b2", "b3");
    assertThat(StoreConfig.read(experiment, master).location()).endsWith("/mnt/exp");
    assertThat(survivors(StoreConfig.read(experiment, master)))
        .containsExactlyInAnyOrder("a3", "a4", "b2", "b3");
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      value = {
        "container_path: /c | /mnt",
        "checkpoint_path: a | /mnt/a",
        "checkpoint_path: a, tensorboard_path: b | /mnt/b",
        "checkpoint_path: a, tensorboard_path: b, storage_path: c | /mnt/c"
      })
  void olderKeysOfSharedFsCountAsInDetermined(String keys, String place) throws IOException {
    assertThat(StoreConfig.parse("{type: shared_fs, host_path: /mnt, " + keys + "}").location())
        .endsWith(place);
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "type: shared_fs\nhost_path: ${CKPT_ROOT}/runs",
        "type: shared_fs\nhost_path: /scratch/$USER",
        "type: s3\nbucket: b\nprefix: '{{ exp }}'",
        "checkpoint_storage: s3://${BUCKET}/exp"
      })
  void aVariableIsRefused(String text) {
    assertThatThrownBy(() -> StoreConfig.parse(text)).hasMessageContaining("has a variable");
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "connection_string: 'AccountName=a;AccountKey=secret'",
        "account_url: 'https://a.blob.core.windows.net?sig=secret'",
        "account_url: a.blob.core.windows.net, credential: secret"
      })
  void anAzureContainerMayHoldAPath(String account) throws IOException {
    assertThat(
            StoreConfig.parse("{type: azure, container: models/exp/7, " + account + "}").location())
        .isEqualTo("az://models/exp/7");
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "checkpoint_torage",
        "checkpoint-storage",
        "chekpoint_storage",
        "save_trial_latest"
      })
  void aMisspeltBlockDoesNotPassForTheDefaults(String key) throws IOException {
    assertThatThrownBy(() -> StoreConfig.parse("searcher: {metric: m}\n" + key + ": 9"))
        .hasMessageContaining("has no checkpoint_storage");
    assertThat(StoreConfig.parse("searcher: {metric: m}\ncheckpoint_policy: best").retention())
        .isPresent();
  }

  @ParameterizedTest
  @CsvSource({"./exp-7, s3://b/exp-7", "a/././.../b./., s3://b/a/.../b.", "., s3://b"})
  void aDotInAPrefixNamesThePlaceThatDeterminedWritesTo(String prefix, String location)
      throws IOException {
    assertThat(StoreConfig.parse("type: s3\nbucket: b\nprefix: " + prefix).location())
        .isEqualTo(location);
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      quoteCharacter = '"',
      textBlock =
          """
          searcher: {metric: acc, smaller_is_beter: false}  | line 2: the key 'smaller_is_beter' is unknown
          searcher: {metric: acc, greater_is_better: true}  | the key 'greater_is_better' is unknown
          searcher: {metric: acc, smaller_is_better:false}  | the key 'smaller_is_better...' is unknown
          searcher: {metric: acc, mode: max}                | mode must be aggressive, standard or conservative
          searcher: {metric: acc};smaller_is_better: false  | 'smaller_is_better' counts only under 'searcher'
          searcher: {metric: acc};save_trial_best: 5        | 'save_trial_best' counts only under 'checkpoint_storage'
          seacher: {metric: acc, smaller_is_better: false}  | seacher names a metric
          """)
  void aSlipThatWouldLetTheBestGoIsNamed(String lines, String expected) {
    assertThatThrownBy(
            () ->
                StoreConfig.parse(
                    "checkpoint_storage: {save_trial_latest: 1}\n" + lines.replace(';', '\n')))
        .isInstanceOf(IOException.class)
        .hasMessageContaining(expected);
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "name: single, max_length: {batches: 10}, source_trial_id: null",
        "name: adaptive_asha, mode: aggressive, max_trials: 16, max_time: 9, time_metric: epochs, divisor: 4",
        "name: pbt, population_size: 4, num_rounds: 2, length_per_round: {batches: 5}"
      })
  void determinedsOwnSearchersAreAccepted(String keys) throws IOException {
    String plain = "searcher: {metric: acc, smaller_is_better: false}";
    assertThat(survivors(StoreConfig.parse(plain.replace("}", ", " + keys + "}"))))
        .containsExactlyInAnyOrder("a1", "a4", "b1", "b3");
    assertThat(StoreConfig.parse("entrypoint: a\nhyperparameters: {metric: cosine}").retention())
        .isEmpty();
  }

  @Test
  void theSearcherCountsIfTheTwoFilesAreSwapped() throws IOException {
    Path experiment = Files.writeString(directory.resolve("experiment.yaml"), EXPERIMENT);
    Path master =
        Files.writeString(directory.resolve("master.yaml"), "checkpoint_storage: {bucket: models}");
    assertThat(survivors(StoreConfig.read(master, experiment)))
        .isEqualTo(survivors(StoreConfig.read(experiment)));
  }

  @Test
  void anExperimentThatLeavesItsSearcherToATemplateHasNoPolicy() throws IOException {
    assertThat(StoreConfig.parse("entrypoint: [python3, fit.py]").retention()).isEmpty();
    assertThatThrownBy(() -> StoreConfig.parse("entrypoint: fit.py\ncheckpoint_storge: /mnt"))
        .hasMessageContaining("has no checkpoint_storage");
  }
}
