package dev.cairn.internal.io;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.regex.Pattern;

/** Names this process so that a later one on the same machine can tell whether it has ended. */
public final class Processes {
  /** What is known of a process. One on another machine, or in another container, is unknown. */
  public enum State {
    ALIVE,
    ENDED,
    UNKNOWN
  }

  private static final String PLACE = place();

  private Processes() {}

  private static String place() {
    try {
      return Files.readString(Path.of("/proc/sys/kernel/random/boot_id")).strip()
          + "/"
          + Files.readSymbolicLink(Path.of("/proc/self/ns/pid"));
    } catch (IOException | UnsupportedOperationException notLinux) {
      return "";
    }
  }

  public static String current() {
    return PLACE + " " + ProcessHandle.current().pid();
  }

  /** If the number has passed to another process, this one seems alive, which is the safe side. */
  public static State stateOf(String process) {
    if (PLACE.isEmpty() || !process.matches(Pattern.quote(PLACE) + " [0-9]{1,9}")) {
      return State.UNKNOWN;
    }
    Path directory = Path.of("/proc", process.substring(PLACE.length() + 1));
    if (Files.exists(directory)) {
      return isUnreaped(directory) ? State.ENDED : State.ALIVE;
    }
    // Some systems hide the processes of other users, and then that of init too.
    return Files.exists(Path.of("/proc/1")) ? State.ENDED : State.UNKNOWN;
  }

  /** In a container whose first process reaps no orphans, a killed one stays listed for good. */
  private static boolean isUnreaped(Path directory) {
    try {
      return Files.readAllLines(directory.resolve("status"), StandardCharsets.ISO_8859_1)
          .containsAll(List.of("State:\tZ (zombie)", "Threads:\t1"));
    } catch (IOException e) {
      return false;
    }
  }
}
