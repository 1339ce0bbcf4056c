package dev.cairn.protocol;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import dev.cairn.Ranks;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.spi.Backend;
import dev.cairn.testkit.InMemoryBackend;
import java.io.IOException;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Proxy;
import java.nio.file.NoSuchFileException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import java.util.function.IntFunction;
import java.util.regex.Pattern;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/**
 * Ranks that agree through the store: in a crowd, with large values, and where absence is cached.
 */
@Timeout(120)
class ManyRanksTest {
  private final InMemoryBackend backend = new InMemoryBackend();

  private interface Rank<T> {
    T run(Run run) throws Exception;
  }

  private static <T> List<T> launch(int size, IntFunction<Backend> views, Rank<T> work)
      throws Exception {
    ExecutorService threads = Executors.newCachedThreadPool();
    try {
      List<Future<T>> ranks =
          IntStream.range(0, size)
              .mapToObj(
                  rank ->
                      threads.submit(
                          () -> {
                            try (StorageManager storage = Jobs.open(views.apply(rank));
                                Run run =
                                    Run.builder(storage, "job")
                                        .ranks(Ranks.of(rank, size))
                                        .rankTimeout(Duration.ofSeconds(30))
                                        .build()) {
                              return work.run(run);
                            }
                          }))
              .toList();
      List<T> results = new ArrayList<>();
      for (Future<T> rank : ranks) {
        results.add(rank.get());
      }
      return results;
    } finally {
      threads.shutdownNow();
    }
  }

  private static StorageMetadata saveShard(Run run) throws IOException {
    return run.saveOnAllRanks(1, draft -> draft.write("shard-" + run.ranks().rank(), new byte[1]))
        .metadata()
        .orElseThrow();
  }

  /** A view that tells a listener of each call to the backend, and lets it replace the result. */
  private static Backend watched(Backend backend, InvocationHandler handler) {
    return (Backend)
        Proxy.newProxyInstance(
            Backend.class.getClassLoader(),
            new Class<?>[] {Backend.class},
            (proxy, method, arguments) -> {
              try {
                return handler.invoke(backend, method, arguments);
              } catch (InvocationTargetException e) {
                throw e.getCause();
              }
            });
  }

  @Test
  void onlyTheChiefListsAnEntryForEveryRank() throws Exception {
    AtomicInteger longest = new AtomicInteger();
    Backend others =
        watched(
            backend,
            (real, method, arguments) -> {
              Object result = method.invoke(real, arguments);
              if (result instanceof List<?> names) {
                longest.accumulateAndGet(names.size(), Math::max);
              }
              return result;
            });
    List<StorageMetadata> saved =
        launch(100, rank -> rank == 0 ? backend : others, ManyRanksTest::saveShard);

    assertThat(saved).containsOnly(saved.get(0));
    assertThat(saved.get(0).resources()).hasSize(100);
    assertThat(longest).hasValueBetween(1, 4);
    assertThat(backend.walk(saved.get(0).storageId() + "/ranks/")).isEmpty();
  }

  @Test
  void aCrowdHearsOfOneRanksFailure() throws Exception {
    Run.Writer failing =
        draft -> {
          throw new IOException("out of luck");
        };
    assertThat(
            launch(
                40,
                rank -> backend,
                run ->
                    catchThrowable(
                        () ->
                            run.saveOnAllRanks(
                                1, run.ranks().rank() == 7 ? failing : draft -> {}))))
        .allSatisfy(failure -> assertThat(failure).hasMessageContaining("out of luck"));
  }

  @Test
  @Tag("large")
  void largeValuesArriveUpToALimitThatEveryRankNames() throws Exception {
    byte[] large = new byte[35 << 20];
    byte[] tooLarge = new byte[(256 << 20) + 1];
    launch(
        2,
        rank -> backend,
        run -> {
          assertThat(run.gatherOnAllRanks(large))
              .extracting(value -> value.length)
              .containsExactly(large.length, large.length);
          assertThatThrownBy(
                  () -> run.gatherOnAllRanks(run.ranks().isChief() ? new byte[0] : tooLarge))
              .hasMessageContaining("more than 256 MiB");
          return saveShard(run);
        });
  }

  /**
   * As an NFS client does, it remembers what it did not find until it lists the directory above.
   */
  private Backend cachingAbsence() {
    Set<String> absent = ConcurrentHashMap.newKeySet();
    return watched(
        backend,
        (real, method, arguments) -> {
          String call = method.getName();
          String key = arguments != null && arguments[0] instanceof String text ? text : "";
          boolean lists = call.equals("children") || call.equals("names");
          if (!lists && !call.equals("read")) {
            absent.removeIf(key::startsWith);
            return method.invoke(real, arguments);
          }
          // It is the first segment that does not exist which is remembered.
          for (int end = 0; end < key.length() && absent.stream().noneMatch(key::startsWith); ) {
            int start = end;
            end = key.indexOf('/', start) < 0 ? key.length() : key.indexOf('/', start) + 1;
            if (!backend.children(key.substring(0, start)).contains(key.substring(start, end))) {
              absent.add(key.substring(0, end));
            }
          }
          if (absent.stream().anyMatch(key::startsWith)) {
            if (lists) {
              return List.of();
            }
            throw new NoSuchFileException(key);
          }
          absent.removeIf(name -> lists && name.matches(Pattern.quote(key) + "[^/]+/?"));
          return method.invoke(real, arguments);
        });
  }

  @ParameterizedTest
  @ValueSource(ints = {3, 40})
  void ranksThatRememberAbsenceStillMeet(int size) throws Exception {
    launch(
        size,
        rank -> cachingAbsence(),
        run -> {
          for (int late = 0; late < 2; late++) {
            long pause = run.ranks().rank() == late ? 200 : 0;
            Thread.sleep(pause);
            run.gatherOnAllRanks(new byte[100]);
            run.saveOnAllRanks(
                late,
                draft -> {
                  LockSupport.parkNanos(1_000_000 * (200 - pause));
                  draft.write("rank" + run.ranks().rank(), new byte[1]);
                });
          }
          return true;
        });
    assertThat(Jobs.steps(backend)).containsExactly(0L, 1L);
  }
}
