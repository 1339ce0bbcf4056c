package dev.cairn.protocol;

import static dev.cairn.RetentionPolicy.Mode.MAX;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.Checkpoint;
import dev.cairn.CheckpointNotFoundException;
import dev.cairn.Draft;
import dev.cairn.Finding;
import dev.cairn.Ranks;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.testkit.FaultyBackend.Kind;
import java.io.IOException;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.HashSet;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Two competing writers of one run, an administrator, and an evaluator that adds late metrics. */
final class WritersWorld extends World {
  private static final Pattern ID = Pattern.compile("job-e0*([0-9]+)-");

  private static final byte[] BASE = {1, 2, 3};

  private final RetentionPolicy policy;
  private final boolean deletesByHand;
  private final Set<String> pinned = new HashSet<>();
  // Ids of one run sort in commit order.
  private String newestReturned = "";
  private double bestReturned = -1;

  WritersWorld(long seed) {
    super(seed, 0.01);
    RetentionPolicy others =
        random.nextBoolean()
            ? RetentionPolicy.last(1 + random.nextInt(2))
            : RetentionPolicy.best(1, "bleu", MAX).plus(RetentionPolicy.awaiting("bleu", 2));
    policy = others.plus(RetentionPolicy.best(1, "acc", MAX));
    deletesByHand = random.nextInt(4) == 0;
  }

  @Override
  void run() throws Exception {
    interleaving.run(List.of(this::write, this::write, this::administer, this::evaluate));
    check();
    try (Run run = open(truth)) {
      checkResumed(newestReturned, run.resume(WritersWorld::load));
      saveAsAFreshPlanWould(run);
    }
    check();
    cleanUp();
    assertThat(truth.verifyAll()).as("what verify says").allMatch(Finding::passed);
  }

  private Run open(StorageManager storage) throws IOException {
    return Run.builder(storage, "job").ranks(Ranks.single()).retain(policy).build();
  }

  private void write() throws IOException {
    for (int life = 0; life < 2; life++) {
      process(this::write);
    }
  }

  private void write(StorageManager storage, Interleaving.Client process) throws IOException {
    AtomicLong start = new AtomicLong();
    AtomicBoolean supersededBeforeSave = new AtomicBoolean();
    process.watcher =
        operation -> {
          Matcher id = ID.matcher(operation.key());
          if (operation.kind() == Kind.CREATE && operation.key().matches("_writers/job/[0-9]+")) {
            start.set(Long.parseLong(operation.key().substring("_writers/job/".length())));
          } else if (operation.kind() == Kind.DELETE
              && id.lookingAt()
              && !operation.key().contains("/notes/")) {
            assertThat(Long.parseLong(id.group(1)))
                .as("a writer deletes nothing of a newer one's")
                .isLessThanOrEqualTo(start.get());
          } else if (operation.kind() == Kind.CREATE && operation.key().endsWith("manifest.json")) {
            assertThat(supersededBeforeSave).as("a superseded writer commits nothing").isFalse();
          }
        };
    try (Run run = open(storage)) {
      checkResumed(newestReturned, run.resume(WritersWorld::load));
      for (int saves = 1 + random.nextInt(5); saves > 0; saves--) {
        interleaving.letOthersRun();
        supersededBeforeSave.set(
            backend.children("_writers/job/").contains(Long.toString(start.get() + 1)));
        if (random.nextInt(3) == 0) {
          interleaving.undisturbed(() -> saveAsAFreshPlanWould(run));
        } else {
          save(run);
        }
      }
    }
  }

  private void saveAsAFreshPlanWould(Run run) throws IOException {
    List<StorageMetadata> all = new ArrayList<>(truth.list());
    all.add(save(run));
    assertThat(ids(truth.list()))
        .as("a run keeps what a fresh plan keeps")
        .containsAll(policy.keep(all, Instant.EPOCH).keySet());
    assertThat(truth.plan(policy).items())
        .as("a run removes what a fresh plan removes")
        .allMatch(item -> item.stays() || isLeased(item.name()));
  }

  private StorageMetadata save(Run run) throws IOException {
    double accuracy = random.nextDouble();
    String source = random.nextBoolean() ? newestReturned : "";
    Run.Writer writer =
        draft ->
            withBase(draft, source)
                .write("a", draft.storageId().getBytes(UTF_8))
                .write("sub/b", draft.storageId().getBytes(UTF_8))
                .metric("acc", accuracy);
    StorageMetadata saved = run.save(random.nextInt(10), writer).metadata().orElseThrow();
    newestReturned = Collections.max(List.of(newestReturned, saved.storageId()));
    bestReturned = Math.max(bestReturned, accuracy);
    commits++;
    return saved;
  }

  /** The source may be deleted at any moment, by the other writer or the administrator. */
  private static Draft withBase(Draft draft, String source) throws IOException {
    try {
      return source.isEmpty() ? draft.write("base", BASE) : draft.reuse(source, "base");
    } catch (CheckpointNotFoundException e) {
      return draft.write("base", BASE);
    }
  }

  private static String load(Checkpoint checkpoint) throws IOException {
    assertThat(checkpoint.readAllBytes("base")).isEqualTo(BASE);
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
          (storage, process) -> {
            String before = newestReturned;
            Optional<String> latest = Run.reader(storage, "job").latest(WritersWorld::load);
            checkResumed(before, latest);
            if (latest.isPresent()) {
              storage.addMetric(latest.get(), "bleu", random.nextDouble());
            }
          });
      long seen = commits;
      interleaving.await(() -> commits > seen || random.nextInt(4) == 0);
    }
  }

  private void administer() throws IOException {
    for (int life = 0; life < 6; life++) {
      process(
          (storage, process) -> {
            List<String> all = ids(storage.list());
            if (newestReturned.isEmpty() || all.isEmpty()) {
              return;
            }
            String id = any(all);
            int choice = random.nextInt(5);
            if (choice == 0) {
              storage.plan(policy).apply();
            } else if (choice == 1) {
              // No grace at all, so this also sweeps saves whose writers are alive.
              storage.planCleanUp(Duration.ZERO).apply();
            } else if (choice == 2) {
              pinned.remove(id);
              storage.unpin(id);
            } else if (deletesByHand && id.compareTo(newestReturned) < 0) {
              storage.delete(id);
            } else {
              storage.pin(id);
              pinned.add(id);
            }
          });
    }
  }

  @Override
  void check() throws IOException {
    List<StorageMetadata> listed = truth.list();
    List<String> ids = ids(listed);
    for (String id : ids) {
      load(truth.checkpoint(id));
    }
    assertThat(ids).isSorted();
    assertThat(ids.containsAll(pinned)).as("the pinned %s are among %s", pinned, ids).isTrue();
    checkResumed(newestReturned, ids.stream().max(Comparator.naturalOrder()));
    if (!deletesByHand) {
      assertThat(listed.stream().mapToDouble(each -> each.metrics().get("acc")).max().orElse(-1))
          .as("the best")
          .isGreaterThanOrEqualTo(bestReturned);
    }
  }
}
