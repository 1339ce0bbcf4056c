package dev.cairn.protocol;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.Checkpoint;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.Preemption;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.SaveResult;
import dev.cairn.StaleWriterException;
import dev.cairn.StorageManager;
import dev.cairn.spi.Backend;
import dev.cairn.testkit.FaultyBackend;
import dev.cairn.testkit.InMemoryBackend;
import java.io.Closeable;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletionStage;

/**
 * Writers that tolerate outages and keep a mirror, on one machine or on two with a first store
 * each. Either store goes away for a while, and a first store may be lost between two starts.
 */
final class OutagesWorld extends World {
  private final Jobs.ManualClock clock = new Jobs.ManualClock();
  private final List<InMemoryBackend> disks =
      new ArrayList<>(List.of(new InMemoryBackend(), new InMemoryBackend()));
  private final RetentionPolicy policy;

  /** The newest commit that has returned on each first store. */
  private final Map<Backend, String> returned = new HashMap<>();

  private String mirrored = "";

  OutagesWorld(long seed) {
    super(seed, 0.007);
    policy = RetentionPolicy.last(1 + random.nextInt(2));
  }

  /** Leaves out the suffix, in which a copy may differ. What is left sorts as text. */
  private static String place(String id) {
    return id.substring(0, id.indexOf("-step"));
  }

  @Override
  void run() throws Exception {
    int other = random.nextInt(2);
    Interleaving.Actor twice =
        () -> {
          live(0);
          if (random.nextInt(3) == 0) {
            disks.set(0, new InMemoryBackend());
          }
          live(0);
        };
    Interleaving.Actor rival =
        () -> {
          interleaving.await(() -> commits > 0 || random.nextInt(10) == 0);
          live(other);
        };
    interleaving.run(List.of(twice, rival));
  }

  private void live(int machine) throws Exception {
    Writer writer = new Writer(disks.get(machine));
    try {
      try (Closeable unused = writer.relay::end) {
        writer.live();
      }
    } catch (Interleaving.Killed e) {
      kills++;
    } catch (StaleWriterException e) {
      assertThat(e).hasMessageNotContaining("vanished");
    } catch (IOException e) {
      assertThat(e)
          .as("nothing was ever damaged")
          .isNotInstanceOf(CorruptCheckpointException.class);
      assertThat(writer.resumed && !writer.first.isDead())
          .as("no outage ends a job: %s", e)
          .isFalse();
    }
    check();
  }

  private final class Writer {
    final Relay relay = new Relay(random);
    final InMemoryBackend disk;
    final Interleaving.Client first;
    final Interleaving.Client second = interleaving.new Client(backend);
    final int saves = 1 + random.nextInt(3);
    final String ownBefore;
    final String mirroredBefore = mirrored;
    final Preemption death = Preemption.on(Set.of()).grace(Duration.ofNanos(1));
    volatile boolean resumed;

    Writer(InMemoryBackend disk) {
      this.disk = disk;
      this.ownBefore = returned.getOrDefault(disk, "");
      this.first = interleaving.new Client(disk);
      for (Interleaving.Client client : List.of(first, second)) {
        int begins = random.nextInt(client == second && random.nextInt(4) == 0 ? 4 : 120);
        int ends = begins + random.nextInt(5);
        client.view.always(
            operation -> {
              boolean away = operation.number() > begins && operation.number() <= ends;
              client.failures += away ? 1 : 0;
              return away;
            },
            FaultyBackend.Fault.FAIL);
        // A kill takes all threads, and ends their waits.
        client.onKill =
            () -> {
              first.kill();
              second.kill();
              death.request("killed");
            };
      }
    }

    void live() throws IOException {
      String last = "";
      try (StorageManager store = Jobs.open(relay.view(Backend.class, first.view, false), clock);
          StorageManager mirror = Jobs.open(relay.view(Backend.class, second.view, true), clock);
          Run run =
              Jobs.job(store)
                  .retain(policy)
                  .mirror(mirror, policy)
                  .tolerateOutages(Duration.ofDays(1))
                  .build()) {
        run.heed(death);
        String found = run.resume(OutagesWorld::load).orElse("");
        relay.call(false, () -> checkResumed(found));
        try {
          for (int step = 0; step < saves; step++) {
            Run.Writer writer = draft -> draft.write("a", place(draft.storageId()).getBytes(UTF_8));
            SaveResult result = step % 2 == 0 ? run.save(step, writer) : awaited(run, step, writer);
            String saved = place(result.metadata().orElseThrow().storageId());
            relay.call(false, () -> noteCommit(saved));
            last = saved;
          }
        } finally {
          relay.holdSlowRequests(false);
        }
      }
      String closedWith = last;
      relay.call(
          false,
          () -> {
            check();
            assertThat(first.isDead() || mirrored.compareTo(closedWith) >= 0)
                .as("close waits for the mirror")
                .isTrue();
            return true;
          });
    }

    private SaveResult awaited(Run run, int step, Run.Writer writer) throws IOException {
      CompletionStage<SaveResult> result = run.saveInBackground(step, writer);
      run.awaitSave();
      SaveResult ended = result.toCompletableFuture().join();
      if (ended.skipped() && death.isRequested()) {
        throw new Interleaving.Killed();
      }
      return ended;
    }

    private boolean checkResumed(String found) {
      assertThat(found).as("what the first store had").isGreaterThanOrEqualTo(ownBefore);
      assertThat(found.isEmpty() && !mirroredBefore.isEmpty()).as("a start from nothing").isFalse();
      // A start gives each request to the mirror four tries.
      if (second.failures < 4 && !first.isDead()) {
        assertThat(found).as("what the mirror had").isGreaterThanOrEqualTo(mirroredBefore);
      }
      resumed = true;
      relay.holdSlowRequests(true);
      return true;
    }

    private long noteCommit(String saved) {
      assertThat(saved)
          .as("the newest writer wins")
          .isGreaterThan(mirroredBefore)
          .isGreaterThan(ownBefore);
      returned.merge(disk, saved, (one, other) -> Collections.max(List.of(one, other)));
      return ++commits;
    }
  }

  private static String load(Checkpoint checkpoint) throws IOException {
    String place = place(checkpoint.metadata().storageId());
    assertThat(checkpoint.readAllBytes("a")).asString(UTF_8).isEqualTo(place);
    return place;
  }

  @Override
  void check() throws IOException {
    String newest = "";
    for (String id : ids(truth.list())) {
      newest = load(truth.checkpoint(id));
    }
    assertThat(newest).as("the newest in the mirror").isGreaterThanOrEqualTo(mirrored);
    mirrored = newest;
  }
}
