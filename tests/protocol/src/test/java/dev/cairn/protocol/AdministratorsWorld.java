package dev.cairn.protocol;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.Plan;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.StoreScope;
import dev.cairn.spi.Transfers;
import dev.cairn.testkit.Blobs;
import dev.cairn.testkit.FaultyBackend;
import dev.cairn.testkit.InMemoryBackend;
import java.io.IOException;
import java.time.Duration;
import java.util.HashSet;
import java.util.HexFormat;
import java.util.List;
import java.util.Set;

/**
 * Four administrators who pin, unpin and delete one checkpoint, and a copy that races a clean-up.
 */
final class AdministratorsWorld extends World {
  private static final String CONTESTED = "contested";
  private static final List<String> ORIGINALS = List.of("job-e000001-000001-step1-abcd", "plain");
  private static final String NOTE = "/notes/from-the-future";

  private final InMemoryBackend sourceBackend = new InMemoryBackend();
  private final StorageManager source =
      StorageManager.of(FaultyBackend.over(sourceBackend).serial());
  private final Set<String> copied = new HashSet<>();
  private int sweepsCutShort;
  private int unpinsBegun;
  private int unpinsEnded;
  private boolean pinHolds = true;

  AdministratorsWorld(long seed) {
    super(seed, 0.01);
  }

  @Override
  void run() throws Exception {
    store(truth, CONTESTED);
    truth.pin(CONTESTED);
    for (String id : ORIGINALS) {
      store(source, id);
      addFutureParts(id);
    }
    Interleaving.Actor unpin = () -> process(this::unpin);
    Interleaving.Actor delete = () -> repeat((storage, process) -> storage.delete(CONTESTED));
    Interleaving.Actor pin =
        () -> {
          interleaving.await(() -> unpinsEnded == 2 || random.nextInt(20) == 0);
          repeat(this::pin);
        };
    Interleaving.Actor sweep = () -> repeat(this::sweep);
    interleaving.run(List.of(unpin, unpin, delete, pin, this::copy, sweep, sweep));
    cleanUp();
    for (String id : sweepsCutShort == 0 ? copied : Set.<String>of()) {
      // Whatever finished sweep it raced with, a copy that has returned is like any other
      // checkpoint.
      truth.pin(id);
    }
    check();
  }

  private static void store(StorageManager storage, String id) throws IOException {
    try (StoreScope scope = storage.storePath(id)) {
      scope.write("a", id.getBytes(UTF_8)).write("b", id.getBytes(UTF_8)).commit();
    }
  }

  private void addFutureParts(String id) throws IOException {
    String text = new String(Blobs.read(sourceBackend, id + "/manifest.json"), UTF_8);
    String body =
        text.substring(0, text.length() - 12).replace("\"nonce\"", "\"future\": 1, \"nonce\"");
    String checksum = HexFormat.of().toHexDigits(Transfers.crc32c(UTF_8.encode(body)));
    Blobs.put(sourceBackend, id + "/manifest.json", (body + checksum + "\"\n}\n").getBytes(UTF_8));
    Blobs.put(sourceBackend, id + NOTE, "{}".getBytes(UTF_8));
  }

  private void repeat(Life life) throws IOException {
    for (int time = 0; time < 3; time++) {
      process(life);
      interleaving.letOthersRun();
    }
  }

  private void sweep(StorageManager storage, Interleaving.Client process) throws IOException {
    Plan plan = storage.planCleanUp(Duration.ZERO);
    sweepsCutShort++;
    plan.apply();
    sweepsCutShort--;
  }

  private void unpin(StorageManager storage, Interleaving.Client process) throws IOException {
    pinHolds = false;
    unpinsBegun++;
    try {
      storage.unpin(CONTESTED);
    } finally {
      unpinsEnded++;
    }
  }

  /** An unpin that overlaps a pin may count as the later of the two. */
  private void pin(StorageManager storage, Interleaving.Client process) throws IOException {
    int endedBefore = unpinsEnded;
    storage.pin(CONTESTED);
    pinHolds |= unpinsBegun == endedBefore;
  }

  private void copy() throws IOException {
    for (String id : ORIGINALS) {
      process(
          (storage, process) -> {
            copied.add(storage.copy(source.checkpoint(id)).storageId());
            commits++;
          });
    }
  }

  @Override
  void check() throws IOException {
    List<StorageMetadata> listed = truth.list();
    assertThat(ids(listed)).as("the copies that have returned").containsAll(copied);
    for (String id : ids(listed)) {
      truth.checkpoint(id).verify();
    }
    if (pinHolds) {
      assertThat(listed)
          .as("a pin that has returned holds")
          .anyMatch(each -> each.storageId().equals(CONTESTED) && each.pinned());
    }
    for (String id : copied) {
      assertThat(Blobs.keys(backend, id + "/")).as("a copy keeps all").contains(id + NOTE);
      assertThat(Blobs.read(backend, id + "/manifest.json"))
          .as("a copy keeps all")
          .isEqualTo(Blobs.read(sourceBackend, id + "/manifest.json"));
    }
  }
}
