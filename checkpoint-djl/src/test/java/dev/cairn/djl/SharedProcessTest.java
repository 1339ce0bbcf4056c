package dev.cairn.djl;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import ai.djl.engine.Engine;
import ai.djl.nn.SequentialBlock;
import ai.djl.training.EasyTrain;
import ai.djl.training.dataset.Batch;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.testkit.Crashes;
import dev.cairn.testkit.StorageExtension;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.ForkJoinWorkerThread;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;

/** Jobs that share a JVM, as in a service, each end with the bits that they have alone. */
@ExtendWith(StorageExtension.class)
class SharedProcessTest {
  private static final List<Job.Recipe> RECIPES =
      List.of(Job.Recipe.CNN, Job.Recipe.ADAM, Job.Recipe.SCRIPT);

  private final ExecutorService pool = Executors.newFixedThreadPool(3);

  @AfterEach
  void endPool() {
    pool.shutdownNow();
  }

  private static Job build(Job.Recipe recipe) throws IOException {
    try (EngineTurn turn = EngineTurn.take()) {
      return new Job(recipe);
    }
  }

  private <T> List<T> together(List<Callable<T>> jobs) throws Exception {
    List<T> results = new ArrayList<>();
    for (Future<T> job : pool.invokeAll(jobs, 2, TimeUnit.MINUTES)) {
      results.add(job.get());
    }
    return results;
  }

  @Test
  void threeFitsTakeTurnsByStep(StorageManager storage) throws Exception {
    List<Job.Recipe> steps = Collections.synchronizedList(new ArrayList<>());
    CyclicBarrier start = new CyclicBarrier(3);
    List<Callable<Object>> jobs = new ArrayList<>();
    for (Job.Recipe recipe : RECIPES) {
      jobs.add(
          () -> {
            try (Job job = build(recipe);
                Run run = Job.run(storage, recipe.name());
                DjlCheckpointer checkpoints = job.checkpoints(run).everySteps(3).build()) {
              job.onBatch = () -> steps.add(recipe);
              checkpoints.resume();
              start.await();
              return checkpoints.fit(3, job.data, job.data);
            }
          });
    }
    together(jobs);

    for (Job.Recipe recipe : RECIPES) {
      assertThat(Job.result(storage, recipe.name())).isEqualTo(Job.unbroken(storage, recipe));
    }
    assertThat(IntStream.range(1, steps.size()).filter(i -> steps.get(i) != steps.get(i - 1)))
        .as("changes of job, of which whole epochs would make eight")
        .hasSizeGreaterThan(8);
  }

  @Test
  void thirtyJobsOfWhichSomeAreCancelledLeaveTheirOwnBitsAndNoThread(@TempDir Path root)
      throws Exception {
    Set<Thread> before = Thread.getAllStackTraces().keySet();
    AtomicInteger cancelled = new AtomicInteger();
    try (StorageManager storage = StorageManager.open(root.toString())) {
      List<Callable<Object>> jobs = new ArrayList<>();
      for (int i = 0; i < 30; i++) {
        int number = i;
        jobs.add(
            () -> {
              if (number % 2 == 0) {
                assertThat(fit(storage, "job-" + number, number, 1 + number % 17)).isFalse();
                cancelled.addAndGet(Thread.interrupted() ? 1 : 0);
              }
              return fit(storage, "job-" + number, number, -1);
            });
      }
      assertThat(together(jobs)).containsOnly(true);
      assertThat(cancelled).hasValue(15);

      for (int i = 0; i < 30; i++) {
        fit(storage, "alone-" + i, i, -1);
        assertThat(Job.result(storage, "job-" + i)).isEqualTo(Job.result(storage, "alone-" + i));
      }
    }

    pool.shutdown();
    for (Thread thread : Thread.getAllStackTraces().keySet()) {
      if (!before.contains(thread) && !(thread instanceof ForkJoinWorkerThread)) {
        thread.join(10_000);
        assertThat(thread.isAlive()).as("%s is alive", thread).isFalse();
      }
    }
  }

  /**
   * Returns whether it finished. It is interrupted, as a pool cancels a task, at the given batch.
   */
  private static boolean fit(StorageManager storage, String name, int seed, int cancelAt)
      throws Exception {
    try (Job job = build(RECIPES.get(seed % 3));
        Run run = Job.run(storage, name);
        DjlCheckpointer checkpoints = job.checkpoints(run).seed(seed).build()) {
      job.dieAtBatch = cancelAt;
      job.death = Thread.currentThread()::interrupt;
      return !checkpoints.fit(2, job.data, job.data).preempted();
    }
  }

  @Test
  void aCancelThatFindsAJobWaitingForItsTurnDoesNotReachItsDataset(StorageManager storage)
      throws Exception {
    try (Job job = build(Job.Recipe.ADAM);
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints = job.checkpoints(run).build()) {
      AtomicBoolean flaggedInStep = new AtomicBoolean();
      job.onBatch =
          () -> flaggedInStep.compareAndSet(false, Thread.currentThread().isInterrupted());
      checkpoints.resume();
      FutureTask<FitResult> fit = new FutureTask<>(() -> checkpoints.fit(2, job.data, null));
      Thread thread = new Thread(fit);
      try (EngineTurn turn = EngineTurn.take()) {
        thread.start();
        while (thread.getState() != Thread.State.TIMED_WAITING) {
          Thread.onSpinWait();
        }
        thread.interrupt();
      }
      assertThat(fit.get().preempted()).isTrue();
      assertThat(flaggedInStep).isFalse();
    }
  }

  @Test
  void aLoopWhoseCheckpointerIsClosedKeepsNoTurn(StorageManager storage) throws Exception {
    try (Job job = build(Job.Recipe.ADAM);
        Run run = Job.run(storage, "job")) {
      DjlCheckpointer checkpoints = job.checkpoints(run).build();
      checkpoints.resume();
      for (Batch batch : checkpoints.batches(job.data)) {
        step(job, batch);
        checkpoints.close();
      }
      assertThat(together(List.of(() -> fit(storage, "other", 1, -1)))).containsOnly(true);
    }
  }

  @Test
  void loopsOfOnesOwnTakeTurnsWhateverTheyLock(StorageManager storage) throws Exception {
    CyclicBarrier start = new CyclicBarrier(2);
    List<Object> shared =
        together(List.of(() -> loop(storage, "a", start), () -> loop(storage, "b", start)));
    assertThat(shared).containsOnly(loop(storage, "alone", new CyclicBarrier(1)));
  }

  private Object loop(StorageManager storage, String name, CyclicBarrier start) throws Exception {
    try (Job job = build(Job.Recipe.CNN);
        Run run = Job.run(storage, name);
        DjlCheckpointer checkpoints = job.checkpoints(run).everySteps(3).build()) {
      start.await();
      synchronized (this) {
        checkpoints.resume();
      }
      while (checkpoints.position().epoch() < 3) {
        for (Batch batch : checkpoints.batches(job.data)) {
          synchronized (this) {
            step(job, batch);
            checkpoints.afterStep();
          }
        }
        checkpoints.afterEpoch(Map.of());
      }
      return job.weights();
    }
  }

  private static void step(Job job, Batch batch) {
    try (batch) {
      EasyTrain.trainBatch(job.trainer, batch);
      job.trainer.step();
    }
  }

  @Test
  void aLoopThatLoadsItsOwnBatchesIsToldWhenAnotherJobCameBetween(StorageManager storage)
      throws Exception {
    try (Job job = build(Job.Recipe.CNN);
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints = job.checkpoints(run).everySteps(1).build()) {
      Iterator<Batch> own = job.trainer.iterateDataset(job.data).iterator();
      checkpoints.resume();
      step(job, own.next());
      checkpoints.afterStep();

      pool.submit(() -> fit(storage, "other", 1, -1)).get();
      step(job, own.next());
      assertThatThrownBy(checkpoints::afterStep)
          .isInstanceOf(IllegalStateException.class)
          .hasMessageContainingAll("run job", "batches(dataset)", "EngineTurn.take()");
    }
    assertThat(Job.steps(storage)).containsExactly(1L);
  }

  @Test
  void aJobThatFailsOrIsAbandonedInAStepLetsTheOthersGoOn(StorageManager storage) throws Exception {
    try (Job job = build(Job.Recipe.ADAM);
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints = job.checkpoints(run).build()) {
      job.dieAtBatch = 12;
      assertThatThrownBy(() -> checkpoints.fit(2, job.data, null)).isInstanceOf(Job.Death.class);
      assertThat(together(List.of(() -> fit(storage, "after-failure", 1, -1)))).containsOnly(true);

      checkpoints.resume();
      FutureTask<Batch> begun =
          new FutureTask<>(() -> checkpoints.batches(job.data).iterator().next());
      new Thread(begun).start();
      begun.get().close();
      assertThat(together(List.of(() -> fit(storage, "after-death", 1, -1)))).containsOnly(true);
    }
  }

  @Test
  void theDefaultSeedIsTheUsersAlthoughAnotherJobHasTrainedSince(StorageManager storage)
      throws Exception {
    try (Job first = build(Job.Recipe.CNN);
        Job second = build(Job.Recipe.CNN)) {
      for (Job job : List.of(first, second)) {
        try (Run run = Job.run(storage, job == first ? "first" : "second");
            var checkpoints = DjlCheckpointer.builder(run, job.trainer, job.optimizer).build()) {
          checkpoints.fit(1, job.data, null);
        }
      }
      assertThat(second.weights()).isEqualTo(first.weights());
    }
  }

  @Test
  void theDefaultSeedIsThatOfTheThreadsOwnTurnAndAResumeNamesAnother(StorageManager storage)
      throws Throwable {
    try (Job job = build(Job.Recipe.CNN);
        Run run = Job.run(storage, "job")) {
      pool.submit(() -> Engine.getInstance().setRandomSeed(8)).get();
      try (var checkpoints = DjlCheckpointer.builder(run, job.trainer, job.optimizer).build()) {
        checkpoints.fit(1, job.data, null);
      }
    }
    assertThat(Job.logOf(() -> fit(storage, "job", 3, -1)))
        .contains("the seed 7, which stays, and not with 3");
  }

  @Test
  void aSeedFromCodeThatTakesNoTurnIsReportedOnce(StorageManager storage) throws Throwable {
    try (Job job = build(Job.Recipe.ADAM)) {
      ((SequentialBlock) job.model.getBlock())
          .add(
              list -> {
                CompletableFuture.runAsync(() -> Engine.getInstance().setRandomSeed(1), pool)
                    .join();
                return list;
              });
      assertThat(Job.logOf(() -> job.fit(storage, "job", 1)))
          .containsOnlyOnce("in the middle of a step of run job");
    }
  }

  @Test
  void aFitSurvivesACrashAtEveryOperation() throws Exception {
    int crashes =
        Crashes.atEveryOperation(
            storage -> {
              try (Job job = build(Job.Recipe.ADAM);
                  Run run = Job.run(storage, "job");
                  DjlCheckpointer checkpoints = job.checkpoints(run).everySteps(6).build()) {
                checkpoints.fit(1, job.data, null);
                return job.weights();
              }
            });
    assertThat(crashes).isGreaterThan(20);
  }
}
