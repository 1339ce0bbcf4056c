package dev.cairn.cli.internal.serve;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.cairn.Run;
import dev.cairn.StorageMetadata;
import java.io.IOException;
import java.util.HashSet;
import java.util.Set;

/** Stops a script, once, after a commit has shown that its weights are not finite. */
final class DivergedCommits {
  /** Training must stop. */
  static final class DivergedException extends IOException {
    private static final long serialVersionUID = 1L;

    DivergedException(String checkpoint) {
      super(
          ("The weights of %s are not finite. It is marked as diverged, and a restart resumes the newest"
                  + " finite checkpoint. Change something, such as the learning rate, or the job diverges again."
                  + " For a model that holds NaN on purpose, give the run skip_diverged=False")
              .formatted(checkpoint));
    }
  }

  private final Run run;
  private final Set<String> told = new HashSet<>(Set.of(""));

  /** The last commit that has diverged. */
  private volatile String diverged = "";

  DivergedCommits(Run run) {
    this.run = run;
  }

  void committed(long step, StorageMetadata checkpoint) {
    if (checkpoint.diverged()) {
      diverged = "step %s (%s)".formatted(step, checkpoint.storageId());
    }
  }

  /** Waits for the earlier saves, unless the run tolerates outages. Every rank must call it. */
  void checkBeforeSave() throws IOException {
    if (run.outageTolerance().isEmpty()) {
      run.awaitSave();
      check();
    } else {
      // The ranks hear of a commit at different moments, and must stop at the same save.
      for (byte[] theirs : run.gatherOnAllRanks(diverged.getBytes(UTF_8))) {
        check(new String(theirs, UTF_8));
      }
    }
  }

  void check() throws DivergedException {
    check(diverged);
  }

  private void check(String checkpoint) throws DivergedException {
    if (told.add(checkpoint)) {
      throw new DivergedException(checkpoint);
    }
  }

  /** The script has gone back to a checkpoint, so what it saved before no longer stops it. */
  void resumed() {
    diverged = "";
  }
}
