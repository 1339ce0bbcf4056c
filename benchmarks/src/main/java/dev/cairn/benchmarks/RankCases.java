package dev.cairn.benchmarks;

import dev.cairn.Ranks;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.benchmarks.Bench.Contender;
import dev.cairn.testkit.InMemoryBackend;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.LongAdder;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Function;
import java.util.stream.IntStream;

/** One sharded save through the store, with ranks as threads and 20 ms for each request. */
final class RankCases implements AutoCloseable {
  private final ExecutorService threads = Executors.newCachedThreadPool();
  private final List<StorageManager> stores = new ArrayList<>();
  private final List<Requests> requests = new ArrayList<>();
  private final List<Run> runs;
  private long step;

  private interface Work<T> {
    T run(int rank) throws Exception;
  }

  /** Opens the run on every rank, and lets them meet. */
  private RankCases(int size) throws Exception {
    InMemoryBackend backend = new InMemoryBackend();
    for (int rank = 0; rank < size; rank++) {
      requests.add(new Requests());
      stores.add(StorageManager.of(requests.get(rank).through(backend, 20)));
    }
    runs = onAll(rank -> Run.builder(stores.get(rank), "job").ranks(Ranks.of(rank, size)).build());
    onAll(rank -> runs.get(rank).gatherOnAllRanks(new byte[0]));
  }

  static void run(Bench bench) throws Exception {
    for (int size : List.of(256, 1_024)) {
      String name = "ranks-" + size;
      if (bench.wants(name + "-requests", name + "-names", name + "-late")) {
        try (RankCases ranks = new RankCases(bench.scaled(size))) {
          ranks.count(bench, name);
        }
      }
    }
    if (bench.wants("ranks-time")) {
      try (RankCases many = new RankCases(bench.scaled(1_024));
          RankCases few = new RankCases(bench.scaled(64))) {
        bench.compare(
            "ranks-time",
            3,
            new Contender("1,024 ranks", () -> many.save(0, 0)),
            new Contender("64 ranks", () -> few.save(0, 0)));
      }
    }
  }

  private void count(Bench bench, String name) throws Exception {
    List<Double> counts = new ArrayList<>();
    List<Double> names = new ArrayList<>();
    while (counts.size() < bench.rounds()) {
      save(0, 0);
      counts.add(mean(each -> each.count));
      names.add(mean(each -> each.names));
    }
    bench.add(
        name + "-requests",
        25,
        "requests for each rank",
        counts,
        "the chief's " + requests.get(0).count);
    bench.add(
        name + "-names", 50, "names for each rank", names, "the chief's " + requests.get(0).names);
    List<Double> late = new ArrayList<>();
    // The rank is late for the save in one round, and with its file in the next.
    for (int round = 0; round < 3 && bench.wants(name + "-late"); round++) {
      save(round % 2 * 10_000, (1 - round % 2) * 10_000);
      late.add(mean(each -> each.count));
    }
    bench.add(name + "-late", 50, "requests for each rank", late, "");
  }

  private double mean(Function<Requests, LongAdder> counter) {
    return requests.stream().mapToLong(each -> counter.apply(each).sum()).average().orElseThrow();
  }

  private double save(int millisBefore, int millisWriting) throws Exception {
    requests.forEach(Requests::reset);
    step++;
    return Bench.time(
        () ->
            onAll(
                rank -> {
                  Thread.sleep(rank == 1 ? millisBefore : 0);
                  return runs.get(rank)
                      .saveOnAllRanks(
                          step,
                          draft -> {
                            LockSupport.parkNanos(rank == 1 ? millisWriting * 1_000_000L : 0);
                            draft.write("shard-" + rank, new byte[16]);
                          });
                }));
  }

  private <T> List<T> onAll(Work<T> work) throws Exception {
    List<T> results = new ArrayList<>();
    for (Future<T> rank :
        IntStream.range(0, stores.size())
            .mapToObj(rank -> threads.submit(() -> work.run(rank)))
            .toList()) {
      results.add(rank.get());
    }
    return results;
  }

  @Override
  public void close() throws IOException {
    threads.shutdownNow();
    for (int rank = 0; rank < stores.size(); rank++) {
      runs.get(rank).close();
      stores.get(rank).close();
    }
  }
}
