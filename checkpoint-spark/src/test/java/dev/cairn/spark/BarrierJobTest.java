package dev.cairn.spark;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StaleWriterException;
import dev.cairn.StorageManager;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaSparkContext;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

@Tag("large")
class BarrierJobTest {
  private static final AtomicInteger attempts = new AtomicInteger();
  private static JavaSparkContext spark;

  @TempDir Path store;

  @BeforeAll
  static void start() {
    spark =
        new JavaSparkContext(
            new SparkConf()
                .setMaster("local[3]")
                .setAppName("test")
                .set("spark.ui.enabled", "false")
                .set("spark.driver.host", "127.0.0.1")
                .set("spark.driver.bindAddress", "127.0.0.1"));
  }

  @AfterAll
  static void stop() {
    spark.close();
  }

  private BarrierJob job(int ranks) {
    attempts.set(0);
    return BarrierJob.of(spark, store.toString(), "job", ranks);
  }

  @Test
  void allRanksStartAgainFromTheLastCheckpointWhenOneFails() throws IOException {
    List<String> results =
        job(2)
            .configure(run -> run.retain(RetentionPolicy.last(1)))
            .run(
                run -> {
                  long from =
                      run.resumeOnAllRanks(found -> found.metadata().step().orElseThrow())
                          .orElse(0L);
                  for (long step = from + 1; step <= 4; step++) {
                    if (step == 3 && run.ranks().rank() == 1 && attempts.incrementAndGet() == 1) {
                      throw new IOException("a failure");
                    }
                    run.saveOnAllRanks(
                        step, draft -> draft.write("rank-" + run.ranks().rank(), new byte[1]));
                  }
                  return run.ranks() + " from " + from;
                });
    assertThat(results).containsExactly("rank 0 of 2 from 2", "rank 1 of 2 from 2");
    try (StorageManager storage = StorageManager.open(store.toString())) {
      assertThat(storage.list())
          .singleElement()
          .satisfies(last -> assertThat(last.resources()).containsOnlyKeys("rank-0", "rank-1"));
    }
  }

  private static final CompletableFuture<Void> replaced = new CompletableFuture<>();
  private static final CompletableFuture<Throwable> lateSave = new CompletableFuture<>();

  @Test
  void aTaskThatOutlivesItsAttemptIsShutOut() throws IOException {
    job(2)
        .run(
            run -> {
              boolean first = attempts.incrementAndGet() <= 2;
              run.gatherOnAllRanks(new byte[0]);
              if (first && run.ranks().isChief()) {
                replaced.join();
                Thread.interrupted();
                lateSave.complete(
                    catchThrowable(() -> run.save(1, draft -> draft.write("state", new byte[1]))));
              } else if (first) {
                throw new IOException("a failure");
              }
              return replaced.complete(null);
            });
    assertThat(lateSave.join()).isInstanceOf(StaleWriterException.class);
  }

  @Test
  void theAttemptsEndWithTheCause() {
    assertThatThrownBy(
            () ->
                job(1)
                    .attempts(2)
                    .run(
                        run -> {
                          throw new IOException("failure " + attempts.incrementAndGet());
                        }))
        .hasMessageContainingAll("all 2 attempts", "failure 2");
  }

  @Test
  void aDriverThatWasReplacedDoesNotFightBack() {
    String root = store.toString();
    assertThatThrownBy(
            () ->
                job(1)
                    .run(
                        run -> {
                          attempts.incrementAndGet();
                          try (StorageManager storage = StorageManager.open(root);
                              Run other = Run.builder(storage, "job").build()) {
                            return run.save(1, draft -> draft.write("state", new byte[1]))
                                .toString();
                          } catch (IOException e) {
                            throw new UncheckedIOException("wrapped", e);
                          }
                        }))
        .isInstanceOf(StaleWriterException.class);
    assertThat(attempts).hasValue(1);
  }

  @Test
  void aReplacedDriverWhoseTaskFailsFirstDoesNotTakeTheRunBack() {
    String root = store.toString();
    assertThatThrownBy(
            () ->
                job(1)
                    .run(
                        run -> {
                          if (attempts.incrementAndGet() > 1) {
                            return "taken back";
                          }
                          try (StorageManager storage = StorageManager.open(root)) {
                            Run.builder(storage, "job").build().close();
                          }
                          throw new IOException("an executor is lost");
                        }))
        .isInstanceOf(StaleWriterException.class);
    assertThat(attempts).hasValue(1);
  }

  @Test
  void aBadNameFailsOnTheDriver() {
    assertThatThrownBy(() -> BarrierJob.of(spark, store.toString(), "a b", 1).run(run -> 0))
        .isInstanceOf(IllegalArgumentException.class);
  }
}
