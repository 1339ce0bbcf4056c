package dev.cairn.benchmarks;

import static java.util.stream.Collectors.joining;

import com.google.gson.JsonObject;
import dev.cairn.benchmarks.Goodput.Start;
import dev.cairn.benchmarks.GoodputJob.Side;
import dev.cairn.support.Child;
import dev.cairn.support.S3Server;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;

/** One job with Cairn and with plain DJL, at the same time, under the same kills and outages. */
final class GoodputCase {
  static final String NAME = "goodput";
  private static final double TARGET = 0.03;
  private static final int SEED = 1;

  record Outcome(Goodput ours, Goodput peer, String note) {
    JsonObject toJson() {
      JsonObject json = new JsonObject();
      json.addProperty("case", NAME);
      json.add("ours", ours.toJson());
      json.add("peer", peer.toJson());
      json.addProperty("target", TARGET);
      json.addProperty("met", ours.meets(TARGET));
      json.addProperty("note", note);
      return json;
    }

    @Override
    public String toString() {
      return String.format(
          Locale.ROOT,
          "%s%n%s%n%s%n%nTarget: the same bits, and redone steps plus stalls under %.0f%%. Met: %s%n%s",
          Goodput.HEADING,
          ours,
          peer,
          100 * TARGET,
          ours.meets(TARGET) ? "yes" : "**no**",
          note);
    }
  }

  /** In milliseconds from the launch, as the kills are. */
  private record Outage(long from, long to) {
    @Override
    public String toString() {
      return seconds(from) + " to " + seconds(to);
    }
  }

  private final Bench bench;
  private final Path scratch;
  private final int epochs;
  private final int stepsPerEpoch;
  private final int saveMillis;
  private final long length;
  private final List<Long> kills = new ArrayList<>();
  private final List<Outage> outages = new ArrayList<>();

  GoodputCase(Bench bench) throws IOException {
    this.bench = bench;
    scratch = bench.fresh("jobs");
    // A restart takes as long at any scale, so a short run has fewer epochs and faults too.
    // With all the faults, it would store nothing before the last, and so never resume.
    int faults = Math.max(1, bench.scaled(3));
    epochs = Math.max(6, bench.scaled(8));
    stepsPerEpoch = bench.scaled(120);
    saveMillis = bench.scaled(5_000);
    length = (long) epochs * stepsPerEpoch * GoodputJob.STEP_MILLIS;
    // One of each in every part of the job, and independent, so a kill may fall in an outage.
    Random random = new Random(SEED);
    long part = length / faults;
    for (int i = 0; i < faults; i++) {
      kills.add(i * part + (long) (random.nextDouble() * part));
      int down = bench.scaled(10_000 + random.nextInt(30_000));
      long from = i * part + (long) (random.nextDouble() * (part - down));
      outages.add(new Outage(from, from + down));
    }
  }

  Outcome run() throws Exception {
    String reference;
    try (Child child = launch(Side.UNBROKEN, "none")) {
      reference = new Start(0, 0, child.expect(0).out()).digest();
    }
    Path data = bench.fresh("minio");
    int port = Child.freePort();
    S3Server minio = S3Server.minioBinary(data, port);
    ExecutorService threads = Executors.newFixedThreadPool(2);
    try {
      String store = minio.uri("ours");
      String endpoint = minio.endpoint().toString();
      long zero = System.currentTimeMillis();
      Future<List<Start>> ours = threads.submit(() -> supervise(Side.CAIRN, store, zero));
      Future<List<Start>> peer = threads.submit(() -> supervise(Side.PLAIN, endpoint, zero));
      // These last longer than planned, by the time that MinIO needs to start.
      List<Outage> seen = new ArrayList<>();
      for (Outage outage : outages) {
        sleepUntil(zero + outage.from());
        long from = System.currentTimeMillis() - zero;
        minio.close();
        sleepUntil(zero + outage.to());
        minio = S3Server.minioBinary(data, port);
        seen.add(new Outage(from, System.currentTimeMillis() - zero));
      }
      int steps = epochs * stepsPerEpoch;
      return new Outcome(
          new Goodput("Cairn", ours.get(), steps, reference),
          new Goodput("Model.save + upload", peer.get(), steps, reference),
          note(seen));
    } finally {
      threads.shutdownNow();
      threads.awaitTermination(1, TimeUnit.MINUTES);
      minio.close();
    }
  }

  /** Starts the job again whenever it dies, as a scheduler would, and kills it when that is due. */
  private List<Start> supervise(Side side, String store, long zero) throws Exception {
    List<Start> starts = new ArrayList<>();
    int killed = 0;
    while (starts.isEmpty() || starts.get(starts.size() - 1).digest().isEmpty()) {
      long launched = System.currentTimeMillis();
      try (Child child = launch(side, store)) {
        while (child.handle().isAlive()) {
          long now = System.currentTimeMillis() - zero;
          if (now > 2 * length + 120_000) {
            throw new IllegalStateException(side + " does not finish:\n" + child.err());
          } else if (killed < kills.size() && now >= kills.get(killed)) {
            killed++;
            child.kill();
          } else {
            Thread.sleep(10);
          }
        }
        long gone = System.currentTimeMillis();
        starts.add(new Start(launched, gone, child.out()));
        child.err().lines().filter(line -> !line.startsWith("\t")).forEach(System.err::println);
        System.err.println(side + " exited " + child.status() + " at " + seconds(gone - zero));
      }
    }
    return starts;
  }

  private Child launch(Side side, String store) throws IOException {
    List<String> options =
        List.of(
            // Both compilers, as in a user's JVM.
            "-XX:TieredStopAtLevel=4",
            "-Djava.io.tmpdir=" + scratch,
            // A core for each side, and the same bits in every process.
            "-Dai.djl.pytorch.num_threads=1");
    return Child.start(
        Map.of(),
        Child.java(GoodputJob.class, options, side, epochs, stepsPerEpoch, saveMillis, store));
  }

  private String note(List<Outage> seen) {
    return String.format(
        Locale.ROOT,
        """
        %d epochs of %d steps, on %d MiB of weights and as much momentum. Cairn saves every %s, and the peer at each epoch.
        Each step is a small real one, and then waits until %d ms are up, as for an accelerator.
        Both sides ran at the same time. The unbroken run that gave the bits ran before them, without that wait.
        Seed %d: SIGKILL at %s. MinIO was gone from %s.""",
        epochs,
        stepsPerEpoch,
        Network.LAYER_MIB,
        seconds(saveMillis),
        GoodputJob.STEP_MILLIS,
        SEED,
        kills.stream().map(GoodputCase::seconds).collect(joining(", ")),
        seen.stream().map(Outage::toString).collect(joining(", ")));
  }

  private static String seconds(long millis) {
    return String.format(Locale.ROOT, "%.1f s", millis / 1e3);
  }

  private static void sleepUntil(long time) throws InterruptedException {
    Thread.sleep(Math.max(0, time - System.currentTimeMillis()));
  }
}
