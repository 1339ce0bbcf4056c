package dev.cairn.benchmarks;

import dev.cairn.Checkpoint;
import dev.cairn.Draft;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.benchmarks.Bench.Contender;
import dev.cairn.internal.shared.Backends;
import dev.cairn.internal.task.Workers;
import dev.cairn.spi.Backend;
import dev.cairn.spi.StoreUri;
import dev.cairn.support.Child;
import dev.cairn.support.S3Server;
import dev.cairn.testkit.Blobs;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.stream.IntStream;

/** A restart and a listing, with 5,000 checkpoints on MinIO. */
final class SeriesCases {
  private SeriesCases() {}

  static void run(Bench bench) throws Exception {
    if (bench.wants("ls-3")) {
      String root = bench.fresh("three").toString();
      fill(root, 3);
      ls(bench, "ls-3", 0.4, root, 3);
    }
    if (bench.wants("ls-5000", "restart-5000", "restart-5000-best")) {
      try (S3Server minio = S3Server.minioBinary(bench.fresh("minio"), Child.freePort())) {
        String uri = minio.uri("series");
        int kept = bench.scaled(5_000);
        fill(uri, kept);
        ls(bench, "ls-5000", 5, uri, kept);
        restart(bench, uri, kept);
      }
    }
  }

  private static void save(Draft draft) throws IOException {
    draft.write("state", new byte[1]).metric("loss", 1);
  }

  /** Saves once, and copies that checkpoint to the further places in its series. */
  private static void fill(String uri, int count) throws IOException {
    Backend backend = Backends.open(StoreUri.parse(uri));
    try (StorageManager storage = StorageManager.of(backend);
        Run run = Run.builder(storage, "job").build();
        Workers threads = new Workers(16)) {
      String first = run.save(0, SeriesCases::save).metadata().orElseThrow().storageId();
      byte[] manifest = Blobs.read(backend, first + "/manifest.json");
      threads.forEach(
          IntStream.rangeClosed(2, count).boxed().toList(),
          sequence -> {
            String id = String.format(Locale.ROOT, "job-e000001-%06d-step0-abcd", sequence);
            backend.createIfAbsent(id + "/files/state", new byte[1]);
            backend.createIfAbsent(id + "/manifest.json", manifest);
          });
    }
  }

  private static void ls(Bench bench, String name, double target, String uri, int count)
      throws Exception {
    List<String> command = List.of(System.getProperty("cairn.command", "cairn"), "ls", uri);
    bench.compare(
        name,
        target,
        new Contender(
            "seconds",
            () -> Bench.time(() -> Bench.expect(Child.run(command).lines().count() == count + 1))));
  }

  private static void restart(Bench bench, String uri, int kept) throws Exception {
    for (boolean best : List.of(false, true)) {
      String name = best ? "restart-5000-best" : "restart-5000";
      RetentionPolicy policy =
          best
              ? RetentionPolicy.keepAll()
                  .plus(RetentionPolicy.best(1, "loss", RetentionPolicy.Mode.MIN))
              : RetentionPolicy.keepAll();
      List<Double> counts = new ArrayList<>();
      String note = "";
      for (int round = 0; round < 3 && bench.wants(name); round++) {
        Requests requests = new Requests();
        long start = System.nanoTime();
        try (StorageManager storage =
                StorageManager.of(requests.through(Backends.open(StoreUri.parse(uri)), 0));
            Run run = Run.builder(storage, "job").retain(policy).build()) {
          Bench.expect(run.resume(Checkpoint::metadata).isPresent());
          double blocked =
              Bench.time(() -> Bench.expect(run.isNewBest(Map.of("loss", 0.5)) == best));
          run.save(1, SeriesCases::save);
          note =
              String.format(
                  Locale.ROOT,
                  "%.1f s in all, %.1f s in an `isNewBest` at once",
                  (System.nanoTime() - start) / 1e9,
                  blocked);
        }
        counts.add(requests.count.doubleValue() / (best ? kept : 1));
      }
      bench.add(
          name, best ? 1.02 : 99, best ? "requests for each checkpoint" : "requests", counts, note);
    }
  }
}
