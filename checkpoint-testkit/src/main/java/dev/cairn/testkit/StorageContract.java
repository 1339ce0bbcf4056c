package dev.cairn.testkit;

import dev.cairn.spi.Backend;
import org.junit.jupiter.api.Nested;

/**
 * Everything that Cairn promises, as JUnit tests over one backend. Extend it, and implement one
 * method:
 *
 * <pre>{@code
 * class MyBackendTest extends StorageContract {
 *   @Override
 *   protected Backend newBackend() {
 *     return new MyBackend(client, "test-" + UUID.randomUUID());
 *   }
 * }
 * }</pre>
 */
public abstract class StorageContract {
  /** For subclasses. */
  protected StorageContract() {}

  /**
   * Returns a backend over a new, empty root. The contract empties and closes it after the test.
   */
  protected abstract Backend newBackend() throws Exception;

  @Nested
  final class OfBlobs extends BlobCases {
    OfBlobs() {
      super(StorageContract.this::newBackend);
    }
  }

  @Nested
  final class OfLifecycle extends LifecycleCases {
    OfLifecycle() {
      super(StorageContract.this::newBackend);
    }
  }

  @Nested
  final class OfCommits extends CommitCases {
    OfCommits() {
      super(StorageContract.this::newBackend);
    }
  }

  @Nested
  final class OfDamage extends DamageCases {
    OfDamage() {
      super(StorageContract.this::newBackend);
    }
  }

  @Nested
  final class OfRuns extends RunCases {
    OfRuns() {
      super(StorageContract.this::newBackend);
    }
  }

  @Nested
  final class OfRetention extends RetentionCases {
    OfRetention() {
      super(StorageContract.this::newBackend);
    }
  }

  @Nested
  final class OfSharding extends ShardingCases {
    OfSharding() {
      super(StorageContract.this::newBackend);
    }
  }
}
