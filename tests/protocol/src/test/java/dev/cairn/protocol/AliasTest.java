package dev.cairn.protocol;

import static dev.cairn.RetentionPolicy.last;
import static dev.cairn.protocol.Jobs.job;
import static dev.cairn.protocol.Jobs.open;
import static dev.cairn.protocol.Jobs.save;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.cairn.CheckpointExistsException;
import dev.cairn.CheckpointNotFoundException;
import dev.cairn.CheckpointPinnedException;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.RestoreScope;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.StoreScope;
import dev.cairn.testkit.Blobs;
import dev.cairn.testkit.FaultyBackend;
import dev.cairn.testkit.FaultyBackend.Fault;
import dev.cairn.testkit.FaultyBackend.Kind;
import dev.cairn.testkit.InMemoryBackend;
import java.io.IOException;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.junit.jupiter.api.Test;

class AliasTest {
  private final InMemoryBackend backend = new InMemoryBackend();
  private final StorageManager storage = open(backend);

  private static void store(StorageManager storage, String... ids) throws IOException {
    for (String id : ids) {
      try (StoreScope scope = storage.storePath(id)) {
        scope.write("state", id.getBytes(UTF_8)).commit();
      }
    }
  }

  private static List<String> moves(StorageManager storage) throws IOException {
    return storage.aliasHistory("production").stream()
        .map(move -> move.storageId().orElse("-"))
        .toList();
  }

  @Test
  void anAliasGoesWhereverAnIdDoes() throws IOException {
    String id;
    try (Run run = job(storage).build()) {
      id = save(run, 1);
      save(run, 2);
      storage.alias("staging", id);
      storage.alias("@production", "@staging");
      assertThat(run.resumeFrom("@production", Jobs::stateOf)).isEqualTo("step 1");
    }
    storage.addMetric("@production", "bleu", 31);
    storage.pin("@production");
    assertThat(storage.checkpoint(id).metadata())
        .matches(StorageMetadata::pinned)
        .matches(each -> each.metrics().containsKey("bleu"));
    assertThat(storage.fork("@production", "other").step()).hasValue(1);
    assertThat(storage.aliases()).isEqualTo(Map.of("production", id, "staging", id));
    assertThatThrownBy(() -> storage.checkpoint("@prod"))
        .isInstanceOf(CheckpointNotFoundException.class)
        .hasMessageContaining("Its aliases: production, staging");
    assertThat(storage.delete("@prod")).isFalse();
    assertThatThrownBy(() -> storage.storePath("@new")).hasMessageContaining("form of an alias");
    assertThatThrownBy(() -> storage.alias("a/b", id)).isInstanceOf(IllegalArgumentException.class);
  }

  @Test
  void aPinAndEachAliasHoldByThemselves() throws IOException {
    store(storage, "a");
    storage.alias("staging", "a");
    storage.alias("production", "a");
    assertThat(storage.checkpoint("a").metadata().pinned()).isFalse();
    storage.pin("a");
    storage.unpin("a");
    storage.unalias("staging");
    assertThatThrownBy(() -> storage.delete("a"))
        .hasMessageContaining("held by the alias production");
    // This is what a release before 0.3.0 takes for a pin.
    assertThat(Blobs.keys(backend, "a/notes/")).contains("a/notes/pinned");

    storage.pin("a");
    assertThat(storage.unalias("production")).isTrue();
    assertThat(storage.unalias("production")).isFalse();
    assertThat(Blobs.keys(backend, "a/notes/")).containsExactly("a/notes/pin");
    assertThat(moves(storage)).containsExactly("a", "-");
  }

  @Test
  void aKillAtAnyRequestLeavesTheAliasOnOneOfTheTwoAndTheOtherCanBeDeleted() throws IOException {
    Set<String> outcomes = new HashSet<>();
    for (long request = 1; ; request++) {
      InMemoryBackend store = new InMemoryBackend();
      StorageManager healthy = open(store);
      store(healthy, "a", "b");
      healthy.alias("production", "a");
      FaultyBackend dying = FaultyBackend.over(store).crashAt(request);
      Jobs.untilItCrashes(dying, () -> open(dying).alias("production", "b"));

      String target = healthy.read("@production", Jobs::stateOf);
      outcomes.add(target);
      assertThatThrownBy(() -> healthy.delete(target))
          .isInstanceOf(CheckpointPinnedException.class);
      assertThat(healthy.delete(target.equals("a") ? "b" : "a")).isTrue();
      healthy.alias("production", target);
      assertThat(moves(healthy)).isEqualTo(target.equals("a") ? List.of("a") : List.of("a", "b"));
      if (!dying.hasCrashed()) {
        assertThat(outcomes).containsExactlyInAnyOrder("a", "b");
        return;
      }
    }
  }

  @Test
  void aServerThatMayNotWriteFollowsAnAliasThatMovesUnderIt() throws IOException {
    try (Run run = job(storage).retain(last(1)).build()) {
      storage.alias("production", save(run, 1));
      FaultyBackend readOnly =
          FaultyBackend.over(backend)
              .always(each -> each.kind() == Kind.CREATE, Fault.REFUSE)
              .before(
                  each -> each.key().endsWith("/files/state"),
                  () -> {
                    storage.alias("production", save(run, 2));
                    save(run, 3);
                  });
      try (RestoreScope restored = open(readOnly).restorePath("@production")) {
        assertThat(restored.path().resolve("state")).hasContent("step 2");
      }
    }
  }

  @Test
  void aDamagedMoveIsAnErrorAndNotTheModelBefore() throws IOException {
    store(storage, "a", "b");
    storage.alias("production", "a");
    storage.alias("production", "b");
    Blobs.put(backend, "_aliases/production/2", "{\"kind\": move}".getBytes(UTF_8));
    assertThatThrownBy(() -> storage.checkpoint("@production"))
        .isInstanceOf(CorruptCheckpointException.class)
        .hasMessageContaining("Set the alias production again");
    assertThat(storage.aliases()).isEmpty();
    assertThatThrownBy(() -> storage.delete("b")).isInstanceOf(CheckpointPinnedException.class);
    storage.alias("production", "b");
    assertThat(storage.read("@production", Jobs::stateOf)).isEqualTo("b");
    assertThat(moves(storage)).containsExactly("a", "b");
  }

  @Test
  void aCheckpointThatAnEarlierReleaseStoredUnderSuchANameMeansItself() throws IOException {
    store(storage, "a", "b");
    for (String key : Blobs.keys(backend, "a/")) {
      Blobs.put(backend, "@" + key, Blobs.read(backend, key));
    }
    storage.alias("a", "b");
    assertThat(storage.read("@a", Jobs::stateOf)).isEqualTo("a");
  }

  @Test
  void aCopyOfAStoreGetsTheMovesButMovesNoAliasThatHasGoneItsOwnWay() throws IOException {
    store(storage, "a", "b", "c");
    storage.alias("production", "a");
    storage.alias("production", "b");
    StorageManager target = open(new InMemoryBackend());
    assertThatThrownBy(() -> target.copyRecords(storage, id -> true))
        .hasMessageContaining("has no copy of");
    for (StorageMetadata each : storage.list()) {
      target.copy(storage.checkpoint(each.storageId()));
    }
    assertThat(target.plan(last(0).includingNamed()).items())
        .noneMatch(item -> item.reason().contains("alias"));

    target.copyRecords(storage, id -> true);
    storage.alias("production", "c");
    target.copyRecords(storage, id -> true);
    target.copyRecords(storage, id -> true);
    assertThat(target.aliasHistory("production"))
        .isEqualTo(storage.aliasHistory("production"))
        .hasSize(3);
    assertThatThrownBy(() -> target.delete("c")).isInstanceOf(CheckpointPinnedException.class);

    storage.unalias("production");
    target.copyRecords(storage, id -> true);
    assertThat(target.aliases()).isEmpty();

    storage.alias("production", "c");
    target.alias("production", "a");
    assertThatThrownBy(() -> target.copyRecords(storage, id -> true))
        .isInstanceOf(CheckpointExistsException.class);
    assertThat(target.aliases()).containsEntry("production", "a");
  }
}
