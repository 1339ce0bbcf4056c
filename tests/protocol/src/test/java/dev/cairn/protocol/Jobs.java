package dev.cairn.protocol;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.cairn.Checkpoint;
import dev.cairn.Ranks;
import dev.cairn.Run;
import dev.cairn.RunListener;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.StorageOptions;
import dev.cairn.spi.Backend;
import dev.cairn.testkit.FaultyBackend;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.PrintStream;
import java.time.Clock;
import java.time.Duration;
import java.time.Instant;
import java.time.ZoneId;
import java.time.ZoneOffset;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicLong;

/** The steps that the tests of a job's survival share. */
final class Jobs {
  private Jobs() {}

  /** A clock that moves only when it is told to. */
  static final class ManualClock extends Clock {
    private final AtomicLong millis = new AtomicLong(1_800_000_000_000L);

    void advance(Duration time) {
      millis.addAndGet(time.toMillis());
    }

    @Override
    public Instant instant() {
      return Instant.ofEpochMilli(millis.incrementAndGet());
    }

    @Override
    public ZoneId getZone() {
      return ZoneOffset.UTC;
    }

    @Override
    public Clock withZone(ZoneId zone) {
      return this;
    }
  }

  /** Remembers what it hears. */
  static final class Diary implements RunListener {
    final List<String> lines = new CopyOnWriteArrayList<>();
    volatile Duration lag = Duration.ZERO;

    boolean has(String start) {
      return lines.stream().anyMatch(line -> line.startsWith(start));
    }

    @Override
    public void saved(StorageMetadata checkpoint, Duration took) {
      lines.add("saved " + checkpoint.step().orElseThrow());
    }

    @Override
    public void saveFailed(Exception failure, Duration sinceLastCommit) {
      lines.add("failed");
    }

    @Override
    public void dropped(long step) {
      lines.add("dropped " + step);
    }

    @Override
    public void resumed(StorageMetadata checkpoint) {
      lines.add("resumed " + checkpoint.step().orElseThrow());
    }

    @Override
    public void startedFresh() {
      lines.add("fresh");
    }

    @Override
    public void passedOver(String storageId, String reason) {
      lines.add("passed " + storageId);
    }

    @Override
    public void deleted(String storageId, String location) {
      lines.add("deleted " + storageId);
    }

    @Override
    public void mirrorLag(Duration newLag) {
      lag = newLag;
    }

    @Override
    public void mirrorFailed(Exception failure) {
      lines.add("mirror failed: " + failure.getMessage());
    }
  }

  static StorageManager open(Backend backend) {
    return StorageManager.of(backend);
  }

  static StorageManager open(Backend backend, Clock clock) {
    return StorageManager.of(backend, StorageOptions.defaults().withClock(clock));
  }

  static Run.Builder job(StorageManager storage) {
    return Run.builder(storage, "job").ranks(Ranks.single());
  }

  static Run.Writer state(long step) {
    return draft -> draft.write("state", ("step " + step).getBytes(UTF_8));
  }

  static String save(Run run, long step) throws IOException {
    return run.save(step, state(step)).metadata().orElseThrow().storageId();
  }

  static String stateOf(Checkpoint checkpoint) throws IOException {
    return new String(checkpoint.readAllBytes("state"), UTF_8);
  }

  static List<Long> steps(Backend backend) throws IOException {
    try (StorageManager storage = open(backend)) {
      return storage.list().stream().map(each -> each.step().orElseThrow()).toList();
    }
  }

  static void untilItCrashes(FaultyBackend view, FaultyBackend.Hook work) throws IOException {
    try {
      work.run();
    } catch (IOException e) {
      if (!view.hasCrashed()) {
        throw e;
      }
    }
  }

  static String logOf(FaultyBackend.Hook work) throws IOException {
    PrintStream usual = System.err;
    ByteArrayOutputStream log = new ByteArrayOutputStream();
    System.setErr(new PrintStream(log, true, UTF_8));
    try {
      work.run();
    } finally {
      System.setErr(usual);
    }
    return log.toString(UTF_8);
  }

  /** Waits for a condition. The test's own time-out ends a wait that is in vain. */
  static void until(Callable<Boolean> condition) throws Exception {
    while (!condition.call()) {
      Thread.sleep(5);
    }
  }
}
