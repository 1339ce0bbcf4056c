package dev.cairn.protocol;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StorageOptions;
import dev.cairn.StoreScope;
import dev.cairn.protocol.Jobs.ManualClock;
import dev.cairn.spi.Backend;
import dev.cairn.testkit.Blobs;
import dev.cairn.testkit.InMemoryBackend;
import java.io.IOException;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Proxy;
import java.nio.file.AccessDeniedException;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Predicate;
import org.junit.jupiter.api.Test;

/** A store that keeps each blob for some days, as a bucket with a retention policy does. */
class LockedStoreTest {
  private static final Duration PERIOD = Duration.ofDays(1);

  private final ManualClock clock = new ManualClock();
  private final InMemoryBackend memory = new InMemoryBackend();
  private final Map<String, Instant> written = new ConcurrentHashMap<>();
  private final AtomicInteger deletes = new AtomicInteger();
  private volatile Predicate<String> locked =
      key -> written.get(key).plus(PERIOD).isAfter(clock.instant());

  private StorageManager open() {
    InvocationHandler lock =
        (proxy, method, arguments) -> {
          switch (method.getName()) {
            case "write" -> written.put((String) arguments[0], clock.instant());
            case "createIfAbsent" -> written.putIfAbsent((String) arguments[0], clock.instant());
            case "delete" -> delete((Collection<?>) arguments[0]);
            default -> {}
          }

          try {
            return method.invoke(memory, arguments);
          } catch (InvocationTargetException e) {
            throw e.getCause();
          }
        };
    return StorageManager.of(
        (Backend)
            Proxy.newProxyInstance(
                getClass().getClassLoader(), new Class<?>[] {Backend.class}, lock),
        StorageOptions.defaults().withClock(clock));
  }

  private void delete(Collection<?> keys) throws IOException {
    for (Object each : keys) {
      String key = (String) each;
      deletes.incrementAndGet();
      if (written.containsKey(key) && locked.test(key)) {
        throw new AccessDeniedException(null, null, "a retention policy keeps " + key);
      }
      written.remove(key);
      memory.delete(List.of(key));
    }
  }

  private List<String> keys(String part) throws IOException {
    return Blobs.keys(memory, "").stream().filter(key -> key.contains(part)).toList();
  }

  private static String save(Run run, int step) throws IOException {
    return run.save(step, draft -> draft.write("state", new byte[1]))
        .metadata()
        .orElseThrow()
        .storageId();
  }

  @Test
  void retentionLeavesNoNoteAndAsksOnceForEachCheckpointWhichCanStillBePinned() throws IOException {
    try (StorageManager storage = open();
        Run run = Run.builder(storage, "job").retain(RetentionPolicy.last(1)).build()) {
      String first = save(run, 0);
      for (int step = 1; step < 10; step++) {
        save(run, step);
      }
      assertThat(deletes)
          .as("a mark for each save, and a probe for each that should go")
          .hasValue(19);
      assertThat(storage.list()).hasSize(10);
      assertThat(keys("/notes/")).isEmpty();
      storage.pin(first);
    }
  }

  @Test
  void checkpointsGoOnceTheyAreOldEnoughAndNothingOfThemStays() throws IOException {
    List<String> ids = new ArrayList<>();
    for (int day = 0; day < 8; day++) {
      try (StorageManager storage = open();
          Run run = Run.builder(storage, "job").retain(RetentionPolicy.last(1)).build()) {
        ids.add(save(run, day));
        assertThat(storage.list()).hasSize(Math.min(day + 1, 2));
      }
      clock.advance(PERIOD);
    }
    for (String id : ids.subList(0, 5)) {
      assertThat(keys(id)).allMatch(key -> key.contains("/history/"));
    }
  }

  @Test
  void aDeletionOnRequestNamesTheCauseAndChangesNothingHoweverOftenItIsTried() throws IOException {
    locked = key -> false;
    try (StorageManager storage = open();
        StoreScope scope = storage.storePath("a")) {
      scope.write("state", new byte[1]).commit();
    }
    List<String> before = keys("a/");

    locked = key -> true;
    for (int tries = 0; tries < 3; tries++) {
      try (StorageManager storage = open()) {
        assertThatThrownBy(() -> storage.delete("a"))
            .hasMessageContainingAll("/a stays as it is", "a retention policy keeps");
      }
    }
    assertThat(keys("a/")).isEqualTo(before);
    assertThat(keys("_probes/")).hasSize(2);

    try (StorageManager storage = open()) {
      assertThat(storage.diagnose())
          .filteredOn(finding -> !finding.passed())
          .singleElement()
          .asString()
          .contains("delete", "a retention policy keeps");
      assertThat(keys("_doctor/")).hasSize(1);

      locked = key -> false;
      assertThat(storage.delete("a")).isTrue();
      assertThat(keys("")).hasSize(1).allMatch(key -> key.startsWith("_doctor/"));
    }
  }

  @Test
  void aHoldOnOneManifestLeavesItsCheckpointAsItWas() throws IOException {
    locked = key -> key.matches(".*step0.*/manifest.json");
    try (StorageManager storage = open();
        Run run = Run.builder(storage, "job").retain(RetentionPolicy.last(1)).build()) {
      String held = save(run, 0);
      save(run, 1);
      save(run, 2);
      assertThat(storage.list()).map(kept -> kept.step().orElseThrow()).containsExactly(0L, 2L);
      assertThat(keys("/notes/")).isEmpty();
      storage.pin(held);
    }
  }
}
