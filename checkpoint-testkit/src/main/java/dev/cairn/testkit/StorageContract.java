package dev.cairn.testkit;

import dev.cairn.spi.Backend;
import dev.cairn.testkit.internal.BlobCases;
import dev.cairn.testkit.internal.CommitCases;
import dev.cairn.testkit.internal.CopyCases;
import dev.cairn.testkit.internal.DamageCases;
import dev.cairn.testkit.internal.LifecycleCases;
import dev.cairn.testkit.internal.RaceCases;
import dev.cairn.testkit.internal.RankFaultCases;
import dev.cairn.testkit.internal.RetentionCases;
import dev.cairn.testkit.internal.ReuseCases;
import dev.cairn.testkit.internal.RunCases;
import dev.cairn.testkit.internal.ShardingCases;
import dev.cairn.testkit.internal.TeamCases;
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

  @Nested
  final class OfRaces extends RaceCases {
    OfRaces() {
      super(StorageContract.this::newBackend);
    }
  }

  @Nested
  final class OfCopies extends CopyCases {
    OfCopies() {
      super(StorageContract.this::newBackend);
    }
  }

  @Nested
  final class OfReuse extends ReuseCases {
    OfReuse() {
      super(StorageContract.this::newBackend);
    }
  }

  @Nested
  final class OfTeam extends TeamCases {
    OfTeam() {
      super(StorageContract.this::newBackend);
    }
  }

  @Nested
  final class OfRankFaults extends RankFaultCases {
    OfRankFaults() {
      super(StorageContract.this::newBackend);
    }
  }
}
