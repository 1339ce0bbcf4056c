package dev.cairn.testkit.internal;

import static dev.cairn.RetentionPolicy.last;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import dev.cairn.CommitUnknownException;
import dev.cairn.Finding;
import dev.cairn.Ranks;
import dev.cairn.Run;
import dev.cairn.StaleWriterException;
import dev.cairn.spi.Backend;
import dev.cairn.testkit.FaultyBackend;
import dev.cairn.testkit.FaultyBackend.Fault;
import dev.cairn.testkit.FaultyBackend.Kind;
import java.io.IOException;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.Future;
import org.junit.jupiter.api.Test;

/**
 * Two ranks reach one verdict, and reach it soon, when one of them is slow, cut off or restarted.
 */
public abstract class RankFaultCases extends Cases {
  protected RankFaultCases(Callable<Backend> factory) {
    super(factory);
  }

  private Run open(FaultyBackend view, int rank, Duration timeout) throws IOException {
    return Run.builder(process(view), "job").ranks(Ranks.of(rank, 2)).rankTimeout(timeout).build();
  }

  private Run open(FaultyBackend view, int rank) throws IOException {
    return open(view, rank, Duration.ofHours(1));
  }

  private static String saveShard(Run run) throws IOException {
    return idOf(
        run.saveOnAllRanks(1, draft -> draft.write("shard-" + run.ranks().rank(), utf8("x"))));
  }

  private static List<String> gather(Run run, String value) throws IOException {
    return run.gatherOnAllRanks(utf8(value)).stream()
        .map(bytes -> new String(bytes, UTF_8))
        .toList();
  }

  @Test
  void aSlowRanksFileInASweptSaveIsDebris() throws Exception {
    FaultyBackend slow = view().once(on(Kind.WRITE, "shard-1"), Fault.STALL);
    Future<?> late =
        inBackground(
            () ->
                assertMentions(
                    assertThrows(IOException.class, () -> saveShard(open(slow, 1))),
                    "was not committed"));
    // The chief's wait for the shard ends in a failure, as it does at the time-out.
    FaultyBackend chief = view().before(on(Kind.WRITE, "shard-0"), slow::awaitStall);
    chief.always(
        operation -> operation.key().startsWith("job-") && operation.key().endsWith("/ranks/"),
        Fault.FAIL);
    assertThrows(IOException.class, () -> saveShard(open(chief, 0)));
    try (Run next = run(storage, last(1))) {
      save(next, 2);
      slow.release();
      late.get();
      assertEquals(2, inRoot().size());
      assertEquals(List.of(true), storage.verifyAll().stream().map(Finding::passed).toList());
      assertEquals(Set.of(save(next, 3)), inRoot());
    }
  }

  @Test
  void aRankWhoseLookAtTheManifestFailsLooksAgain() throws Exception {
    FaultyBackend follower = view().once(on(Kind.READ, "manifest.json"), Fault.FAIL);
    List<String> ids = together(2, rank -> saveShard(open(rank == 0 ? view() : follower, rank)));
    assertEquals(Collections.nCopies(2, listed().get(0)), ids);
  }

  @Test
  void aRankThatCannotSeeTheOutcomeSaysThatItIsUnknown() throws Exception {
    FaultyBackend follower = view().always(on(Kind.READ, "manifest.json"), Fault.FAIL);
    Future<?> chief = inBackground(() -> saveShard(open(view(), 0)));
    assertThrows(CommitUnknownException.class, () -> saveShard(open(follower, 1)));
    chief.get();
    assertEquals(1, listed().size());
  }

  @Test
  void aRankWhoseReceiptArrivesUnconfirmedFollowsTheChief() throws Exception {
    FaultyBackend follower =
        view()
            .always(on(Kind.CREATE, "1.json"), Fault.LOSE_REPLY)
            .always(on(Kind.READ, "1.json"), Fault.FAIL)
            .always(on(Kind.CREATE, "1.failed"), Fault.FAIL);
    List<String> ids = together(2, rank -> saveShard(open(rank == 0 ? view() : follower, rank)));
    assertEquals(Collections.nCopies(2, listed().get(0)), ids);
  }

  @Test
  void allRanksHearAtOnceThatTheChiefsCommitIsUnknown() throws Exception {
    FaultyBackend chief = view().always(on(Kind.CREATE, "manifest.json"), Fault.FAIL);
    for (IOException heard :
        together(
            2,
            rank ->
                assertThrows(
                    CommitUnknownException.class,
                    () -> saveShard(open(rank == 0 ? chief : view(), rank))))) {
      assertMentions(heard, "Nothing was deleted");
    }
  }

  @Test
  void aRankThatWaitsFromAnEarlierLaunchGivesWayToItsSuccessor() throws Exception {
    FaultyBackend earlier = view().once(on(Kind.LIST, "_writers/job/"), Fault.STALL);
    Future<?> stopped =
        inBackground(
            () ->
                assertThrows(
                    StaleWriterException.class, () -> gather(open(earlier, 1), "earlier")));
    earlier.awaitStall();
    FaultyBackend later = view().once(on(Kind.LIST, "_writers/job/"), Fault.STALL);
    Future<?> joined = inBackground(() -> gather(open(later, 1), "later"));
    later.awaitStall();
    Future<?> chief =
        inBackground(
            () -> assertEquals(List.of("chief", "later"), gather(open(view(), 0), "chief")));
    earlier.release();
    stopped.get();
    later.release();
    joined.get();
    chief.get();
  }

  @Test
  void aRankThatIsRestartedBeforeTheChiefMeetsItIsAdmitted() throws Exception {
    try (Run chief = open(view(), 0)) {
      FaultyBackend dying = view().once(on(Kind.LIST, "ranks/1/"), Fault.CRASH);
      assertThrows(IOException.class, () -> gather(open(dying, 1), "dead"));
      FaultyBackend restarted = view().once(on(Kind.LIST, "ranks/1/"), Fault.STALL);
      Future<?> joined = inBackground(() -> gather(open(restarted, 1), "restarted"));
      restarted.awaitStall();
      restarted.release();
      assertEquals(List.of("chief", "restarted"), gather(chief, "chief"));
      joined.get();
    }
  }

  @Test
  void aRankThatIsRestartedLaterStopsTheChiefAndJoinsTheNextOne() throws Exception {
    try (Run chief = open(view(), 0, Duration.ofMinutes(1))) {
      together(2, rank -> gather(rank == 0 ? chief : open(view(), 1), "first"));
      Future<?> restarted = inBackground(() -> gather(open(view(), 1), "restarted"));
      assertMentions(
          assertThrows(StaleWriterException.class, () -> gather(chief, "alone")),
          "Rank 1",
          "started again");
      assertEquals(List.of("next", "restarted"), gather(open(view(), 0), "next"));
      restarted.get();
    }
  }

  @Test
  void theOrderOfOpeningDecidesWhichProcessOfARankIsTheNewer() throws Exception {
    try (Run earlier = open(view(), 1);
        Run later = open(view(), 1)) {
      assertThrows(StaleWriterException.class, () -> gather(earlier, "earlier"));
      assertEquals(
          List.of("0", "1"),
          together(2, rank -> gather(rank == 0 ? open(view(), 0) : later, "" + rank)).get(0));
    }
  }

  @Test
  void ranksMeetAgainAfterOneWasTooLate() throws Exception {
    try (Run chief = open(view(), 0, Duration.ofSeconds(3));
        Run other = open(view(), 1)) {
      together(2, rank -> gather(rank == 0 ? chief : other, "first"));
      assertMentions(assertThrows(IOException.class, () -> gather(chief, "alone")), "Timed out");
      assertMentions(assertThrows(IOException.class, () -> gather(other, "late")), "rank 1");
      assertEquals(
          List.of("0", "1"),
          together(2, rank -> gather(rank == 0 ? chief : other, "" + rank)).get(1));
    }
  }

  @Test
  void aChiefThatWaitsForAShardNoticesThatItsRankWasRestarted() throws Exception {
    FaultyBackend dying = view().once(on(Kind.WRITE, "shard-1"), Fault.CRASH);
    Future<?> restarted =
        inBackground(
            () -> {
              assertThrows(IOException.class, () -> saveShard(open(dying, 1)));
              gather(open(view(), 1), "restarted");
            });
    assertMentions(
        assertThrows(
            StaleWriterException.class, () -> saveShard(open(view(), 0, Duration.ofMinutes(1)))),
        "Rank 1");
    gather(open(view(), 0), "next");
    restarted.get();
  }

  @Test
  void ranksInDifferentCallsAreToldSo() throws Exception {
    Future<?> other =
        inBackground(
            () ->
                assertMentions(
                    assertThrows(IOException.class, () -> gather(open(view(), 1), "1")),
                    "out of step",
                    "gatherOnAllRanks"));
    assertMentions(
        assertThrows(IOException.class, () -> saveShard(open(view(), 0))),
        "out of step",
        "saveOnAllRanks");
    other.get();
  }
}
