package dev.cairn.protocol;

import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.StorageManager;
import java.util.Collections;
import java.util.NavigableMap;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.LongFunction;
import org.junit.jupiter.api.Test;

/**
 * Processes that interleave, die and lose replies at any operation, as a seed dictates. {@code
 * -Dcairn.test.schedules} sets how many seeds run, from {@code -Dcairn.test.seed}. The
 * administrators get half as many, the team, the ranks and outages a quarter each, and whole jobs a
 * twentieth.
 */
class SimulationTest {
  /** A process that waits for another really sleeps, so many worlds run side by side. */
  private static final int WORLDS_AT_ONCE = 48;

  @Test
  void writersLoseNothingAndKeepWhatThePolicySays() throws Exception {
    simulate("writers", 1, WritersWorld::new);
  }

  @Test
  void pinsHoldAndCopiesKeepEverything() throws Exception {
    simulate("administrators", 2, AdministratorsWorld::new);
  }

  @Test
  void aTeamsReadersAliasesAndSlimmingLoseNothing() throws Exception {
    simulate("team", 4, TeamWorld::new);
  }

  @Test
  void ranksReachOneVerdictAndLeaveNoDamage() throws Exception {
    simulate("ranks", 4, RanksWorld::new);
  }

  @Test
  void outagesAndTheLossOfAStoreLoseNothing() throws Exception {
    simulate("outages", 4, OutagesWorld::new);
  }

  @Test
  void aWholeJobWithEveryActorLosesNothing() throws Exception {
    simulate("jobs", 20, JobWorld::new);
  }

  private static void simulate(String name, int fewer, LongFunction<World> worlds)
      throws Exception {
    long first = Long.getLong("cairn.test.seed", 0);
    long schedules = Math.max(1, Long.getLong("cairn.test.schedules", 2_000) / fewer);
    AtomicLong next = new AtomicLong(first);
    AtomicLong kills = new AtomicLong();
    AtomicLong commits = new AtomicLong();
    NavigableMap<Long, Throwable> failures = new ConcurrentSkipListMap<>();
    Runnable runner =
        () -> {
          for (long seed;
              failures.isEmpty() && (seed = next.getAndIncrement()) < first + schedules; ) {
            World world = worlds.apply(seed);
            try (StorageManager unused = world.truth) {
              world.run();
            } catch (Throwable e) {
              failures.put(seed, e);
            }
            kills.addAndGet(world.kills);
            commits.addAndGet(world.commits);
          }
        };
    ExecutorService threads = Executors.newCachedThreadPool();
    threads.invokeAll(Collections.nCopies(WORLDS_AT_ONCE, Executors.callable(runner)));
    threads.shutdown();
    if (!failures.isEmpty()) {
      Throwable failure = failures.firstEntry().getValue();
      throw new AssertionError(
          "Repeat with -Dcairn.test.seed=%s -Dcairn.test.schedules=1: %s"
              .formatted(failures.firstKey(), failure),
          failure);
    }
    System.out.println(
        name + ": " + schedules + " schedules, " + kills + " kills, " + commits + " commits");
    assertThat(Math.min(kills.get(), commits.get())).isGreaterThanOrEqualTo(schedules / 2);
  }
}
