package dev.cairn.benchmarks;

import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.benchmarks.Bench.Contender;
import dev.cairn.djl.DjlCheckpointer;
import dev.cairn.support.Child;
import dev.cairn.support.GcsServer;
import dev.cairn.support.S3Server;
import dev.cairn.support.Server;
import dev.cairn.support.Wire;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;

/** A save of which a hundredth has changed, beside a full one. */
final class ReuseCases {
  private ReuseCases() {}

  static void run(Bench bench) throws Exception {
    if (bench.wants("reuse-disk")) {
      try (Network network = Network.fineTune(bench.scaled(1_024));
          StorageManager storage = StorageManager.open(bench.fresh("reuse").toString());
          Run run = run(storage);
          DjlCheckpointer checkpoints = settled(network, run)) {
        bench.compare(
            "reuse-disk",
            0.15,
            new Contender("Cairn", () -> save(network, checkpoints)),
            bench.warmed(new Contender("a full save", () -> DiskCases.save(bench, network))));
      }
    }
    if (bench.wants("reuse-s3")) {
      try (S3Server minio = S3Server.minioBinary(bench.fresh("minio"), Child.freePort())) {
        bytesSent(bench, "reuse-s3", minio, bench.scaled(1_024));
      }
    }
    if (bench.wants("reuse-gcs")) {
      try (GcsServer gcs = new GcsServer()) {
        bytesSent(bench, "reuse-gcs", gcs, bench.scaled(256));
      }
    }
  }

  private static Run run(StorageManager storage) throws IOException {
    return Run.builder(storage, "job").retain(RetentionPolicy.last(2)).build();
  }

  /**
   * Returns a checkpointer that is past its first two saves, which make the copies that take turns.
   */
  private static DjlCheckpointer settled(Network network, Run run) throws Exception {
    DjlCheckpointer checkpoints = network.checkpoints(run).reuseFrozen(true).build();
    checkpoints.resume();
    save(network, checkpoints);
    save(network, checkpoints);
    return checkpoints;
  }

  private static double save(Network network, DjlCheckpointer checkpoints) throws Exception {
    network.changeTheHead();
    return Bench.time(checkpoints::save);
  }

  private static void bytesSent(Bench bench, String name, Server server, int mib) throws Exception {
    try (Network network = Network.fineTune(mib);
        Wire wire = new Wire(server.endpoint(), Duration.ZERO);
        StorageManager storage = StorageManager.open(server.uri("reuse", wire.endpoint()));
        Run run = run(storage);
        DjlCheckpointer checkpoints = network.checkpoints(run).reuseFrozen(true).build()) {
      checkpoints.resume();
      double fullSeconds = save(network, checkpoints);
      double full = wire.bytesSent() / 1e6;
      List<Double> sent = new ArrayList<>();
      double seconds = 0;
      // The bytes hardly vary, so a few rounds do.
      while (sent.size() < 4) {
        long before = wire.bytesSent();
        seconds = save(network, checkpoints);
        sent.add((wire.bytesSent() - before) / 1e6);
      }
      Map<String, List<Double>> megabytes = new LinkedHashMap<>();
      megabytes.put("Cairn", sent);
      megabytes.put("MB sent by a full save", Collections.nCopies(sent.size(), full));
      bench.add(
          new Result(
              name,
              0.02,
              megabytes,
              String.format(Locale.ROOT, "seconds %.2f / %.2f", seconds, fullSeconds)));
    }
  }
}
