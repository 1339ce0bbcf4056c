package dev.cairn.cli.internal;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.testkit.FaultyBackend;
import dev.cairn.testkit.StorageExtension;
import java.io.IOException;
import java.nio.file.AccessDeniedException;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;

/** With injected refusals, because real permissions do not stop a test that runs as root. */
@ExtendWith(StorageExtension.class)
class ChoiceTest {
  private static void refuse(FaultyBackend faults, String id) {
    faults.before(
        op -> op.key().startsWith(id),
        () -> {
          refuse(faults, id);
          throw new AccessDeniedException(id);
        });
  }

  private static String save(StorageManager storage, String name) throws IOException {
    try (Run run = Run.builder(storage, name).build()) {
      return run.save(1, draft -> draft.write("state", new byte[1]))
          .metadata()
          .orElseThrow()
          .storageId();
    }
  }

  @Test
  void aCheckpointThatMayNotBeReadIsNotPassedOver(StorageManager storage, FaultyBackend faults)
      throws IOException {
    save(storage, "job");
    String newest = save(storage, "job");
    refuse(faults, newest);
    assertThat(storage.list()).hasSize(1);

    Choice choice = new Choice();
    assertThatThrownBy(() -> choice.resolve(storage, "latest")).hasMessageContaining(newest);
    choice.run = "job";
    assertThatThrownBy(() -> choice.resolve(storage, "latest")).hasMessageContaining(newest);

    String other = save(storage, "other");
    choice.run = "other";
    assertThat(choice.resolve(storage, "latest")).isEqualTo(other);
  }
}
