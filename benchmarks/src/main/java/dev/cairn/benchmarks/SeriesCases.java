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
import dev.cairn.support.Server;
import dev.cairn.testkit.Blobs;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** A restart and a listing, with 5,000 checkpoints on MinIO. */
final class SeriesCases {
  private static final String COMMAND = System.getProperty("cairn.command", "cairn");

  private SeriesCases() {}

  /**
   * Runs the cases. The baseline is the command of release 0.2.0, or null to time this one alone.
   */
  static void run(Bench bench, @Nullable Path baseline) throws Exception {
    if (bench.wants("ls-3")) {
      String root = bench.fresh("three").toString();
      fill(root, 3);
      bench.compare("ls-3", 0.4, ls("seconds", COMMAND, Map.of(), root, 3));
    }
    if (bench.wants("ls-5000", "restart-5000", "restart-5000-best")) {
      try (S3Server minio = S3Server.minioBinary(bench.fresh("minio"), Child.freePort())) {
        String uri = minio.uri("series");
        int kept = bench.scaled(5_000);
        fill(uri, kept);
        Contender ours = ls("seconds", COMMAND, minio, kept);
        if (baseline == null) {
          bench.compare("ls-5000", 5, ours);
        } else {
          bench.compare(
              "ls-5000", 1 / 3.0, ours, ls("Cairn 0.2.0", baseline.toString(), minio, kept));
        }
        restart(bench, uri, kept);
      }
    }
  }

  private static void save(Draft draft) throws IOException {
    draft.write("state", new byte[1]).metric("loss", 1);
  }

  /**
   * Every 128th checkpoint is saved, and writes its summary. The others are copies, which is
   * quicker.
   */
  private static void fill(String uri, int count) throws IOException {
    Backend backend = Backends.open(StoreUri.parse(uri));
    try (StorageManager storage = StorageManager.of(backend);
        Workers threads = new Workers(16)) {
      byte[] manifest = Blobs.read(backend, saveOne(storage) + "/manifest.json");
      for (int last = 1; last < count; ) {
        int nextSaved = last / 128 * 128 + 128;
        threads.forEach(
            IntStream.range(last + 1, Math.min(nextSaved, count + 1)).boxed().toList(),
            sequence -> {
              String id = String.format(Locale.ROOT, "job-e000001-%06d-step0-abcd", sequence);
              backend.createIfAbsent(id + "/files/state", new byte[1]);
              backend.createIfAbsent(id + "/manifest.json", manifest);
            });
        if (nextSaved <= count) {
          saveOne(storage);
        }
        last = nextSaved;
      }
    }
  }

  private static String saveOne(StorageManager storage) throws IOException {
    try (Run run = Run.builder(storage, "job").build()) {
      run.resume(Checkpoint::metadata);
      return run.save(0, SeriesCases::save).metadata().orElseThrow().storageId();
    }
  }

  /** The command takes no credentials in its arguments. */
  private static Contender ls(String name, String command, S3Server minio, int count) {
    return ls(name, command, minio.environment(), "s3://" + Server.BUCKET + "/series", count);
  }

  private static Contender ls(
      String name, String command, Map<String, String> environment, String uri, int count) {
    Bench.Action list =
        () -> {
          try (Child ls = Child.start(environment, List.of(command, "ls", uri))) {
            Bench.expect(ls.expect(0).out().lines().count() == count + 1);
          }
        };
    return new Contender(name, () -> Bench.time(list));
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
