package dev.cairn.protocol;

import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.CorruptCheckpointException;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.testkit.Blobs;
import dev.cairn.testkit.FaultyBackend;
import dev.cairn.testkit.InMemoryBackend;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.Random;
import java.util.SplittableRandom;

/**
 * One store, the processes that use it under one seed, and what must hold after each of them ends.
 */
abstract class World {
  final InMemoryBackend backend = new InMemoryBackend();
  final StorageManager truth = StorageManager.of(FaultyBackend.over(backend).serial());
  final Random random;
  final Interleaving interleaving;
  long kills;
  long commits;

  interface Life {
    void live(StorageManager storage, Interleaving.Client process) throws IOException;
  }

  World(long seed, double killRate) {
    random = new Random(new SplittableRandom(seed).nextLong());
    interleaving = new Interleaving(random, killRate);
  }

  abstract void run() throws Exception;

  abstract void check() throws IOException;

  void process(Life life) throws IOException {
    Interleaving.Client process = interleaving.new Client(backend);
    try (StorageManager storage = StorageManager.of(process.view)) {
      life.live(storage, process);
    } catch (Interleaving.Killed e) {
      kills++;
    } catch (IOException e) {
      assertThat(e)
          .as("nothing was ever damaged")
          .isNotInstanceOf(CorruptCheckpointException.class);
    }
    Thread.interrupted();
    check();
  }

  /**
   * A reader that was killed here is a thread of a process that lives on, so its lease stays good.
   */
  boolean isLeased(String id) {
    return backend.children("_leases/").stream().anyMatch(name -> name.endsWith("." + id));
  }

  static List<String> ids(List<StorageMetadata> checkpoints) {
    return checkpoints.stream().map(StorageMetadata::storageId).toList();
  }

  <T> T any(List<T> choices) {
    return choices.get(random.nextInt(choices.size()));
  }

  /** Cleans up when all have ended, which must leave no mark. */
  void cleanUp() throws IOException {
    truth.planCleanUp(Duration.ZERO).apply();
    List<String> keys = Blobs.keys(backend, "");
    assertThat(keys)
        .as("debris")
        .noneMatch(
            key ->
                key.endsWith("unfinished")
                    && !keys.contains(key.replace("unfinished", "manifest.json")));
  }
}
