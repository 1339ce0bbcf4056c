package dev.cairn.testkit.internal;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.cairn.Checkpoint;
import dev.cairn.Ranks;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageMetadata;
import dev.cairn.spi.Backend;
import dev.cairn.testkit.Blobs;
import dev.cairn.testkit.FaultyBackend;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Test;

/** Several ranks, with nothing between them but the store. */
public abstract class ShardingCases extends Cases {
  private static final int WORLD = 3;

  protected ShardingCases(Callable<Backend> factory) {
    super(factory);
  }

  private interface RankBody<T> {
    T run(Run run, int rank) throws Exception;
  }

  private <T> List<T> launch(Duration timeout, RankBody<T> body) throws Exception {
    return together(
        WORLD,
        rank -> {
          try (Run run =
              Run.builder(process(view()), "job")
                  .ranks(Ranks.of(rank, WORLD))
                  .retain(RetentionPolicy.last(2))
                  .rankTimeout(timeout)
                  .build()) {
            return body.run(run, rank);
          }
        });
  }

  private <T> List<T> launch(RankBody<T> body) throws Exception {
    return launch(Duration.ofMinutes(1), body);
  }

  private static String saveShards(Run run, long step) throws IOException {
    int rank = run.ranks().rank();
    return idOf(
        run.saveOnAllRanks(step, draft -> draft.write("shard-" + rank, utf8("step " + step))));
  }

  private static String resumeShard(Run run, int rank) throws IOException {
    return run.resumeOnAllRanks(
            checkpoint -> new String(checkpoint.readAllBytes("shard-" + rank), UTF_8))
        .orElse("nothing");
  }

  @Test
  void aRollbackFailsOnEveryRankIfItFailsOnOne() throws Exception {
    List<String> ids =
        launch((run, rank) -> List.of(saveShards(run, 1), saveShards(run, 2))).get(0);
    launch(
        (run, rank) -> {
          assertMentions(
              assertThrows(
                  IOException.class,
                  () -> run.resumeFromOnAllRanks(ids.get(rank % 2), Checkpoint::metadata)),
              "different checkpoints");
          Run.Loader<byte[]> failsOnOne =
              found -> found.readAllBytes(rank == 1 ? "absent" : "shard-0");
          assertMentions(
              assertThrows(
                  IOException.class, () -> run.resumeFromOnAllRanks(ids.get(1), failsOnOne)),
              "absent");
          assertEquals(
              ids.get(1), run.resumeFromOnAllRanks(ids.get(1), Checkpoint::metadata).storageId());
          return rank;
        });
  }

  @Test
  void ranksStillAgreeIfTheirOldMessagesCannotBeRemoved() throws Exception {
    List<Run.Decision> decisions =
        together(
            2,
            rank -> {
              FaultyBackend view =
                  view().always(on(FaultyBackend.Kind.DELETE, ""), FaultyBackend.Fault.FAIL);
              try (Run run = Run.builder(process(view), "job").ranks(Ranks.of(rank, 2)).build()) {
                return run.decideOnAllRanks(rank == 0 ? Run.Decision.CONTINUE : Run.Decision.STOP);
              }
            });
    assertEquals(List.of(Run.Decision.STOP, Run.Decision.STOP), decisions);
  }

  @Test
  void thereIsOneCommitWhetherEveryRankCallsSaveOrOnlyTheChief() throws Exception {
    assertEquals(
        List.of(false, true, true),
        launch((run, rank) -> run.save(1, draft -> draft.write(STATE, utf8("x"))).skipped()));
    launch((run, rank) -> rank == 0 ? save(run, 2) : "");
    assertEquals(List.of(1L, 2L), steps());
  }

  @Test
  void everyRankAddsItsFilesToOneCheckpoint() throws Exception {
    List<StorageMetadata> seen =
        launch(
            (run, rank) ->
                run.saveOnAllRanks(
                        1,
                        draft -> {
                          draft
                              .write("streamed/" + rank, utf8("s"))
                              .write("same.json", utf8("same"));
                          populate(
                              draft.path(),
                              Map.of("written/" + rank, "w", "same.txt", "same", "empty/", ""));
                          draft.label("by", "rank " + rank).metric("loss-" + rank, rank);
                        })
                    .metadata()
                    .orElseThrow());
    StorageMetadata saved = storage.list().get(0);
    assertEquals(Collections.nCopies(WORLD, saved), seen);
    assertEquals(2 * WORLD + 5, saved.resources().size());
    assertEquals(Map.of("by", "rank 0"), saved.labels());
    assertEquals(WORLD, saved.metrics().size());
    assertEquals(
        Set.of("files/", "manifest.json"), Set.copyOf(backend.children(saved.storageId() + "/")));
    storage.checkpoint(saved.storageId()).verify();
  }

  @Test
  void ranksThatWriteOnePathDifferentlyCommitNothing() throws Exception {
    for (IOException failure :
        launch(
            (run, rank) ->
                assertThrows(
                    IOException.class,
                    () ->
                        run.saveOnAllRanks(
                            1, draft -> draft.write("config", utf8("of " + rank / 2)))))) {
      assertMentions(failure, "Ranks 0 and 2", "config");
    }
    assertEquals(List.of(), listed());
  }

  @Test
  void oneRanksFailureReachesAllAndTheNextSaveCleansUp() throws Exception {
    List<String> ids =
        launch(
            (run, rank) -> {
              Run.Writer writer =
                  draft -> {
                    if (rank == 1) {
                      throw new IOException("out of memory");
                    }
                  };
              assertMentions(
                  assertThrows(IOException.class, () -> run.saveOnAllRanks(1, writer)),
                  "out of memory");
              return saveShards(run, 2);
            });
    assertEquals(Set.copyOf(ids), inRoot());
  }

  @Test
  void aRankThatNeverDeliversIsNamedAndNothingIsCommitted() throws Exception {
    CountDownLatch othersGaveUp = new CountDownLatch(WORLD - 1);
    List<IOException> failures =
        launch(
            Duration.ofSeconds(4),
            (run, rank) -> {
              Run.Writer writer =
                  draft -> {
                    try {
                      assertTrue(rank != 2 || othersGaveUp.await(1, TimeUnit.MINUTES));
                    } catch (InterruptedException e) {
                      throw new InterruptedIOException();
                    }
                    draft.write("shard-" + rank, utf8("late"));
                  };
              IOException failure =
                  assertThrows(IOException.class, () -> run.saveOnAllRanks(1, writer));
              othersGaveUp.countDown();
              return failure;
            });
    failures.forEach(failure -> assertMentions(failure, "Timed out", "rank 2 "));
    assertEquals(Optional.empty(), resumed());
  }

  @Test
  void allRanksFallBackTogetherWhenOneShardIsDamaged() throws Exception {
    List<String> newest =
        launch(
            (run, rank) -> {
              assertEquals("nothing", resumeShard(run, rank));
              saveShards(run, 1);
              return saveShards(run, 2);
            });
    assertEquals(Collections.nCopies(WORLD, "step 2"), launch(ShardingCases::resumeShard));
    Blobs.flipBit(backend, newest.get(0) + "/files/shard-2");
    assertEquals(Collections.nCopies(WORLD, "step 1"), launch(ShardingCases::resumeShard));
  }

  @Test
  void nothingThatAnEarlierLaunchLeftCounts() throws Exception {
    launch((run, rank) -> run.gatherOnAllRanks(utf8("old")));
    CountDownLatch lookedAtOldLaunch = new CountDownLatch(1);
    List<List<byte[]>> gathered =
        together(
            2,
            rank -> {
              FaultyBackend view =
                  view()
                      .before(
                          on(FaultyBackend.Kind.LIST, "ranks/1/"), lookedAtOldLaunch::countDown);
              assertTrue(rank == 1 || lookedAtOldLaunch.await(1, TimeUnit.MINUTES));
              try (Run run = Run.builder(process(view), "job").ranks(Ranks.of(rank, 2)).build()) {
                return run.gatherOnAllRanks(utf8("new " + rank));
              }
            });
    for (List<byte[]> values : gathered) {
      assertEquals(
          List.of("new 0", "new 1"),
          values.stream().map(value -> new String(value, UTF_8)).toList());
    }
  }

  @Test
  void oneRanksWishToStopStopsAllAtTheSameStep() throws Exception {
    List<Integer> stoppedAt =
        launch(
            (run, rank) -> {
              int step = 0;
              Run.Decision wish;
              do {
                wish = ++step >= 5 && rank == 2 ? Run.Decision.STOP : Run.Decision.CONTINUE;
              } while (run.decideOnAllRanks(wish) != Run.Decision.STOP);
              return step;
            });
    assertEquals(1, Set.copyOf(stoppedAt).size(), "steps: " + stoppedAt);
    assertTrue(stoppedAt.get(0) >= 5);
  }
}
