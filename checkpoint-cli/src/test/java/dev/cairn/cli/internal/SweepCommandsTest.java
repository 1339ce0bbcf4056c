package dev.cairn.cli.internal;

import static dev.cairn.cli.internal.Commands.cairn;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import dev.cairn.Ranks;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.FutureTask;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** A sweep of three runs in one store. The first is the best at step 2, and has then got worse. */
class SweepCommandsTest {
  private static final Map<String, List<Double>> ACCURACY =
      Map.of(
          "early",
          List.of(0.5, 0.9, 0.4, 0.3),
          "steady",
          List.of(0.1, 0.2, 0.7, 0.8),
          "unsaved",
          List.of(0.1, 0.2, 0.85, 0.6));

  @TempDir Path directory;
  private Path store;

  @BeforeEach
  void train() throws IOException {
    store = directory.resolve("store");
    try (StorageManager storage = StorageManager.open(store.toString())) {
      for (String name : ACCURACY.keySet()) {
        RetentionPolicy policy =
            RetentionPolicy.last(1).plus(RetentionPolicy.best(1, "acc", RetentionPolicy.Mode.MAX));
        try (Run run = Run.builder(storage, name).ranks(Ranks.single()).retain(policy).build()) {
          for (int step = 1; step <= 4; step++) {
            Map<String, Double> metrics = Map.of("acc", ACCURACY.get(name).get(step - 1));
            byte[] state = (name + step).getBytes(UTF_8);
            Run.Writer writer =
                draft ->
                    draft
                        .write("state", state)
                        .write("optimizer.pt", state)
                        .label("rate", name + "-rate")
                        .label("data", "mnist");
            run.record(step, metrics);
            if (!(name.equals("unsaved") && step == 3)) {
              run.save(step, writer.withMetrics(metrics));
            }
          }
        }
      }
    }
  }

  private static List<String> field(Commands.Result result, String name) {
    return result.objects().stream()
        .map(each -> each.get(name).isJsonNull() ? "-" : each.get(name).getAsString())
        .toList();
  }

  private String get(Object store, Object... choice) throws IOException {
    Path target = directory.resolve(UUID.randomUUID().toString());
    cairn(
        0,
        Stream.concat(Stream.of("get", store, choice[0], target), Stream.of(choice).skip(1))
            .toArray());
    return Files.readString(target.resolve("state"));
  }

  private String promoteBest() {
    return cairn(0, "alias", store, "production", "best", "--metric", "acc", "--mode", "max")
        .out()
        .strip();
  }

  @Test
  void runsAreRankedByTheirBestWithTheirLabelsAndTotals() throws IOException {
    cairn(0, "cp", store, promoteBest(), store, "--id", "baseline");
    Commands.Result ranked = cairn(0, "runs", store, "--metric", "acc", "--mode", "max", "--json");
    assertThat(field(ranked, "run")).containsExactly("early", "unsaved", "steady");
    assertThat(field(ranked, "best")).containsExactly("0.9", "0.85", "0.8");
    assertThat(field(ranked, "best_id").get(1)).isEqualTo("-");

    List<String> table = cairn(0, "runs", store, "--metric", "acc", "--mode", "max").lines();
    assertThat(table.get(0)).contains("rate").doesNotContain("data");
    assertThat(table.get(1)).matches("early +2 .* early-rate +0.9 +2 +early-e.*-step2-....");
    assertThat(table.subList(4, 6))
        .map(row -> row.replaceAll(" +", " "))
        .containsExactly("(outside runs) 1 12 B", "(total) 5 66 B");
    assertThat(cairn(1, "runs", store, "--metric", "accuracy", "--mode", "max").err())
        .contains("They have: [acc]");
  }

  @Test
  void labelsFilterAListingAndShowHasThemAsJson() {
    assertThat(
            field(
                cairn(0, "ls", store, "--label", "rate=early-rate", "--label", "data", "--json"),
                "step"))
        .containsExactly("2", "4");
    assertThat(cairn(0, "ls", store, "--label", "rate=early").err())
        .contains("[early-rate, steady-rate, unsaved-rate]");
    String id = promoteBest();
    JsonObject shown =
        JsonParser.parseString(cairn(0, "show", store, "@production", "--json").out())
            .getAsJsonObject();
    assertThat(shown.get("storage_id").getAsString()).isEqualTo(id);
    assertThat(shown.get("aliases").toString()).isEqualTo("[\"production\"]");
    assertThat(shown.getAsJsonObject("labels").get("rate").getAsString()).isEqualTo("early-rate");
  }

  @Test
  void onePlotHasEveryMeasurementOfEveryRun() throws IOException {
    Path plot = directory.resolve("sweep.svg");
    assertThat(cairn(0, "history", store, "--plot", plot).out())
        .containsPattern("\\(not saved\\) +3 .*acc=0.85")
        .contains("acc of steady");
    String svg = Files.readString(plot);
    assertThat(svg).contains(">early<", ">steady<", ">unsaved<");
    assertThat(
            Pattern.compile("d='M[0-9. ]+(L[0-9. ]+){3}' fill='none' stroke='(#\\w+)'")
                .matcher(svg)
                .results()
                .map(line -> line.group(2))
                .distinct())
        .hasSize(3);

    List<JsonObject> commits = cairn(0, "history", store, "--run", "unsaved", "--json").objects();
    assertThat(commits.get(0).getAsJsonObject("labels").get("rate").getAsString())
        .isEqualTo("unsaved-rate");
    assertThat(commits.get(2).get("measured").toString())
        .isEqualTo("[{\"step\":3,\"metrics\":{\"acc\":0.85}}]");
  }

  @Test
  void anAliasIsReadListedMovedAndGuarded() throws IOException {
    String first = promoteBest();
    assertThat(get(store, "@production")).isEqualTo("early2");
    assertThat(cairn(0, "ls", store).out()).containsPattern(first + ".* @production ");
    assertThat(cairn(1, "rm", store, first).err()).contains("held by the alias production");
    assertThat(cairn(1, "slim", store, "@production", "--drop", "optimizer", "--replace").err())
        .contains("held by the alias");
    assertThat(cairn(1, "get", store, "@prod", directory.resolve("x")).err())
        .contains("Its aliases: production");
    cairn(2, "cp", store, first, store, "--id", "@production");

    String second =
        cairn(0, "alias", store, "production", "latest", "--run", "steady").out().strip();
    cairn(0, "add-metric", store, "@production", "bleu=31.5");
    assertThat(get(store, "best", "--metric", "bleu", "--mode", "max")).isEqualTo("steady4");
    assertThat(field(cairn(0, "alias", store, "--json"), "storage_id")).containsExactly(second);
    cairn(0, "rm", store, "@production", "--force");
    assertThat(field(cairn(0, "alias", store, "production", "--json"), "storage_id"))
        .containsExactly(first, second, "-");
  }

  @Test
  void aDeletedRunIsNoLongerListedAndItsNameStartsANewCurve() throws IOException {
    promoteBest();
    cairn(2, "rm", store, "--all");
    assertThat(cairn(2, "rm", store, "--run", "early").err()).contains("--all");
    assertThat(cairn(1, "rm", store, "--run", "early", "--all").err()).contains("alias production");
    assertThat(cairn(0, "rm", store, "--run", "stedy", "--all").err())
        .contains("Its runs: early, steady, unsaved");
    assertThat(cairn(0, "rm", store, "--run", "early", "--all", "--force").lines()).hasSize(2);
    assertThat(field(cairn(0, "runs", store, "--json"), "run"))
        .containsExactly("steady", "unsaved");

    Path state = Files.createDirectory(directory.resolve("state"));
    cairn(3, "resume", store, state, "--run", "early");
    Files.writeString(state.resolve("state"), "new");
    cairn(0, "put", state, store, "--run", "early");
    assertThat(field(cairn(0, "history", store, "--run", "early", "--json"), "step"))
        .containsExactly("1");
  }

  @Test
  void aRunOrAStoreMovesWithItsHistoryAndAliases() throws IOException {
    String id = promoteBest();
    Path one = directory.resolve("one");
    Path all = directory.resolve("all");
    cairn(0, "cp", store, one, "--run", "unsaved");
    cairn(0, "cp", store, all, "--all");
    assertThat(cairn(0, "history", one, "--json").out())
        .isEqualTo(cairn(0, "history", store, "--run", "unsaved", "--json").out());
    assertThat(cairn(0, "alias", one, "--json").objects()).isEmpty();
    assertThat(cairn(0, "history", all, "--json").out())
        .isEqualTo(cairn(0, "history", store, "--json").out());
    assertThat(get(all, "@production")).isEqualTo("early2");

    assertThat(cairn(2, "cp", store, id, store, "--run", "other").err())
        .contains("rollback with --run");
    assertThat(cairn(2, "cp", store, id, one, "--run", "other").err())
        .contains("no checkpoint of run other");
  }

  @Test
  void slimAloneDeletesNothingAndAStepThatOneRunHasSlimIsStillAmbiguous() throws IOException {
    try (StorageManager storage = StorageManager.open(store.toString());
        Run run = Run.builder(storage, "later").ranks(Ranks.single()).build()) {
      run.save(2, draft -> draft.write("state", new byte[1]));
    }
    assertThat(cairn(0, "gc", store, "--keep-last", 1, "--slim").err())
        .contains("Removed 0, and 1 slimmed.");
    assertThat(cairn(2, "rm", store, "step2").err()).contains("matches 2 checkpoints");
    assertThat(cairn(2, "show", store, 2).err()).contains("matches 2 checkpoints");
    assertThat(cairn(1, "show", store, 3, "--run", "early").err())
        .contains("Its last steps: [2, 4]");
  }

  @Test
  void theLatestOfALiveRunIsAlwaysKnown() throws Exception {
    try (StorageManager storage = StorageManager.open(store.toString());
        Run run =
            Run.builder(storage, "early")
                .ranks(Ranks.single())
                .retain(RetentionPolicy.keepAll().withoutOptimizer())
                .build()) {
      FutureTask<Void> job =
          new FutureTask<>(
              () -> {
                for (int step = 5; step < 25; step++) {
                  run.save(
                      step,
                      draft -> draft.write("state", new byte[1]).write("optimizer", new byte[1]));
                }
                return null;
              });
      new Thread(job).start();
      while (!job.isDone()) {
        cairn(0, "add-metric", store, "latest", "bleu=1", "--run", "early");
      }
      job.get();
    }
  }

  @Test
  void aRunsBestStaysItsBestWhenItIsSlimmedOnRequestOrByGc() throws IOException {
    String[] best = {"best", "--run", "early", "--metric", "acc", "--mode", "max"};
    cairn(0, "cp", store, directory.resolve("copy"), "--run", "early");
    Commands.Result slimmed =
        cairn(
            0,
            Stream.concat(
                    Stream.of("slim", store, "--drop", "optimizer", "--replace"), Stream.of(best))
                .toArray());
    assertThat(slimmed.err()).contains("would now resume from").contains("(step 4)");
    assertThat(get(store, (Object[]) best)).isEqualTo("early2");

    store = directory.resolve("copy");
    assertThat(cairn(0, "gc", store, "--keep-last", 1, "--keep-every", 2, "--slim").out())
        .containsPattern("slim +early-.*step2");
    assertThat(cairn(0, "ls", store, "--json").objects())
        .map(each -> each.getAsJsonObject("resources").size())
        .containsExactly(1, 2);
    assertThat(get(store, (Object[]) best)).isEqualTo("early2");
  }
}
