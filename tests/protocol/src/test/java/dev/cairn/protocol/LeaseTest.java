package dev.cairn.protocol;

import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.internal.store.Lease;
import dev.cairn.internal.store.Leases;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.testkit.InMemoryBackend;
import java.nio.file.Path;
import java.time.Duration;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

/**
 * A lease is renewed once a minute, which no test can wait for, so this one goes below the public
 * API.
 */
@Timeout(60)
class LeaseTest {
  @Test
  void aHolderThatIsAliveRenewsItsLeaseAndLeavesNothing() throws Exception {
    InMemoryBackend backend = new InMemoryBackend();
    Jobs.ManualClock clock = new Jobs.ManualClock();
    try (OpenStore store = new OpenStore(backend, () -> Path.of(""), null, clock)) {
      Leases usual = Leases.ofReaders(store);
      try (Lease unused = new Leases(store, usual.directory(), Duration.ofMillis(10)).take("id")) {
        for (int i = 0; i < 5; i++) {
          clock.advance(Duration.ofHours(1));
          Jobs.until(() -> usual.isHeld("id"));
        }
        assertThat(usual.isHeld("other")).isFalse();
      }
      Jobs.until(() -> backend.children("").isEmpty());
    }
  }
}
