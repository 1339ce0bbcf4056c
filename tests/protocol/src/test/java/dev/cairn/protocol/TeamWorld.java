package dev.cairn.protocol;

import static dev.cairn.RetentionPolicy.Mode.MAX;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.Checkpoint;
import dev.cairn.CheckpointNotFoundException;
import dev.cairn.Finding;
import dev.cairn.Plan;
import dev.cairn.Ranks;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.RunFollower;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.testkit.Blobs;
import dev.cairn.testkit.FaultyBackend;
import dev.cairn.testkit.FaultyBackend.Fault;
import dev.cairn.testkit.FaultyBackend.Kind;
import java.io.IOException;
import java.time.Clock;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.Optional;
import java.util.Set;
import java.util.SplittableRandom;
import java.util.TreeMap;

/**
 * Two writers of a run that slims, an evaluator that follows it, two who move an alias, a server,
 * and an administrator.
 */
final class TeamWorld extends World {
  private static final RetentionPolicy POLICY =
      RetentionPolicy.last(1)
          .plus(
              RetentionPolicy.best(1, "acc", MAX)
                  .plus(RetentionPolicy.best(1, "bleu", MAX))
                  .plus(RetentionPolicy.everySteps(4))
                  .withoutOptimizer());

  /** Each commit that has returned, by the id that it had when it was whole. */
  private final NavigableMap<String, StorageMetadata> saved = new TreeMap<>();

  /** The late metrics that must not be lost, by step. */
  private final Map<Long, Double> scored = new HashMap<>();

  private final List<String> aliased = new ArrayList<>();
  private List<String> lastChecked = List.of();
  private int steps;

  TeamWorld(long seed) {
    super(seed, 0.004);
  }

  @Override
  void run() throws Exception {
    try (Run run = open(truth)) {
      save(run);
      truth.alias("production", saved.lastKey());
    }
    interleaving.run(
        List.of(
            repeat(2, this::write),
            repeat(2, this::write),
            repeat(5, this::evaluate),
            repeat(3, this::promote),
            repeat(3, this::promote),
            repeat(5, this::serve),
            repeat(4, this::administer)));

    // By now the leases of those who were killed have lapsed.
    try (StorageManager later =
            Jobs.open(
                FaultyBackend.over(backend).serial(),
                Clock.offset(Clock.systemUTC(), Duration.ofMinutes(6)));
        Run run = open(later)) {
      save(run);
      save(run);
      assertThat(later.plan(POLICY).items())
          .as("a run ends with its policy's checkpoints")
          .allMatch(Plan.Item::stays);
      later.planCleanUp(Duration.ZERO).apply();
    }
    checkAll();
    cleanUp();
    assertThat(Blobs.keys(backend, "_leases/")).isEmpty();
    assertThat(truth.verifyAll()).as("what verify says").allMatch(Finding::passed);
  }

  private Interleaving.Actor repeat(int lives, Life life) {
    return () -> {
      for (int i = 0; i < lives; i++) {
        process(life);
        long seen = commits;
        interleaving.await(() -> commits > seen || random.nextInt(4) == 0);
      }
    };
  }

  private static Run open(StorageManager storage) throws IOException {
    return Run.builder(storage, "job").ranks(Ranks.single()).retain(POLICY).build();
  }

  private void write(StorageManager storage, Interleaving.Client process) throws IOException {
    String newest = saved.lastKey();
    try (Run run = open(storage)) {
      assertThat(
              run.resume(checkpoint -> new String(checkpoint.readAllBytes("optimizer"), UTF_8))
                  .orElseThrow())
          .isGreaterThanOrEqualTo(newest);
      for (int saves = 1 + random.nextInt(4); saves > 0; saves--) {
        interleaving.letOthersRun();
        save(run);
      }
    }
  }

  private void save(Run run) throws IOException {
    double accuracy = random.nextDouble();
    Run.Writer writer =
        draft ->
            draft
                .write("model", draft.storageId().getBytes(UTF_8))
                .write("optimizer", draft.storageId().getBytes(UTF_8))
                .metric("acc", accuracy);
    StorageMetadata commit = run.save(++steps, writer).metadata().orElseThrow();
    saved.put(commit.storageId(), commit);
    commits++;
  }

  /** Returns the id that the checkpoint had when it was whole. */
  private static String load(Checkpoint checkpoint) throws IOException {
    String model = new String(checkpoint.readAllBytes("model"), UTF_8);
    assertThat(checkpoint.metadata().storageId()).startsWith(model);
    return model;
  }

  private String loadHeld(Checkpoint checkpoint, Interleaving.Client process) throws IOException {
    interleaving.letOthersRun();
    try {
      return load(checkpoint);
    } catch (CheckpointNotFoundException e) {
      assertThat(process.failures)
          .as("a reader that has its lease meets no missing file: %s", e)
          .isPositive();
      throw e;
    }
  }

  private void evaluate(StorageManager storage, Interleaving.Client process) throws IOException {
    Set<String> seen = new HashSet<>();
    try (RunFollower follower = Run.reader(storage, "job").follow()) {
      for (Optional<Checkpoint> next = follower.poll(Duration.ZERO);
          next.isPresent();
          next = follower.poll(Duration.ZERO)) {
        String whole = loadHeld(next.get(), process);
        assertThat(seen.add(whole)).as("a follower gives no commit twice").isTrue();
        StorageMetadata found = next.get().metadata();
        long step = found.step().orElseThrow();
        // The policy keeps this one in any case, so its metric can race with slimming and must
        // stay.
        if (step % 4 == 0 && random.nextBoolean()) {
          follower.close();
        }
        double score = new SplittableRandom(found.metrics().get("acc").hashCode()).nextDouble();
        if (!found.metrics().containsKey("bleu")) {
          storage.addMetric(found.storageId(), "bleu", score);
          if (process.failures == 0) {
            scored.put(step, score);
          }
        }
      }
    }
  }

  private void promote(StorageManager storage, Interleaving.Client process) throws IOException {
    List<String> all = ids(storage.list());
    if (!all.isEmpty()) {
      String id = any(all);
      storage.alias("production", id);
      aliased.add(wholeId(id));
    }
  }

  private static String wholeId(String id) {
    return id.replaceFirst("-autoslim-.*", "");
  }

  private void serve(StorageManager storage, Interleaving.Client process) throws IOException {
    boolean mayWrite = random.nextBoolean();
    if (!mayWrite) {
      process.view.always(operation -> operation.kind() == Kind.CREATE, Fault.REFUSE);
    }
    try {
      storage.read(
          "@production", checkpoint -> mayWrite ? loadHeld(checkpoint, process) : load(checkpoint));
    } catch (CheckpointNotFoundException e) {
      throw new AssertionError("An alias always stands for a checkpoint", e);
    }
  }

  private void administer(StorageManager storage, Interleaving.Client process) throws IOException {
    // No grace at all, so the second also sweeps a slim copy that is being made.
    (random.nextBoolean() ? storage.plan(POLICY) : storage.planCleanUp(Duration.ZERO)).apply();
  }

  @Override
  void check() throws IOException {
    // Only a manifest that goes can lose something, and most lives here only read.
    List<String> manifests =
        Blobs.keys(backend, "").stream().filter(key -> key.endsWith("manifest.json")).toList();
    if (!manifests.containsAll(lastChecked)) {
      checkAll();
    }
    lastChecked = manifests;
  }

  private void checkAll() throws IOException {

    String newestWhole = "";
    List<StorageMetadata> kept = truth.list();
    for (StorageMetadata each : kept) {
      Checkpoint checkpoint = truth.checkpoint(each.storageId());
      checkpoint.verify();
      String whole = load(checkpoint);

      newestWhole = each.partial() ? newestWhole : whole;
    }
    assertThat(newestWhole).as("the newest that is whole").isGreaterThanOrEqualTo(saved.lastKey());
    Map<Long, Double> recorded = new HashMap<>();
    Run.reader(truth, "job")
        .history()
        .forEach(each -> recorded.put(each.step().orElseThrow(), each.metrics().get("bleu")));
    assertThat(recorded.entrySet().containsAll(scored.entrySet()))
        .as("the late metrics %s are among %s", scored, recorded)
        .isTrue();
    assertThat(kept.stream().mapToDouble(each -> each.metrics().get("acc")).max().orElseThrow())
        .as("the best")
        .isGreaterThanOrEqualTo(
            saved.values().stream()
                .mapToDouble(each -> each.metrics().get("acc"))
                .max()
                .orElseThrow());
    assertThat(
            kept.stream()
                .mapToDouble(each -> each.metrics().getOrDefault("bleu", 0.0))
                .max()
                .orElseThrow())
        .as("the best by the late metric")
        .isGreaterThanOrEqualTo(scored.values().stream().reduce(0.0, Math::max));
    for (StorageMetadata commit : saved.values()) {
      long step = commit.step().orElseThrow();
      assertThat(
              step < 4
                  || kept.stream()
                      .map(each -> each.step().orElseThrow())
                      .anyMatch(other -> other / 4 == step / 4 && other <= step))
          .as("one for every four steps, up to %s", step)
          .isTrue();
    }

    load(truth.checkpoint("@production"));
    assertThat(
            truth.aliasHistory("production").stream()
                .map(move -> wholeId(move.storageId().orElseThrow()))
                .toList()
                .containsAll(aliased))
        .as("the moves that have returned are on record")
        .isTrue();
  }
}
