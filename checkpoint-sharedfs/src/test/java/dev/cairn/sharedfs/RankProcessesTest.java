package dev.cairn.sharedfs;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.cairn.Checkpoint;
import dev.cairn.Draft;
import dev.cairn.Preemption;
import dev.cairn.Ranks;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.support.Child;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.EnumSet;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Ranks as real processes, with nothing between them but their environment and a directory. */
class RankProcessesTest {
  @TempDir Path root;

  private Child rank(int rank, String what, String... more) throws IOException {
    Map<String, String> environment =
        new HashMap<>(Map.of("RANK", "" + rank, "WORLD_SIZE", "2", "SLURM_PROCID", "0"));
    for (int i = 0; i < more.length; i += 2) {
      environment.put(more[i], more[i + 1]);
    }
    return Child.start(environment, Child.java(RankProcessesTest.class, List.of(), root, what));
  }

  private List<StorageMetadata> listed() throws IOException {
    try (StorageManager storage = StorageManager.open(root.toString())) {
      return storage.list();
    }
  }

  @Test
  void thereIsOneCommitWhetherEveryRankCallsSaveOrOnlyTheChief() throws IOException {
    try (Child chief = rank(0, "save");
        Child other = rank(1, "save")) {
      assertThat(chief.expect(0).out()).startsWith("saved");
      assertThat(other.expect(0).out()).startsWith("skipped");
    }
    assertThat(listed()).hasSize(1);
    try (Child alone = rank(0, "save")) {
      alone.expect(0);
    }
    assertThat(listed()).hasSize(2);
  }

  @Test
  void aRankThatIsKilledBeforeItDeliversIsNamedAndNothingIsCommitted() throws IOException {
    try (Child other = rank(1, "shard").awaitText("open");
        Child chief = rank(0, "shard")) {
      other.awaitText("writing").kill();
      assertThat(chief.expect(1).err()).contains("Timed out", "rank 1 to deliver");
    }
    assertThat(listed()).isEmpty();
  }

  @Test
  void aSignalToOneRankStopsBothAtOneStepAndAResumeWarnsOfDamage() throws IOException {
    for (String signal : List.of("USR1", "USR2")) {
      try (Child chief = rank(0, "train", "_JAVA_SR_SIGNUM", "39");
          Child other = rank(1, "train", "_JAVA_SR_SIGNUM", "39")) {
        other.awaitText("training").signal(signal);
        assertThat(chief.expect(75).out()).contains("saved").isEqualTo(other.expect(75).out());
      }
    }
    Files.writeString(root.resolve(listed().get(1).storageId() + "/files/shard-1"), "other");
    try (Child chief = rank(0, "resume");
        Child other = rank(1, "resume")) {
      assertThat(chief.expect(0).out())
          .contains(listed().get(0).storageId())
          .isEqualTo(other.expect(0).out());
      assertThat(chief.err()).contains("WARN", "shard-1 in", "is damaged", "Falling back to");
    }
  }

  @Test
  void sigusr2IsRefusedWhileTheJvmUsesIt() {
    assertThatThrownBy(() -> Preemption.on(Set.of(Preemption.Signal.USR2)))
        .hasMessageContaining("_JAVA_SR_SIGNUM");
  }

  public static void main(String[] args) throws IOException {
    Duration timeout =
        Duration.ofSeconds(args[1].equals("shard") && Ranks.detect().isChief() ? 3 : 60);
    try (StorageManager storage = StorageManager.open(args[0]);
        Run run = Run.builder(storage, "job").rankTimeout(timeout).build()) {
      String shard = "shard-" + run.ranks().rank();
      Run.Writer writer = draft -> draft.write(shard, new byte[1]);
      switch (args[1]) {
        case "save" -> System.out.println(run.save(1, writer));
        case "resume" -> System.out.println(run.resumeOnAllRanks(Checkpoint::metadata));
        case "shard" -> {
          System.out.println("open");
          run.saveOnAllRanks(1, run.ranks().isChief() ? writer : RankProcessesTest::neverDeliver);
        }
        default -> train(run, writer);
      }
    }
  }

  private static void neverDeliver(Draft draft) {
    System.out.println("writing");
    LockSupport.parkNanos(TimeUnit.MINUTES.toNanos(5));
  }

  private static void train(Run run, Run.Writer writer) throws IOException {
    Preemption preemption = Preemption.on(EnumSet.allOf(Preemption.Signal.class));
    System.out.println("training");
    long step = 0;
    while (run.decideOnAllRanks(
            preemption.isRequested() ? Run.Decision.STOP : Run.Decision.CONTINUE)
        != Run.Decision.STOP) {
      step++;
      LockSupport.parkNanos(1_000_000);
    }
    System.out.println(run.saveOnAllRanks(step, writer));
    System.exit(Preemption.EXIT_CODE);
  }
}
