package dev.cairn.protocol;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.Checkpoint;
import dev.cairn.Collective;
import dev.cairn.CommitUnknownException;
import dev.cairn.Finding;
import dev.cairn.Ranks;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StaleWriterException;
import dev.cairn.spi.BlobInfo;
import dev.cairn.testkit.FaultyBackend.Fault;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import java.util.stream.Stream;

/** Two launches of two to four ranks, which save together, with slow ranks and a clean-up. */
final class RanksWorld extends World {
  private enum Verdict {
    SAVED,
    FAILED,
    UNKNOWN
  }

  private final int size = 2 + random.nextInt(3);
  private final boolean throughStore = random.nextInt(4) == 0;
  private final Map<String, Set<Verdict>> verdicts = new HashMap<>();
  private final Set<String> announced = new HashSet<>();
  private String newestSaved = "";

  /**
   * The ranks that are started together, with a collective that fails when one of them has ended.
   */
  private final class Launch {
    final Map<Integer, Map<Integer, byte[]>> rounds = new HashMap<>();
    boolean broken;
    boolean chiefEnded;

    Collective collective(int rank) {
      AtomicInteger calls = new AtomicInteger();
      return value -> {
        Map<Integer, byte[]> round =
            rounds.computeIfAbsent(calls.incrementAndGet(), unused -> new TreeMap<>());
        round.put(rank, value);
        interleaving.await(() -> broken || round.size() == size);
        if (round.size() < size) {
          throw new IOException("A rank is missing");
        }
        return List.copyOf(round.values());
      };
    }
  }

  private final Launch first = new Launch();
  private final Launch second = new Launch();

  RanksWorld(long seed) {
    super(seed, 0.002);
  }

  @Override
  void run() throws Exception {
    boolean overlap = random.nextInt(3) == 0;
    List<Interleaving.Actor> actors = new ArrayList<>();
    for (int i = 0; i < size; i++) {
      int rank = i;
      actors.add(() -> rank(first, rank));
      actors.add(
          () -> {
            while (!interleaving.await(
                () -> first.chiefEnded || (overlap && !verdicts.isEmpty()))) {
              // A time-out is for those who wait in the library, unless they are all gone.
            }
            rank(second, rank);
          });
    }
    actors.add(
        () -> {
          interleaving.await(() -> !verdicts.isEmpty() && random.nextInt(8) == 0);
          process((storage, process) -> storage.planCleanUp(Duration.ZERO).apply());
        });
    interleaving.run(actors);

    assertThat(truth.verifyAll()).as("debris is not damage").allMatch(Finding::passed);
    try (Run run = Run.builder(truth, "job").ranks(Ranks.single()).build()) {
      assertThat(run.resume(this::load).orElse("")).isGreaterThanOrEqualTo(newestSaved);
      run.save(0, draft -> draft.write("state", new byte[1]));
    }
    cleanUp();
    assertThat(backend.names(""))
        .as("debris is removed")
        .containsExactlyInAnyOrderElementsOf(
            Stream.concat(Stream.of("_writers"), ids(truth.list()).stream()).toList());
  }

  private void rank(Launch launch, int rank) throws IOException {
    process(
        (storage, process) -> {
          process.polls = true;
          Run.Builder builder =
              Run.builder(storage, "job")
                  .ranks(Ranks.of(rank, size))
                  .rankTimeout(Duration.ofDays(1))
                  .retain(RetentionPolicy.last(1));
          try (Run run =
              (throughStore ? builder : builder.collective(launch.collective(rank))).build()) {
            String before = newestSaved;
            Optional<String> resumed = run.resumeOnAllRanks(this::load);
            assertThat(resumed.orElse(""))
                .as("what was resumed")
                .isGreaterThanOrEqualTo(rank == 0 ? before : "");
            for (int step = 1; step <= 2; step++) {
              save(run, launch, step, process);
            }
          } finally {
            launch.broken = true;
            launch.chiefEnded |= rank == 0;
          }
        });
  }

  private void save(Run run, Launch launch, int step, Interleaving.Client process)
      throws IOException {
    int rank = run.ranks().rank();
    AtomicReference<String> id = new AtomicReference<>("");
    Run.Writer writer =
        draft -> {
          id.set(draft.storageId());
          verdicts.putIfAbsent(id.get(), new HashSet<>());
          boolean slow = launch == first && rank > 0 && random.nextInt(10) == 0;
          if (slow) {
            interleaving.await(() -> second.chiefEnded);
          }
          draft.write("shard-" + rank, id.get().getBytes(UTF_8));
          if (slow && random.nextBoolean()) {
            process.kill();
          } else if (rank == 0 && random.nextInt(12) == 0) {
            process.view.always(operation -> operation.key().endsWith("manifest.json"), Fault.FAIL);
          }
        };
    process.onTimeOut =
        () ->
            assertThat(announced)
                .as(
                    "no rank waits for a verdict that the chief has reached, in %s",
                    backend.walk("").stream().map(BlobInfo::key).toList())
                .doesNotContain(id.get());
    Verdict verdict;
    IOException failure = null;
    try {
      run.saveOnAllRanks(step, writer);
      verdict = Verdict.SAVED;
    } catch (IOException e) {
      failure = e;
      boolean replacedAfter =
          e instanceof StaleWriterException && e.getMessage().contains("was committed, but");
      verdict =
          e instanceof CommitUnknownException
              ? Verdict.UNKNOWN
              : replacedAfter ? Verdict.SAVED : Verdict.FAILED;
    }
    process.onTimeOut = () -> {};
    if (!id.get().isEmpty()) {
      verdicts.get(id.get()).add(verdict);
      if (rank == 0 && process.failures == 0) {
        announced.add(id.get());
      }
    }
    if (verdict == Verdict.SAVED) {
      newestSaved = Collections.max(List.of(newestSaved, id.get()));
      commits += rank == 0 ? 1 : 0;
    }
    if (failure != null) {
      throw failure;
    }
  }

  private String load(Checkpoint checkpoint) throws IOException {
    String id = checkpoint.metadata().storageId();
    for (int rank = 0; rank < size; rank++) {
      assertThat(checkpoint.readAllBytes("shard-" + rank)).asString(UTF_8).isEqualTo(id);
    }
    return id;
  }

  @Override
  void check() throws IOException {
    List<String> listed = ids(truth.list());
    for (String id : listed) {
      load(truth.checkpoint(id));
    }
    assertThat(listed.stream().max(Comparator.naturalOrder()).orElse(""))
        .as("the newest that any rank saw saved")
        .isGreaterThanOrEqualTo(newestSaved);
    verdicts.forEach(
        (id, said) ->
            assertThat(
                    said.contains(Verdict.FAILED)
                        && (said.contains(Verdict.SAVED) || listed.contains(id)))
                .as("the ranks reach one verdict on %s, but said %s", id, said)
                .isFalse());
  }
}
