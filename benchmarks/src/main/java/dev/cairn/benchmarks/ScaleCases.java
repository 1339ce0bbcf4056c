package dev.cairn.benchmarks;

import com.sun.management.ThreadMXBean;
import dev.cairn.StorageManager;
import dev.cairn.StoreScope;
import dev.cairn.benchmarks.Bench.Contender;
import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.Collectors;
import java.util.stream.LongStream;

/** A save and a restore at ten times the size, beside the same at the size. */
final class ScaleCases {
  private ScaleCases() {}

  static void run(Bench bench) throws Exception {
    if (bench.wants("scale-bytes")) {
      try (Network large = new Network(bench.scaled(4_096), 0);
          Network small = new Network(bench.scaled(400), 0)) {
        Map<String, Long> heap = new TreeMap<>();
        bench.compare(
            "scale-bytes",
            12,
            () -> "MiB allocated on the heap: " + heap,
            model(bench, "4 GiB", large, heap),
            model(bench, "400 MiB", small, heap));
      }
    }
    if (bench.wants("scale-files")) {
      bench.compare(
          "scale-files",
          12,
          files(bench, bench.scaled(100_000)),
          files(bench, bench.scaled(10_000)));
    }
  }

  private static Contender model(
      Bench bench, String name, Network network, Map<String, Long> heap) {
    return new Contender(
        name,
        () -> {
          try (StorageManager storage = StorageManager.open(bench.fresh("ours").toString())) {
            Map<Long, Long> before = allocations();
            double seconds = network.timeSave(storage) + network.timeResume(storage);
            heap.put(
                name,
                allocations().entrySet().stream()
                        .mapToLong(
                            thread -> thread.getValue() - before.getOrDefault(thread.getKey(), 0L))
                        .sum()
                    >> 20);
            return seconds;
          }
        });
  }

  private static Map<Long, Long> allocations() {
    ThreadMXBean threads = ManagementFactory.getPlatformMXBean(ThreadMXBean.class);
    return LongStream.of(threads.getAllThreadIds())
        .boxed()
        .collect(Collectors.toMap(id -> id, id -> threads.getThreadAllocatedBytes(id.longValue())));
  }

  private static Contender files(Bench bench, int count) {
    return new Contender(
        count + " files",
        () -> {
          try (StorageManager storage =
                  StorageManager.open(bench.fresh("files-" + count).toString());
              StoreScope scope = storage.storePath()) {
            for (int i = 0; i < count; i++) {
              Files.write(scope.path().resolve("file-" + i), new byte[1_024]);
            }
            return Bench.time(() -> storage.restorePath(scope.commit()).close());
          }
        });
  }
}
