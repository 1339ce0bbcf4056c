package dev.cairn.benchmarks;

import dev.cairn.support.Child;
import dev.cairn.support.S3Server;
import java.util.List;

/** How long a save through the Python client blocks its script. */
final class PythonCases {
  private PythonCases() {}

  static void run(Bench bench) throws Exception {
    if (!bench.wants("python-save", "python-save-s3", "python-tiny", "python-tiny-s3")) {
      return;
    }
    try (Python python = new Python(bench.fresh("python"), bench.scaled(1_024));
        S3Server minio = S3Server.minioBinary(bench.fresh("minio"), Child.freePort())) {
      for (String suffix : List.of("", "-s3")) {
        String store = suffix.isEmpty() ? bench.fresh("ours").toString() : minio.uri("python");
        bench.compare(
            "python-save" + suffix,
            1.05,
            bench.warmed(python.contender("ours", "client-save " + store)),
            bench.warmed(python.contender("a bare torch.save", "bare-save")));
        bench.compare(
            "python-tiny" + suffix,
            0.02,
            python.contender("seconds added", "client-tiny " + store));
      }
    }
  }
}
