package dev.cairn.internal.store;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.cairn.CheckpointNotFoundException;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.internal.format.Json;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.Names;
import dev.cairn.internal.task.Io;
import java.io.IOException;
import java.nio.file.AccessDeniedException;
import java.time.DateTimeException;
import java.time.Instant;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.SortedMap;
import java.util.TreeMap;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Reads the names that stand for checkpoints. An alias is a series of numbered moves, each created
 * once, and the highest is in force. So it moves in one atomic step, and its past is on record.
 */
public record Aliases(OpenStore store) {
  private static final Logger log = LoggerFactory.getLogger(Aliases.class);
  private static final String SIGN = "@";
  private static final int MOST_MOVES = 50;
  static final String MOVE = "move";
  static final String VOID = "void";

  /**
   * One numbered blob of an alias.
   *
   * @param target a checkpoint's id, or empty if the alias was removed
   */
  public record Move(long number, String target, Instant time, String nonce) {

    byte[] toJson() {
      return Json.strings(
          Map.of("kind", MOVE, "storage_id", target, "moved_at", time.toString(), "nonce", nonce));
    }
  }

  /** Returns the name, which users may also give with its sign. */
  public static String checkName(String typed) {
    String name = typed.startsWith(SIGN) ? typed.substring(1) : typed;
    if (!Names.isRun(name)) {
      throw new IllegalArgumentException("The alias " + Names.quote(typed) + " " + Names.RUN_RULE);
    }
    return name;
  }

  /** Refuses a new id that would hide an alias. */
  public static String refuse(String id) {
    if (hasForm(id)) {
      throw new IllegalArgumentException(
          id + " has the form of an alias, so it cannot be a new checkpoint's id");
    }
    return id;
  }

  public static boolean hasForm(String id) {
    return id.startsWith(SIGN) && Names.isRun(id.substring(1));
  }

  static String key(String name, long number) {
    return directory(name) + number;
  }

  private static String directory(String name) {
    return Layout.ALIASES + name + "/";
  }

  /**
   * Returns the id that a user means. A checkpoint that was stored as {@code @name} means itself.
   */
  public String resolve(String typed) throws IOException {
    Optional<String> id = find(typed);
    if (id.isPresent()) {
      return id.get();
    }
    Set<String> names = targets().keySet();
    throw new CheckpointNotFoundException(
        "There is no alias %s in %s. %s"
            .formatted(
                typed.substring(1),
                store.location(),
                names.isEmpty()
                    ? "It has no aliases"
                    : "Its aliases: " + Names.brief(String.join(", ", names))));
  }

  /**
   * Works on the id that a user means. If that is deleted because the alias has moved on, this
   * follows.
   */
  public <T> T follow(String typed, Io.Mapping<String, T> work) throws IOException {
    for (int moves = 1; ; moves++) {
      String id = resolve(typed);
      try {
        return work.apply(id);
      } catch (CheckpointNotFoundException e) {
        if (id.equals(typed) || moves == MOST_MOVES || resolve(typed).equals(id)) {
          throw e;
        }
      }
    }
  }

  /** Does what {@link #resolve} does, and returns nothing for an alias that does not exist. */
  public Optional<String> find(String typed) throws IOException {
    if (!hasForm(Names.checkId(typed))
        || !store.backend().children(Layout.directory(typed)).isEmpty()) {
      return Optional.of(typed);
    }
    return target(typed.substring(1));
  }

  public Optional<String> target(String name) throws IOException {
    return current(name).map(Move::target).filter(id -> !id.isEmpty());
  }

  /** Returns the names of the aliases, the removed ones too. */
  public List<String> names() throws IOException {
    return store.backend().names(Layout.ALIASES).stream().filter(Names::isRun).sorted().toList();
  }

  /** Returns each alias with its checkpoint. A damaged one is left out with a warning. */
  public SortedMap<String, String> targets() throws IOException {
    SortedMap<String, String> targets = new TreeMap<>();
    for (String name : names()) {
      try {
        target(name).ifPresent(id -> targets.put(name, id));
      } catch (CorruptCheckpointException e) {
        log.warn("Not listed: {}", e.getMessage());
      }
    }
    return targets;
  }

  Optional<Move> current(String name) throws IOException {
    for (long number : newestFirst(name)) {
      Optional<Move> move = read(name, number);
      if (move.isPresent()) {
        return move;
      }
    }
    return Optional.empty();
  }

  /** Returns the moves, oldest first. A damaged one that another has followed is left out. */
  public List<Move> moves(String name) throws IOException {
    long last = current(name).map(Move::number).orElse(0L);
    Io.Mapping<Long, Optional<Move>> earlier =
        number -> {
          try {
            return number <= last ? read(name, number) : Optional.empty();
          } catch (CorruptCheckpointException e) {
            return Optional.empty();
          }
        };
    return store.workers().map(newestFirst(name), earlier).stream()
        .flatMap(Optional::stream)
        .sorted(Comparator.comparingLong(Move::number))
        .toList();
  }

  long nextNumber(String name) throws IOException {
    return new Tickets(store, directory(name)).highest() + 1;
  }

  private List<Long> newestFirst(String name) throws IOException {
    return Tickets.numbers(store.backend().names(directory(name))).stream()
        .sorted(Comparator.reverseOrder())
        .toList();
  }

  /** Returns nothing for a number that is free or void, or whose blob is not written to its end. */
  private Optional<Move> read(String name, long number) throws IOException {
    Optional<Map<String, String>> blob = fields(name, number);
    if (blob.isEmpty() || VOID.equals(blob.get().get("kind"))) {
      return Optional.empty();
    }
    Map<String, String> fields = blob.get();
    String target = fields.getOrDefault("storage_id", "/");
    try {
      return Optional.of(
          new Move(
              number,
              target.isEmpty() ? "" : Names.checkId(target),
              Instant.parse(fields.getOrDefault("moved_at", "")),
              fields.getOrDefault("nonce", "")));
    } catch (IllegalArgumentException | DateTimeException e) {
      // To go on with the move before would serve an earlier model, unsaid.
      throw new CorruptCheckpointException(
          "%s is damaged. Set the alias %s again"
              .formatted(store.describe(key(name, number)), name));
    }
  }

  private Optional<Map<String, String>> fields(String name, long number) throws IOException {
    return store
        .blobs()
        .readSmall(key(name, number))
        .filter(json -> new String(json, UTF_8).strip().endsWith("}"))
        .map(Json::parseStrings);
  }

  /**
   * Returns whether the move with this number points at a checkpoint, or may yet. Once this is
   * false, it stays so.
   */
  boolean mayPointAt(String name, long number, String id) throws IOException {
    try {
      if (current(name).filter(move -> move.number() > number).isPresent()) {
        return false;
      }
      return fields(name, number).map(move -> id.equals(move.get("storage_id"))).orElse(true);
    } catch (AccessDeniedException | CorruptCheckpointException e) {
      return true;
    }
  }
}
