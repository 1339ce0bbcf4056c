package dev.cairn.protocol;

import static dev.cairn.RetentionPolicy.Mode.MAX;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.Checkpoint;
import dev.cairn.CheckpointNotFoundException;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.Draft;
import dev.cairn.Ranks;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.RunListener;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.spi.Backend;
import dev.cairn.testkit.FaultyBackend;
import dev.cairn.testkit.FaultyBackend.Fault;
import dev.cairn.testkit.FaultyBackend.Kind;
import dev.cairn.testkit.InMemoryBackend;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/**
 * The whole life of a job, with every actor at once. Its ranks save in the foreground and the
 * background, alone and together, and reuse a file. It has a mirror, two machines, an administrator
 * and an evaluator. Stores fail and are lost. The script diverges, forgets to resume, is rolled
 * back and is killed.
 */
final class JobWorld extends World {
  private static final byte[] BASE = {1, 2, 3};
  private static final ExecutorService THREADS =
      Executors.newCachedThreadPool(
          work -> {
            Thread thread = new Thread(work);
            thread.setDaemon(true);
            return thread;
          });

  private enum Trouble {
    NONE,
    BRIEF,
    READ_ONLY,
    AWAY
  }

  /** One save of the script, which is the same on every rank. */
  private record Plan(
      boolean sharded, boolean background, boolean diverged, boolean announced, double accuracy) {}

  /** A store, and all that was ever known to be committed there. */
  private record Store(
      InMemoryBackend backend, Collection<StorageMetadata> known, Set<String> pinned) {
    Store(InMemoryBackend backend) {
      this(backend, new CopyOnWriteArrayList<>(), ConcurrentHashMap.newKeySet());
    }
  }

  private final Jobs.ManualClock clock = new Jobs.ManualClock();
  private final Store mirror = new Store(backend);
  private final List<Store> machines =
      new ArrayList<>(List.of(new Store(new InMemoryBackend()), new Store(new InMemoryBackend())));
  private final int size = 1 + random.nextInt(3);
  private final RetentionPolicy policy =
      RetentionPolicy.last(1 + random.nextInt(2)).plus(RetentionPolicy.best(1, "acc", MAX));
  private Store first = machines.get(0);

  JobWorld(long seed) {
    super(seed, 0);
  }

  @Override
  void run() throws Exception {
    for (int start = 0; start < 3; start++) {
      int machine = random.nextInt(4) == 0 ? 1 : 0;
      if (random.nextInt(6) == 0) {
        machines.set(machine, new Store(new InMemoryBackend()));
      }
      first = machines.get(machine);
      if (random.nextInt(5) == 0) {
        rollBack();
      }
      new Start().run();
      check();
    }
  }

  private StorageManager open(Backend store) {
    return Jobs.open(FaultyBackend.over(store).serial(), clock);
  }

  private void rollBack() throws IOException {
    Store store = random.nextBoolean() ? first : mirror;
    List<StorageMetadata> finite = finite(list(store));
    if (!finite.isEmpty()) {
      store.known.add(open(store.backend).rollback(any(finite).storageId()));
    }
  }

  private List<StorageMetadata> list(Store store) throws IOException {
    return open(store.backend).list();
  }

  private static List<StorageMetadata> finite(Collection<StorageMetadata> all) {
    return all.stream().filter(each -> !each.diverged()).toList();
  }

  /** Leaves out the suffix, in which a copy may differ. What is left sorts as text. */
  private static String place(StorageMetadata checkpoint) {
    return checkpoint.storageId().substring(0, checkpoint.storageId().indexOf("-step"));
  }

  private static String newest(Collection<StorageMetadata> all) {
    return all.stream().map(JobWorld::place).max(Comparator.naturalOrder()).orElse("");
  }

  private static double best(Collection<StorageMetadata> all) {
    return finite(all).stream().mapToDouble(each -> each.metrics().get("acc")).max().orElse(-1);
  }

  private static long furthest(Collection<StorageMetadata> all) {
    return finite(all).stream().mapToLong(each -> each.step().orElseThrow()).max().orElse(-1);
  }

  private StorageMetadata load(Checkpoint checkpoint) throws IOException {
    StorageMetadata saved = checkpoint.metadata();
    List<String> parts =
        saved.resources().containsKey("whole")
            ? List.of("whole")
            : IntStream.range(0, size).mapToObj(rank -> "shard-" + rank).toList();
    for (String part : parts) {
      assertThat(checkpoint.readAllBytes(part))
          .asString(UTF_8)
          .isEqualTo(saved.step().orElseThrow() + " " + saved.metrics().get("acc"));
    }
    assertThat(checkpoint.readAllBytes("base")).isEqualTo(BASE);
    return saved;
  }

  @Override
  void check() throws IOException {
    for (Store store : List.of(first, mirror)) {
      List<StorageMetadata> listed = list(store);
      for (StorageMetadata each : listed) {
        load(open(store.backend).checkpoint(each.storageId()));
      }
      String where = store.equals(mirror) ? "in the mirror" : "in the first store";
      assertThat(newest(finite(listed)))
          .as("the newest finite %s", where)
          .isGreaterThanOrEqualTo(newest(finite(store.known)));
      assertThat(furthest(listed))
          .as("the furthest finite %s", where)
          .isGreaterThanOrEqualTo(furthest(store.known));
      assertThat(best(listed)).as("the best %s", where).isGreaterThanOrEqualTo(best(store.known));
      assertThat(ids(listed).containsAll(store.pinned)).as("pins hold").isTrue();
      store.known.addAll(listed);
    }
  }

  private final class Start implements RunListener {
    final Launch launch =
        new Launch(
            size,
            random.nextBoolean() ? Integer.MAX_VALUE : random.nextInt(250 * size),
            random.nextLong());
    final Trouble trouble =
        any(
            List.of(
                Trouble.NONE,
                Trouble.NONE,
                Trouble.BRIEF,
                Trouble.BRIEF,
                Trouble.READ_ONLY,
                Trouble.AWAY));
    final boolean forgets = random.nextInt(6) == 0;
    final long seed = random.nextLong();
    final List<Plan> plans = new ArrayList<>();
    final List<StorageMetadata> own = list(first);
    final List<StorageMetadata> mirrored = list(mirror);
    final List<StorageMetadata> saved = new CopyOnWriteArrayList<>();
    volatile boolean healed;
    volatile Exception waitedInVain;

    Start() throws IOException {
      int count = 2 + random.nextInt(5);
      int diverges = random.nextInt(4) == 0 ? 1 + random.nextInt(count) : count;
      for (int save = 0; save < count; save++) {
        boolean last = save == count - 1;
        plans.add(
            new Plan(
                last || random.nextInt(4) > 0,
                !last && random.nextInt(4) > 0,
                save >= diverges,
                random.nextBoolean(),
                random.nextDouble()));
      }
      if (plans.stream().anyMatch(plan -> !plan.sharded)) {
        // The chief's own save gives a stalled sharded one up, so a script has one kind or the
        // other.
        plans.replaceAll(
            plan -> new Plan(false, plan.background, plan.diverged, plan.announced, plan.accuracy));
      }
    }

    @Override
    public void saved(StorageMetadata checkpoint, Duration took) {
      saved.add(checkpoint);
      first.known.add(checkpoint);
    }

    @Override
    public void saveFailed(Exception failure, Duration sinceLastCommit) {
      if (String.valueOf(failure.getMessage()).contains("Timed out after 20")) {
        waitedInVain = failure;
      }
    }

    void run() throws Exception {
      List<Callable<Boolean>> actors = new ArrayList<>();
      IntStream.range(0, size).forEach(rank -> actors.add(() -> live(rank)));
      actors.add(this::administer);
      boolean finished = true;
      try {
        for (Future<Boolean> actor : THREADS.invokeAll(actors, 3, TimeUnit.MINUTES)) {
          finished &= actor.get();
        }
        finished &= !launch.isDead();
      } finally {
        launch.kill();
      }
      assertThat(waitedInVain).as("no rank waits out its time-out for %s", plans).isNull();
      kills += finished ? 0 : 1;
      commits += saved.size() / size;
      if (finished) {
        assertThat(newest(list(mirror)))
            .as("close waits for the mirror")
            .isGreaterThanOrEqualTo(newest(saved));
        assertThat(best(list(first)))
            .as("the best save is never dropped")
            .isGreaterThanOrEqualTo(
                plans.stream()
                    .filter(plan -> !plan.diverged)
                    .mapToDouble(Plan::accuracy)
                    .max()
                    .orElseThrow());
      }
    }

    private boolean live(int rank) throws IOException {
      Random chance = new Random(seed + rank);
      FaultyBackend disk = FaultyBackend.over(launch.view(first.backend)).serial();
      boolean opened = false;
      try (Run run =
          Run.builder(Jobs.open(disk, clock), "job")
              .ranks(Ranks.of(rank, size))
              .collective(launch.collective(rank))
              .rankTimeout(Duration.ofSeconds(20))
              .retain(policy)
              .mirror(Jobs.open(troubledMirror(chance), clock), policy)
              .tolerateOutages(Duration.ofDays(1))
              .listener(this)
              .build()) {
        run.heed(launch.death);
        long step = forgets ? 0 : resume(run);
        opened = true;
        int begins = disk.history().size() + chance.nextInt(100);
        int ends = begins + chance.nextInt(6);
        disk.always(
            operation -> operation.number() > begins && operation.number() <= ends, Fault.FAIL);
        disk.randomly(chance.nextLong(), 0.005, Fault.LOSE_REPLY);
        for (Plan plan : plans) {
          save(run, ++step, plan);
          run.decideOnAllRanks(Run.Decision.CONTINUE);
        }
        healed = true;
      } catch (Interleaving.Killed e) {
        return false;
      } catch (IOException | RuntimeException | AssertionError e) {
        boolean wasDead = launch.isDead();
        launch.kill();
        boolean nothingToGoOnFrom =
            finite(own).isEmpty()
                && (trouble.compareTo(Trouble.READ_ONLY) >= 0 || finite(mirrored).isEmpty());
        if (e instanceof IOException && (wasDead || (!opened && nothingToGoOnFrom))) {
          return false;
        }
        throw e;
      }
      return true;
    }

    private Backend troubledMirror(Random chance) {
      int begins = chance.nextInt(chance.nextBoolean() ? 12 : 80);
      return FaultyBackend.over(launch.view(backend))
          .serial()
          .always(
              operation ->
                  switch (trouble) {
                    case NONE -> false;
                    case BRIEF -> operation.number() > begins && operation.number() <= begins + 2;
                    case READ_ONLY ->
                        !healed && operation.kind() != Kind.READ && operation.kind() != Kind.LIST;
                    case AWAY -> !healed;
                  },
              Fault.FAIL);
    }

    private long resume(Run run) throws IOException {
      Optional<StorageMetadata> found = run.resumeOnAllRanks(JobWorld.this::load);
      List<StorageMetadata> readable =
          Stream.concat(own.stream(), trouble == Trouble.AWAY ? Stream.empty() : mirrored.stream())
              .toList();
      assertThat(found.map(JobWorld::place).orElse(""))
          .as("the freshest that could be read")
          .isEqualTo(newest(finite(readable)));
      assertThat(found.isEmpty() && !mirrored.isEmpty()).as("a start from nothing").isFalse();
      return found.map(checkpoint -> checkpoint.step().orElseThrow()).orElse(0L);
    }

    private void save(Run run, long step, Plan plan) throws IOException {
      boolean chief = run.ranks().isChief();
      Run.Writer writer =
          draft -> {
            draft
                .write(
                    plan.sharded ? "shard-" + run.ranks().rank() : "whole",
                    (step + " " + plan.accuracy).getBytes(UTF_8))
                .metric("acc", plan.accuracy);
            if (chief) {
              addBase(plan.diverged ? draft.markDiverged() : draft);
            }
          };
      if (plan.background) {
        Run.Writer given =
            plan.announced && !plan.diverged
                ? writer.withMetrics(Map.of("acc", plan.accuracy))
                : writer;
        var unused =
            plan.sharded
                ? run.saveInBackgroundOnAllRanks(step, given)
                : run.saveInBackground(step, given);
      } else {
        var unused = plan.sharded ? run.saveOnAllRanks(step, writer) : run.save(step, writer);
      }
    }

    private void addBase(Draft draft) throws IOException {
      try {
        if (!saved.isEmpty()) {
          draft.reuse(saved.get(saved.size() - 1).storageId(), "base");
          return;
        }
      } catch (CheckpointNotFoundException e) {
        // Retention or the administrator has been quicker.
      }
      draft.write("base", BASE);
    }

    /** Begins after the first commit, so that the resume can be held to what was there before. */
    private boolean administer() throws Exception {
      Random chance = new Random(seed - 1);
      Jobs.until(() -> !saved.isEmpty() || launch.isDead() || healed);
      try {
        StorageManager storage = open(launch.view(first.backend));
        for (int chore = chance.nextInt(4); chore > 0 && !saved.isEmpty(); chore--) {
          doChore(storage, chance.nextInt(4));
        }
      } catch (Interleaving.Killed e) {
        return false;
      }
      return true;
    }

    private void doChore(StorageManager storage, int chore) {
      String id = Collections.max(ids(saved));
      try {
        switch (chore) {
          case 0 -> storage.plan(policy).apply();
          // No grace at all, so this also sweeps saves whose writers are alive.
          case 1 ->
              storage.planCleanUp(size == 1 ? Duration.ZERO : Duration.ofDays(10_000)).apply();
          case 2 -> {
            storage.pin(id);
            first.pinned.add(id);
          }
          default -> Run.reader(storage, "job").latest(JobWorld.this::load);
        }
      } catch (IOException e) {
        assertThat(e)
            .as("nothing was ever damaged")
            .isNotInstanceOf(CorruptCheckpointException.class);
      }
    }
  }
}
