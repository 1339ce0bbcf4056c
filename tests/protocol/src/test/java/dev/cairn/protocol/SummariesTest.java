package dev.cairn.protocol;

import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.Checkpoint;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.testkit.Blobs;
import dev.cairn.testkit.FaultyBackend;
import dev.cairn.testkit.InMemoryBackend;
import java.io.IOException;
import java.util.List;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

/**
 * A listing of a long run in a bucket reads pages of metadata, and says what it would say without
 * them.
 */
class SummariesTest {
  private final InMemoryBackend memory = new InMemoryBackend();
  private final FaultyBackend seen = FaultyBackend.over(memory);
  private final StorageManager storage = StorageManager.of(seen);

  @AfterEach
  void close() throws IOException {
    storage.close();
  }

  private void save(int count, RetentionPolicy policy) throws IOException {
    try (Run run = Run.builder(storage, "job").retain(policy).build()) {
      run.resume(Checkpoint::metadata);
      for (int step = 0; step < count; step++) {
        double loss = step % 7 == 0 ? Double.NaN : step;
        run.save(
            step,
            draft -> draft.write("a/state", new byte[1]).metric("loss", loss).label("note", "é"));
      }
    }
  }

  private List<String> pages() throws IOException {
    return Blobs.keys(memory, "_writers/job/summaries/");
  }

  private long readsOfAListing() throws IOException {
    int before = seen.history().size();
    storage.list();
    return seen.history().stream()
        .skip(before)
        .filter(each -> each.kind() == FaultyBackend.Kind.READ)
        .count();
  }

  @Test
  void aListingReadsPagesAndStillSeesEveryChange() throws IOException {
    save(260, RetentionPolicy.keepAll());
    assertThat(readsOfAListing()).as("two pages, and the four checkpoints after them").isEqualTo(6);

    List<StorageMetadata> before = storage.list();
    storage.delete(before.get(0));
    storage.pin(before.get(1).storageId());
    storage.addMetric(before.get(2).storageId(), "late", 1);
    List<StorageMetadata> withPages = storage.list();
    assertThat(Run.reader(storage, "job").list()).isEqualTo(withPages).hasSize(259);

    Blobs.flipBit(memory, pages().get(0));
    assertThat(storage.list()).isEqualTo(withPages);
    memory.delete(pages());
    assertThat(storage.list()).isEqualTo(withPages);
    assertThat(readsOfAListing()).isGreaterThan(259);

    save(124, RetentionPolicy.keepAll());
    assertThat(pages()).as("the missing ones are made up for").hasSize(3);
  }

  @Test
  void pagesGoWithTheirCheckpoints() throws IOException {
    save(128, RetentionPolicy.keepAll());
    assertThat(pages()).hasSize(1);
    save(128, RetentionPolicy.last(3));
    assertThat(pages()).isEmpty();
  }

  @Test
  void verifyingFindsADamagedManifestThatIsOnAPage() throws IOException {
    save(128, RetentionPolicy.keepAll());
    Blobs.flipBit(memory, storage.list().get(5).storageId() + "/manifest.json");
    assertThat(storage.verifyAll()).filteredOn(finding -> !finding.passed()).hasSize(1);
  }
}
