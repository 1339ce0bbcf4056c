package dev.cairn.djl;

import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.Preemption;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.djl.Job.Recipe;
import dev.cairn.testkit.FaultyBackend;
import dev.cairn.testkit.StorageExtension;
import java.nio.channels.ClosedByInterruptException;
import java.nio.file.Path;
import java.util.Set;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** On a disk, because an interrupt closes a file's channel. */
class InterruptTest {
  @TempDir Path directory;

  @AfterEach
  void clearTheFlag() {
    Thread.interrupted();
  }

  @ParameterizedTest
  @CsvSource({"14,false", "14,true", "19,false"})
  void fitStopsAfterASaveKeepsTheFlagAndCanBeCalledAgain(int batch, boolean stopOn)
      throws Exception {
    try (StorageManager storage = StorageManager.open(directory.toString())) {
      try (Job job = new Job(Recipe.CNN);
          Preemption preemption = Preemption.on(Set.of());
          Run run = Job.run(storage, "job");
          DjlCheckpointer checkpoints =
              (stopOn ? job.checkpoints(run).stopOn(preemption) : job.checkpoints(run)).build()) {
        job.dieAtBatch = batch;
        job.death = Thread.currentThread()::interrupt;
        assertThat(checkpoints.fit(3, job.data, job.data).preempted()).isTrue();
        assertThat(Thread.interrupted()).isTrue();
        assertThat(Job.steps(storage)).containsExactly(10L, batch + 1L);

        assertThat(checkpoints.fit(3, job.data, job.data).preempted()).isFalse();
        assertThat(Thread.interrupted()).isFalse();
      }
      assertThat(Job.result(storage, "job")).isEqualTo(Job.unbroken(storage, Recipe.CNN));
    }
  }

  @Test
  void anInterruptAfterTheLastStepCostsNeitherTheLastSaveNorTheClose() throws Exception {
    try (StorageManager storage = StorageManager.open(directory.toString())) {
      try (Job job = new Job(Recipe.ADAM);
          Run run = Job.run(storage, "job");
          DjlCheckpointer checkpoints = job.checkpoints(run).build()) {
        EpochListener interrupter =
            (epochs, metrics) -> {
              Thread.currentThread().interrupt();
              return true;
            };
        assertThat(checkpoints.fit(1, job.data, null, interrupter).preempted()).isFalse();
      }
      assertThat(Thread.interrupted()).isTrue();
      assertThat(Job.steps(storage)).containsExactly(10L);
    }
  }

  @ParameterizedTest
  @ValueSource(ints = {3, 1000})
  @ExtendWith(StorageExtension.class)
  void aSaveThatAnInterruptBreaksIsMadeAgain(int every, FaultyBackend faults) throws Exception {
    Thread training = Thread.currentThread();
    faults.before(
        op -> op.key().endsWith("model.safetensors"),
        () -> {
          training.interrupt();
          throw new ClosedByInterruptException();
        });
    try (StorageManager storage = StorageManager.of(faults);
        Job job = new Job(Recipe.ADAM);
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints =
            job.checkpoints(run).everySteps(every).mode(SaveMode.FOREGROUND).build()) {
      assertThat(checkpoints.fit(1, job.data, null).preempted()).isEqualTo(every < Job.BATCHES);
      assertThat(Thread.interrupted()).isTrue();
      assertThat(Job.steps(storage)).containsExactly((long) Math.min(every, Job.BATCHES));
    }
  }
}
