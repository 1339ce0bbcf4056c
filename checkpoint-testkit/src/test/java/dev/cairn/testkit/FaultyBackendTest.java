package dev.cairn.testkit;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import dev.cairn.CorruptCheckpointException;
import dev.cairn.StorageManager;
import dev.cairn.StoreScope;
import java.io.IOException;
import java.util.List;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;

class FaultyBackendTest {
  private static List<Boolean> outcomes(long seed) {
    FaultyBackend faulty =
        FaultyBackend.over(new InMemoryBackend()).randomly(seed, 0.5, FaultyBackend.Fault.FAIL);
    return IntStream.range(0, 50)
        .mapToObj(i -> catchThrowable(() -> faulty.children("")) == null)
        .toList();
  }

  @Test
  void aSeedGivesTheSameFaults() {
    assertThat(outcomes(1)).contains(true, false).isEqualTo(outcomes(1)).isNotEqualTo(outcomes(2));
  }

  @Test
  @ExtendWith(StorageExtension.class)
  void aCorruptedReadIsCaughtAndLeavesTheStoredBytesAlone(
      StorageManager storage, FaultyBackend faults) throws IOException {
    try (StoreScope scope = storage.storePath("a")) {
      scope.write("file", new byte[10]).commit();
    }
    faults.once(operation -> operation.key().endsWith("/file"), FaultyBackend.Fault.CORRUPT);
    assertThatThrownBy(storage.checkpoint("a")::verify)
        .isInstanceOf(CorruptCheckpointException.class);
    storage.checkpoint("a").verify();
  }
}
