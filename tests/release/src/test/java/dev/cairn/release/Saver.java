package dev.cairn.release;

import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.Checkpoint;
import dev.cairn.Finding;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.support.Child;
import java.io.IOException;
import java.util.Arrays;
import java.util.List;
import java.util.Map;

/** A process that resumes a run and saves to it, and says which steps have been committed. */
final class Saver {
  private Saver() {}

  static Child start(List<String> launcher, Object store, int saves, int bytes) throws IOException {
    return Child.start(
        Map.of(), Child.under(launcher, Child.java(Saver.class, List.of(), store, saves, bytes)));
  }

  private static byte[] content(long step, int bytes) {
    byte[] content = new byte[bytes];
    Arrays.fill(content, (byte) step);
    return content;
  }

  private static long load(Checkpoint checkpoint) throws IOException {
    long step = checkpoint.metadata().step().orElseThrow();
    byte[] state = checkpoint.readAllBytes("state");
    if (!Arrays.equals(state, content(step, state.length))) {
      throw new AssertionError("Wrong bytes in " + checkpoint);
    }
    return step;
  }

  /**
   * Checks that all that is listed is whole, and that the newest is no older than a process said.
   */
  static long check(Object store, String output) throws IOException {
    long said =
        output
            .lines()
            .filter(line -> line.matches("saved [0-9]+;"))
            .mapToLong(line -> Long.parseLong(line.replaceAll("\\D", "")))
            .max()
            .orElse(0);
    try (StorageManager storage = StorageManager.open(store.toString())) {
      assertThat(storage.verifyAll()).allMatch(Finding::passed);
      long newest = Run.reader(storage, "job").latest(Saver::load).orElse(0L);
      assertThat(newest).isGreaterThanOrEqualTo(said);
      return newest;
    }
  }

  public static void main(String[] args) throws IOException {
    try (StorageManager storage = StorageManager.open(args[0]);
        Run run = Run.builder(storage, "job").retain(RetentionPolicy.last(1)).build()) {
      long step = run.resume(Saver::load).orElse(0L);
      System.out.println("resumed");
      for (int saves = Integer.parseInt(args[1]); saves > 0; saves--) {
        byte[] state = content(++step, Integer.parseInt(args[2]));
        run.save(step, draft -> draft.write("state", state).write("sub/more", new byte[100]));
        System.out.println("saved " + step + ";");
      }
    }
  }
}
