package dev.cairn.internal.store;

import dev.cairn.internal.format.Json;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.Names;
import dev.cairn.internal.io.Processes;
import java.io.IOException;
import java.nio.file.AccessDeniedException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Signs that a process is at work on something, which lapse by themselves when it dies. Each is a
 * blob whose name has the time of its making, so one listing tells which are still good.
 */
public record Leases(OpenStore store, String directory) {
  private static final Logger log = LoggerFactory.getLogger(Leases.class);
  static final Duration RENEWAL = Duration.ofMinutes(1);

  /** The time beyond the first renewal is for a pause of the holder, and for clocks that differ. */
  private static final Duration TERM = Duration.ofMinutes(5);

  private static final Pattern NAME = Pattern.compile("(?s)([0-9]{1,18})\\.[0-9a-f-]{36}\\.(.+)");

  /**
   * Returns the leases by which readers keep retention from a checkpoint. Their subject is its id.
   */
  public static Leases ofReaders(OpenStore store) {
    return new Leases(store, Layout.LEASES);
  }

  /** Returns the leases that show a run to be live. Their subject is the number of a start. */
  public static Leases ofWriters(OpenStore store, String run) {
    return new Leases(store, Layout.claims(run) + "alive/");
  }

  /**
   * Takes a lease. If the store refuses, as it does a reader that may not write, it holds nothing.
   */
  public Lease take(String subject) {
    return new Lease(this, subject);
  }

  boolean areOfReaders() {
    return directory.equals(Layout.LEASES);
  }

  String newKey(String subject) {
    return directory + store.now().toEpochMilli() + "." + Names.newNonce() + "." + subject;
  }

  /**
   * Returns whether a process that may be alive has a lease on this, and removes those that have
   * lapsed.
   */
  public boolean isHeld(String subject) throws IOException {
    boolean held = false;
    for (Matcher name : names()) {
      boolean matters = name.group(2).equals(subject);
      if (isTooOld(name) || (matters && hasEnded(name))) {
        remove(List.of(directory + name.group()));
      } else {
        held |= matters;
      }
    }
    return held;
  }

  /** Returns the keys of the leases whose holders have died. */
  public List<String> lapsed() throws IOException {
    List<String> lapsed = new ArrayList<>();
    for (Matcher name : names()) {
      if (isTooOld(name) || hasEnded(name)) {
        lapsed.add(directory + name.group());
      }
    }
    return lapsed;
  }

  private List<Matcher> names() throws IOException {
    try {
      return store.backend().names(directory).stream()
          .map(NAME::matcher)
          .filter(Matcher::matches)
          .toList();
    } catch (AccessDeniedException e) {
      // A reader that has made the directory for itself alone must not stop retention.
      return List.of();
    }
  }

  /** A time far ahead counts as old too, or one wrong clock could hold a checkpoint for years. */
  private boolean isTooOld(Matcher name) {
    return Math.abs(store.now().toEpochMilli() - Long.parseLong(name.group(1))) >= TERM.toMillis();
  }

  private boolean hasEnded(Matcher name) throws IOException {
    try {
      return store
          .blobs()
          .readSmall(directory + name.group())
          .map(lease -> Json.parseStrings(lease).getOrDefault("process", ""))
          .filter(process -> Processes.stateOf(process) == Processes.State.ENDED)
          .isPresent();
    } catch (AccessDeniedException e) {
      return false;
    }
  }

  /** A lease that stays behind lapses, so a failure is no reason for a warning. */
  boolean remove(List<String> keys) {
    try {
      store.backend().delete(keys);
      return true;
    } catch (IOException | IllegalStateException e) {
      log.debug("Cannot remove {} from {}", keys, store.location(), e);
      return false;
    }
  }
}
