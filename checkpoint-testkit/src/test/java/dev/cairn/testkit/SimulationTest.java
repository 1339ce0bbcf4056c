package dev.cairn.testkit;

import static dev.cairn.RetentionPolicy.Mode.MAX;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.Checkpoint;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.Ranks;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import java.io.IOException;
import java.time.Duration;
import java.util.Collections;
import java.util.Comparator;
import java.util.HashSet;
import java.util.List;
import java.util.Optional;
import java.util.Random;
import java.util.Set;
import java.util.SplittableRandom;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Consumer;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.junit.jupiter.api.Test;

/**
 * Two competing writers, an administrator and an evaluator, with kills and lost replies at any
 * operation. {@code -Dcairn.test.schedules} sets how many seeds run, from {@code
 * -Dcairn.test.seed}.
 */
class SimulationTest {
  private static final Pattern ID = Pattern.compile("job-e0*([0-9]+)-");

  @Test
  void theInvariantsHoldAfterEveryCrash() {
    long first = Long.getLong("cairn.test.seed", 0);
    long schedules = Long.getLong("cairn.test.schedules", 2_000);
    long kills = 0;
    long commits = 0;
    for (long seed = first; seed < first + schedules; seed++) {
      try {
        World world = new World(seed);
        world.run();
        kills += world.kills;
        commits += world.commits;
      } catch (Exception | AssertionError e) {
        throw new AssertionError(
            "Repeat with -Dcairn.test.seed="
                + seed
                + " -Dcairn.test.schedules=1: "
                + e.getMessage(),
            e);
      }
    }
    System.out.println(schedules + " schedules, " + kills + " kills, " + commits + " commits");
    assertThat(Math.min(kills, commits)).isGreaterThanOrEqualTo(schedules / 2);
  }

  private static final class World {
    private final InMemoryBackend backend = new InMemoryBackend();
    private final StorageManager truth = StorageManager.of(FaultyBackend.over(backend).serial());
    private final Random random;
    private final Interleaving interleaving;
    private final RetentionPolicy policy;
    private final Set<String> pinned = new HashSet<>();

    // Ids of one run sort in commit order.
    private String newestReturned = "";
    private double bestReturned = -1;
    private long kills;
    private long commits;

    private interface Life {
      void live(StorageManager storage) throws IOException;
    }

    World(long seed) {
      random = new Random(new SplittableRandom(seed).nextLong());
      interleaving = new Interleaving(random);
      policy =
          RetentionPolicy.last(1 + random.nextInt(2)).plus(RetentionPolicy.best(1, "acc", MAX));
    }

    void run() throws Exception {
      interleaving.run(List.of(this::write, this::write, this::administer, this::evaluate));
      check();
      try (Run run = Run.builder(truth, "job").ranks(Ranks.single()).retain(policy).build()) {
        checkResumed(newestReturned, run.resume(World::load));
        save(run);
      }
      check();
      truth.planCleanUp(Duration.ZERO).apply();
      List<String> keys = Blobs.keys(backend, "");
      assertThat(keys)
          .as("debris")
          .noneMatch(
              key ->
                  key.endsWith("unfinished")
                      && !keys.contains(key.replace("unfinished", "manifest.json")));
      truth.close();
    }

    private void process(Consumer<FaultyBackend.Operation> watcher, Life life) throws IOException {
      try (StorageManager storage = StorageManager.of(interleaving.process(backend, watcher))) {
        life.live(storage);
      } catch (Interleaving.Killed e) {
        kills++;
      } catch (IOException e) {
        assertThat(e)
            .as("nothing was ever damaged")
            .isNotInstanceOf(CorruptCheckpointException.class);
      }
      check();
    }

    private void write() throws IOException {
      for (int life = 0; life < 2; life++) {
        AtomicLong epoch = new AtomicLong();
        AtomicBoolean supersededBeforeSave = new AtomicBoolean();
        Consumer<FaultyBackend.Operation> watcher =
            operation -> {
              Matcher id = ID.matcher(operation.key());
              if (operation.kind() == FaultyBackend.Kind.CREATE
                  && operation.key().startsWith("_writers/")) {
                epoch.set(Long.parseLong(operation.key().substring("_writers/job/".length())));
              } else if (operation.kind() == FaultyBackend.Kind.DELETE
                  && id.lookingAt()
                  && !operation.key().contains("/notes/")) {
                assertThat(Long.parseLong(id.group(1)))
                    .as("a writer deletes nothing of a newer one's")
                    .isLessThanOrEqualTo(epoch.get());
              } else if (operation.kind() == FaultyBackend.Kind.CREATE
                  && operation.key().endsWith("manifest.json")) {
                assertThat(supersededBeforeSave)
                    .as("a superseded writer commits nothing")
                    .isFalse();
              }
            };
        process(
            watcher,
            storage -> {
              try (Run run =
                  Run.builder(storage, "job").ranks(Ranks.single()).retain(policy).build()) {
                checkResumed(newestReturned, run.resume(World::load));
                for (int saves = 1 + random.nextInt(3); saves > 0; saves--) {
                  supersededBeforeSave.set(
                      backend.children("_writers/job/").contains(Long.toString(epoch.get() + 1)));
                  save(run);
                }
              }
            });
      }
    }

    private void save(Run run) throws IOException {
      double accuracy = random.nextDouble();
      Run.Writer writer =
          draft ->
              draft
                  .write("a", draft.storageId().getBytes(UTF_8))
                  .write("sub/b", draft.storageId().getBytes(UTF_8))
                  .metric("acc", accuracy);
      String id = run.save(random.nextInt(10), writer).metadata().orElseThrow().storageId();
      newestReturned = Collections.max(List.of(newestReturned, id));
      bestReturned = Math.max(bestReturned, accuracy);
      commits++;
    }

    private static String load(Checkpoint checkpoint) throws IOException {
      assertThat(checkpoint.readAllBytes("a"))
          .isEqualTo(checkpoint.readAllBytes("sub/b"))
          .asString(UTF_8)
          .isEqualTo(checkpoint.metadata().storageId());
      return checkpoint.metadata().storageId();
    }

    private static void checkResumed(String returnedBefore, Optional<String> resumed) {
      assertThat(resumed.orElse("")).as("what was resumed").isGreaterThanOrEqualTo(returnedBefore);
    }

    private void evaluate() throws IOException {
      for (int life = 0; life < 4; life++) {
        process(
            operation -> {},
            storage ->
                checkResumed(newestReturned, Run.reader(storage, "job").latest(World::load)));
      }
    }

    private void administer() throws IOException {
      for (int life = 0; life < 6; life++) {
        process(
            operation -> {},
            storage -> {
              List<StorageMetadata> all = storage.list();
              if (newestReturned.isEmpty() || all.isEmpty()) {
                return;
              }
              String id = all.get(random.nextInt(all.size())).storageId();
              switch (random.nextInt(5)) {
                case 0 -> storage.plan(policy).apply();
                // No grace at all, so this also sweeps saves whose writers are alive.
                case 1 -> storage.planCleanUp(Duration.ZERO).apply();
                case 2 -> {
                  pinned.remove(id);
                  storage.unpin(id);
                }
                default -> {
                  storage.pin(id);
                  pinned.add(id);
                }
              }
            });
      }
    }

    private void check() throws IOException {
      List<StorageMetadata> listed = truth.list();
      List<String> ids = listed.stream().map(StorageMetadata::storageId).toList();
      for (String id : ids) {
        load(truth.checkpoint(id));
      }
      assertThat(ids).isSorted();
      assertThat(ids.containsAll(pinned)).as("the pinned %s are among %s", pinned, ids).isTrue();
      checkResumed(newestReturned, ids.stream().max(Comparator.naturalOrder()));
      assertThat(listed.stream().mapToDouble(each -> each.metrics().get("acc")).max().orElse(-1))
          .as("the best")
          .isGreaterThanOrEqualTo(bestReturned);
    }
  }
}
