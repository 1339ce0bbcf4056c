package dev.cairn.cli.internal;

import dev.cairn.CheckpointNotFoundException;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.UnsupportedFormatException;
import java.io.IOException;
import java.time.Instant;
import java.util.List;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.Set;
import java.util.TreeSet;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.Spec;

/**
 * The options and the rules by which an ID comes to mean one checkpoint. An id that exists always
 * means itself.
 */
final class Choice {
  private static final Logger log = LoggerFactory.getLogger(Choice.class);
  private static final String BEST = "best";

  private static final Pattern STEP = Pattern.compile("(step)?[0-9]{1,18}");

  private static final int LEAST_DIGITS_OF_A_PREFIX = 8;
  private static final int MOST_TRIES = 20;
  private static final int MOST_STEPS_NAMED = 20;

  @Option(names = "--run", paramLabel = "NAME", description = "The run in which to look.")
  @Nullable String run;

  /** Refuses to fall back from a checkpoint that cannot be read. */
  String resolveExactly(StorageManager storage, String id) throws IOException {
    checkLatestIsKnown(storage, id);
    return resolve(storage, id);
  }

  /**
   * One who deletes or verifies the latest does not mean the one before, even if it has diverged.
   */
  String resolveLiterally(StorageManager storage, String id) throws IOException {
    checkLatestIsKnown(storage, id);
    return id.equals(Subcommand.LATEST)
        ? newest(candidatesForLatest(storage)).storageId()
        : resolve(storage, id);
  }

  private void checkLatestIsKnown(StorageManager storage, String id) throws IOException {
    if (id.equals(Subcommand.LATEST)) {
      Set<String> unreadable = unlisted(storage, list(storage));
      if (!unreadable.isEmpty()) {
        throw new IOException(
            "The latest may be one of " + unreadable + ", which cannot be read. Give an id");
      }
    }
  }

  private List<StorageMetadata> list(StorageManager storage) throws IOException {
    return run == null ? storage.list() : Run.reader(storage, run).list();
  }

  /** A plan also names the checkpoints that a listing leaves out as unreadable. */
  private Set<String> unlisted(StorageManager storage, List<StorageMetadata> listed)
      throws IOException {
    Set<String> names = new TreeSet<>();
    storage.plan(RetentionPolicy.keepAll()).items().forEach(item -> names.add(item.name()));
    listed.forEach(checkpoint -> names.remove(checkpoint.storageId()));
    names.removeIf(name -> !covers(name));
    // A live run commits and deletes between any two looks.
    if (!names.isEmpty()) {
      list(storage).forEach(checkpoint -> names.remove(checkpoint.storageId()));
    }
    for (String name : List.copyOf(names)) {
      if (!exists(storage, name)) {
        names.remove(name);
      }
    }
    return names;
  }

  String noneIn(StorageManager storage) throws IOException {
    return "There is no checkpoint"
        + (run == null
            ? " in " + storage
            : " of run " + run + " in " + storage + ". " + Subcommand.runsIn(storage));
  }

  boolean covers(String id) {
    return run == null || StorageMetadata.builder(id).build().run().equals(Optional.of(run));
  }

  /**
   * Reads a checkpoint. If retention deletes the latest, the best or an alias's earlier checkpoint
   * meanwhile, this takes the one that has replaced it.
   */
  <T> T read(StorageManager storage, String id, Run.Loader<T> reader) throws IOException {
    for (int tries = 1; ; tries++) {
      String found = resolve(storage, id);
      try {
        return storage.read(
            found,
            checkpoint -> {
              if (checkpoint.metadata().diverged()) {
                log.warn("The weights of {} are not finite", found);
              }
              return reader.load(checkpoint);
            });
      } catch (CheckpointNotFoundException e) {
        boolean moves = id.equals(Subcommand.LATEST) || id.equals(BEST) || isAlias(id);
        if (tries == MOST_TRIES || !moves || found.equals(id)) {
          throw e;
        }
      }
    }
  }

  String resolve(StorageManager storage, String id) throws IOException {
    if (!id.equals(Subcommand.LATEST)) {
      String found = resolveOther(storage, id);
      if (command != null && !found.equals(id)) {
        command.commandLine().getErr().println(id + " is " + found);
      }
      return found;
    }
    List<StorageMetadata> all = candidatesForLatest(storage);
    List<StorageMetadata> finite = all.stream().filter(each -> !each.diverged()).toList();
    String newest = newest(all).storageId();
    if (finite.isEmpty()) {
      throw new IOException(
          "No checkpoint in %s has finite weights. To use one all the same, give its id, such as %s"
              .formatted(storage, newest));
    }
    String found = newest(finite).storageId();
    if (!found.equals(newest)) {
      log.warn("The weights of {} are not finite, so the latest is {}", newest, found);
    }
    return found;
  }

  private static StorageMetadata newest(List<StorageMetadata> oldestFirst) {
    return oldestFirst.get(oldestFirst.size() - 1);
  }

  private List<StorageMetadata> candidatesForLatest(StorageManager storage) throws IOException {
    List<StorageMetadata> listed = list(storage);
    // A slimmed copy or an average is the latest only where there is nothing else.
    boolean anyWhole = !listed.stream().allMatch(StorageMetadata::partial);
    List<StorageMetadata> all =
        listed.stream().filter(each -> !(anyWhole && each.partial())).toList();
    if (all.isEmpty()) {
      throw new CheckpointNotFoundException(noneIn(storage));
    }
    checkOneRun(storage, Subcommand.LATEST, all);
    checkNoneIsRefused(storage, listed);
    return all;
  }

  /**
   * A listing leaves out a checkpoint that the store refuses to read, which may well be whole and
   * the latest.
   */
  private void checkNoneIsRefused(StorageManager storage, List<StorageMetadata> listed)
      throws IOException {
    for (String name : unlisted(storage, listed)) {
      try {
        storage.checkpoint(name);
      } catch (CheckpointNotFoundException
          | CorruptCheckpointException
          | UnsupportedFormatException unusable) {
        // No permission would make it usable, and the listing has warned of it.
      }
    }
  }

  @Option(names = "--metric", paramLabel = "M", description = "The metric that 'best' refers to.")
  @Nullable String metric;

  @Option(names = "--mode", paramLabel = "min|max", description = "Which end of it is better.")
  RetentionPolicy.@Nullable Mode mode;

  @Spec(Spec.Target.MIXEE)
  private @Nullable CommandSpec command;

  /**
   * Resolves for a command that deletes or unprotects. Scripts repeat such commands with ids of
   * their own, which may be numbers or 'best', and must not hit another checkpoint the second time.
   * So a bare number is a step only with --run, 'best' only with a metric, and a prefix not at all.
   */
  String resolveToDestroy(StorageManager storage, String id) throws IOException {
    if (id.equals(BEST) && metric != null) {
      checkOneRun(storage, BEST, list(storage));
    }
    if (id.equals(Subcommand.LATEST) || (id.equals(BEST) && metric != null) || isAlias(id)) {
      return resolveLiterally(storage, id);
    } else if (!STEP.matcher(id).matches()
        || (run == null && !id.startsWith("step"))
        || exists(storage, id)) {
      return id;
    }
    return only(
            id,
            atStep(list(storage), id).stream()
                .filter(each -> each.run().isPresent() && !each.storageId().endsWith("-slim"))
                .toList())
        .orElse(id);
  }

  private static boolean isAlias(String id) {
    return id.startsWith("@");
  }

  private static boolean exists(StorageManager storage, String id) throws IOException {
    try {
      storage.checkpoint(id);
      return true;
    } catch (CorruptCheckpointException | UnsupportedFormatException e) {
      return true;
    } catch (CheckpointNotFoundException e) {
      return false;
    }
  }

  /** Returns the id itself if nothing matches, so that the command says that it is absent. */
  private String resolveOther(StorageManager storage, String id) throws IOException {
    if (isAlias(id)) {
      return targetOf(storage, id);
    } else if (exists(storage, id)) {
      return id;
    }
    List<StorageMetadata> all = list(storage);
    if (id.equals(BEST)) {
      return best(storage, all);
    }
    List<StorageMetadata> atStep = atStep(all, id);
    if (!atStep.isEmpty()) {
      // After a restart or a rollback, a run may have saved one step twice.
      Optional<String> first = atStep.get(0).run();
      boolean oneRun =
          first.isPresent() && atStep.stream().allMatch(each -> each.run().equals(first));
      return oneRun ? atStep.get(atStep.size() - 1).storageId() : only(id, atStep).orElseThrow();
    } else if (STEP.matcher(id).matches()
        && run != null
        && id.length() < LEAST_DIGITS_OF_A_PREFIX) {
      throw new CheckpointNotFoundException(
          all.isEmpty()
              ? noneIn(storage)
              : "There is no checkpoint %s of run %s in %s. Its last steps: %s"
                  .formatted(
                      id,
                      run,
                      storage,
                      all.stream()
                          .skip(Math.max(0, all.size() - MOST_STEPS_NAMED))
                          .map(each -> each.step().orElse(0))
                          .toList()));
    } else if (id.matches("[0-9]+") && id.length() < LEAST_DIGITS_OF_A_PREFIX) {
      return id;
    } else if (storage.aliases().containsKey(id)) {
      throw new CheckpointNotFoundException(
          "There is no checkpoint %s in %s. For the alias, give @%s".formatted(id, storage, id));
    }
    List<StorageMetadata> starting = all.stream().filter(each -> isStartOf(each, id)).toList();
    Set<String> ids = starting.stream().map(StorageMetadata::storageId).collect(Collectors.toSet());
    // A checkpoint and its slim copy are one, as for a step.
    return only(
            id,
            starting.stream()
                .filter(each -> !ids.contains(each.labels().getOrDefault("cairn.slim_of", "")))
                .toList())
        .orElse(id);
  }

  private static String targetOf(StorageManager storage, String alias) throws IOException {
    try {
      return storage.checkpoint(alias).metadata().storageId();
    } catch (CorruptCheckpointException | UnsupportedFormatException e) {
      return storage.aliases().getOrDefault(alias.substring(1), alias);
    }
  }

  private static void checkOneRun(StorageManager storage, String word, List<StorageMetadata> all) {
    Set<String> runs = new TreeSet<>();
    all.forEach(checkpoint -> checkpoint.run().ifPresent(runs::add));
    boolean outsideRuns = all.stream().anyMatch(checkpoint -> checkpoint.run().isEmpty());
    if (runs.size() > (outsideRuns ? 0 : 1)) {
      throw new IllegalArgumentException(
          "'"
              + word
              + "' is ambiguous in "
              + storage
              + ". Give an id, or --run with one of "
              + runs);
    }
  }

  /** Among ids that people chose, an absent ckpt-1 must not pass for ckpt-10 or ckpt-1-slim. */
  private static boolean isStartOf(StorageMetadata checkpoint, String typed) {
    String id = checkpoint.storageId();
    boolean madeUp = checkpoint.run().isPresent() || id.matches("[0-9a-f-]{36}");
    return id.startsWith(typed) && (madeUp || id.substring(typed.length()).matches("[A-Za-z].*"));
  }

  private static List<StorageMetadata> atStep(List<StorageMetadata> all, String id) {
    if (!STEP.matcher(id).matches()) {
      return List.of();
    }
    OptionalLong step = OptionalLong.of(Long.parseLong(id.replace("step", "")));
    List<StorageMetadata> found = all.stream().filter(each -> each.step().equals(step)).toList();
    // A partial one gives way to a whole one, but not to another run's.
    return found.stream()
        .filter(
            each ->
                !each.partial()
                    || found.stream()
                        .noneMatch(
                            other ->
                                !other.partial()
                                    && (each.run().isEmpty() || each.run().equals(other.run()))))
        .toList();
  }

  private static Optional<String> only(String typed, List<StorageMetadata> matches) {
    if (matches.size() > 1) {
      throw new IllegalArgumentException(
          "'%s' matches %s checkpoints, among them %s. Give one of the ids"
              .formatted(
                  typed,
                  matches.size(),
                  matches.stream()
                      .limit(5)
                      .map(StorageMetadata::storageId)
                      .collect(Collectors.joining(", "))));
    }
    return matches.stream().map(StorageMetadata::storageId).findAny();
  }

  private String best(StorageManager storage, List<StorageMetadata> all) throws IOException {
    Set<String> recorded = new TreeSet<>();
    all.forEach(checkpoint -> recorded.addAll(checkpoint.metrics().keySet()));
    if (all.isEmpty()) {
      throw new CheckpointNotFoundException(noneIn(storage));
    } else if (metric == null || mode == null) {
      throw new IOException(
          "There is no checkpoint best in %s. For the best by a metric, give --mode and --metric with one of %s"
              .formatted(storage, recorded));
    }
    List<StorageMetadata> sound = all.stream().filter(each -> !each.damaged()).toList();
    String none =
        "No whole checkpoint in %s has a number for %s. They have: %s"
            .formatted(storage, metric, recorded);
    return RetentionPolicy.best(1, metric, mode).keep(sound, Instant.now()).keySet().stream()
        .findAny()
        .orElseThrow(() -> new IOException(none));
  }
}
