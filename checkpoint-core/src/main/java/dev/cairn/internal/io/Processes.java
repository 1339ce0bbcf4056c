package dev.cairn.internal.io;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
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
    boolean exists = Files.exists(Path.of("/proc", process.substring(PLACE.length() + 1)));
    // Some systems hide the processes of other users, and then that of init too.
    return exists ? State.ALIVE : Files.exists(Path.of("/proc/1")) ? State.ENDED : State.UNKNOWN;
  }
}
