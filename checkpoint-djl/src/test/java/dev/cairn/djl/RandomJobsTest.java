package dev.cairn.djl;

import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.testkit.InMemoryBackend;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.SplittableRandom;
import org.junit.jupiter.api.Test;

/** For the long run, give {@code -Dcairn.test.jobs=2000}. */
class RandomJobsTest {
  @Test
  void everyJobResumesToTheBitsOfItsUnbrokenTwin() throws Exception {
    long first = Long.getLong("cairn.test.seed", 0);
    int jobs = Integer.getInteger("cairn.test.jobs", 50);
    int resumes = 0;
    for (long seed = first; seed < first + jobs; seed++) {
      try (StorageManager storage = StorageManager.of(new InMemoryBackend())) {
        resumes += compare(storage, seed);
      } catch (Exception | AssertionError e) {
        throw new AssertionError(
            "Repeat with -Dcairn.test.seed=" + seed + " -Dcairn.test.jobs=1: " + e, e);
      }
    }
    System.out.println(jobs + " jobs, " + resumes + " resumes");
    assertThat(resumes).isGreaterThanOrEqualTo(jobs);
  }

  /** Returns how many starts went on from a step. */
  private static int compare(StorageManager storage, long seed) throws Exception {
    SplittableRandom random = new SplittableRandom(~seed);
    int resumes = 0;
    for (int start = 0; start < 3; start++) {
      try (RandomJob job =
              new RandomJob(
                  seed, new RandomJob.Mishap(1 + random.nextInt(7), random.nextBoolean()));
          Run run = Job.run(storage, "job")) {
        try {
          job.train(run);
        } catch (Job.Death expected) {
          // The next start goes on.
        }
        resumes += Long.signum(job.resumedAt);
      }
    }
    List<Optional<List<Object>>> outcomes = new ArrayList<>();
    String choices = "";
    for (String name : List.of("job", "unbroken")) {
      try (RandomJob job = new RandomJob(seed, RandomJob.Mishap.NONE);
          Run run = Job.run(storage, name)) {
        outcomes.add(job.train(run));
        resumes += Long.signum(job.resumedAt);
        choices = job.toString();
      }
    }
    Map<String, Object> expected = Job.result(storage, "unbroken");
    Map<String, Object> actual = Job.result(storage, "job");
    assertThat(actual.keySet()).as(choices).isEqualTo(expected.keySet());
    assertThat(expected.keySet())
        .as(choices)
        .allMatch(name -> actual.get(name).equals(expected.get(name)), "the same bits");
    assertThat(outcomes.get(0)).as(choices).isPresent().isEqualTo(outcomes.get(1));
    assertThat(storage.list()).as(choices).noneMatch(StorageMetadata::diverged);
    return resumes;
  }
}
