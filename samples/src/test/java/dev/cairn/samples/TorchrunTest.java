package dev.cairn.samples;

import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.support.Child;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

@Tag("external")
class TorchrunTest {
  private static Child torchrun(Path store, List<String> more) throws IOException {
    List<String> launcher =
        List.of(
            "torchrun",
            "--nnodes=1",
            "--nproc-per-node=2",
            "--master-addr=127.0.0.1",
            "--master-port=" + Child.freePort(),
            "--no-python");
    List<String> job =
        Child.java(
            TrainDistributed.class,
            List.of(),
            "--storage",
            store,
            "--limit",
            512,
            "--until-epoch",
            3,
            "--save-every-steps",
            1);
    return Child.start(Map.of(), Child.under(Child.under(launcher, job), more));
  }

  private static boolean isRank(ProcessHandle process, int rank) {
    try {
      return List.of(Files.readString(Path.of("/proc/" + process.pid() + "/environ")).split("\0"))
          .contains("RANK=" + rank);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  @Test
  void killingEitherRankAndStartingAgainEndsWithTheSameBits(@TempDir Path directory)
      throws IOException {
    try (Child unbroken = torchrun(directory.resolve("unbroken"), List.of())) {
      unbroken.expect(0);
    }
    for (List<String> mode : List.of(List.<String>of(), List.of("--sharded"))) {
      Path store = directory.resolve("killed" + mode.size());
      for (int rank : List.of(0, 1)) {
        try (Child launch = torchrun(store, mode)) {
          launch
              .awaitText("Saved")
              .handle()
              .children()
              .filter(process -> isRank(process, rank))
              .findAny()
              .orElseThrow()
              .destroyForcibly();
          assertThat(launch.status()).isNotZero();
        }
      }
      try (Child launch = torchrun(store, mode)) {
        assertThat(Samples.json(launch.expect(0).out()).get("resumed").getAsBoolean()).isTrue();
      }
      assertThat(Samples.tensors(store, "train-distributed"))
          .isEqualTo(Samples.tensors(directory.resolve("unbroken"), "train-distributed"));
    }
  }
}
