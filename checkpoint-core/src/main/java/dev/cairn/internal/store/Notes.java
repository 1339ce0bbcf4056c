package dev.cairn.internal.store;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.cairn.StorageMetadata;
import dev.cairn.internal.format.Json;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.Limits;
import java.io.IOException;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.Collections;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.SortedSet;
import java.util.TreeSet;
import java.util.regex.Pattern;

/**
 * The write-once additions to a checkpoint.
 *
 * @param pinned whether retention and {@code delete} must spare it
 * @param aliases the aliases that hold it, as a pin does
 * @param deleting whether some process may remove it at any moment
 * @param touched whether a deleter or sweeper has been at it, so that files may be missing
 * @param damaged whether a resume found it damaged
 * @param unknown whether it has a note that this version cannot read, which may be protecting it
 * @param metrics the metrics added after the commit
 */
public record Notes(
    boolean pinned,
    SortedSet<String> aliases,
    boolean deleting,
    boolean touched,
    boolean damaged,
    boolean unknown,
    Map<String, Double> metrics) {
  public static final Notes NONE =
      new Notes(false, Collections.emptySortedSet(), false, false, false, false, Map.of());

  static final String PIN = "pin";

  /**
   * Stands in for {@link #PIN} where an earlier release's sweep has taken that name. Elsewhere it
   * may be {@link AliasMover#GUARD}.
   */
  static final String SECOND_PIN = "pinned";

  static final String DAMAGED = "damaged";
  static final String ANNOUNCEMENT = "deleting-";

  private static final Pattern ANNOUNCED = Pattern.compile(ANNOUNCEMENT + "[0-9a-f-]{36}");

  private static final Pattern METRIC = Pattern.compile("metric-[0-9a-f]{32}");

  public static Notes read(OpenStore store, String id) throws IOException {
    List<String> names = names(store, id);
    boolean unknown = false;
    Map<String, Double> metrics = new HashMap<>();
    SortedSet<String> aliases = new TreeSet<>();
    for (String name : names) {
      Optional<AliasHold> hold = AliasHold.parse(name);
      if (hold.isPresent() && hold.get().counts(store, id)) {
        aliases.add(hold.get().alias());
      } else if (METRIC.matcher(name).matches()) {
        Optional<byte[]> note = store.blobs().readSmall(Layout.notes(id) + name);
        unknown |= note.isPresent() && !parseMetric(name, note.get(), metrics);
      } else {
        unknown |= !isState(name);
      }
    }
    PinState pin = names.contains(PIN) ? PinState.read(store, id) : PinState.OPEN;
    boolean deleting = pin == PinState.DELETING || names.stream().anyMatch(Notes::isAnnouncement);
    return new Notes(
        pin == PinState.PINNED || (names.contains(SECOND_PIN) && hasSecondPin(store, id, pin)),
        aliases,
        deleting,
        deleting || pin == PinState.SWEPT,
        names.contains(DAMAGED),
        unknown,
        metrics);
  }

  static String secondPin(String id) {
    return Layout.notes(id) + SECOND_PIN;
  }

  static boolean needsSecondPin(PinState first) {
    return first == PinState.SWEPT || first == PinState.DELETING;
  }

  static boolean hasSecondPin(OpenStore store, String id, PinState first) throws IOException {
    return store.blobs().readSmall(secondPin(id)).filter(note -> !isGuard(note, first)).isPresent();
  }

  static boolean hasGuard(OpenStore store, String id, PinState first) throws IOException {
    return store.blobs().readSmall(secondPin(id)).filter(note -> isGuard(note, first)).isPresent();
  }

  private static boolean isGuard(byte[] note, PinState first) {
    return !needsSecondPin(first) && AliasMover.GUARD.equals(Json.parseStrings(note).get("kind"));
  }

  static boolean isAnnouncement(String name) {
    return ANNOUNCED.matcher(name).matches();
  }

  /**
   * Returns whether somebody meant to delete the checkpoint, as opposed to a sweep that took it for
   * debris.
   */
  public static boolean hasDeleter(OpenStore store, String id) throws IOException {
    for (String name : names(store, id)) {
      Optional<byte[]> note =
          isAnnouncement(name)
              ? store.blobs().readSmall(Layout.notes(id) + name)
              : Optional.empty();
      if (note.isPresent() && "deletion".equals(Json.parseStrings(note.get()).get("kind"))) {
        return true;
      }
    }
    return PinState.read(store, id) == PinState.DELETING;
  }

  /** Returns whether a note tells of this one copy's standing in its store. */
  public static boolean isState(String name) {
    return Set.of(PIN, SECOND_PIN, DAMAGED).contains(name)
        || isAnnouncement(name)
        || AliasHold.parse(name).isPresent();
  }

  /** Lists the notes. A name that starts with a dot is some program's temporary file. */
  private static List<String> names(OpenStore store, String id) throws IOException {
    return store.backend().children(Layout.notes(id)).stream()
        .filter(name -> !name.startsWith("."))
        .toList();
  }

  private static boolean parseMetric(String noteName, byte[] note, Map<String, Double> into) {
    Map<String, String> fields = Json.parseStrings(note);
    String name = fields.getOrDefault("name", "");
    try {
      double value = Double.parseDouble(fields.getOrDefault("value", ""));
      if (!metricNoteName(name).equals(noteName)) {
        return false;
      }
      into.put(name, value);
      return true;
    } catch (NumberFormatException e) {
      return false;
    }
  }

  /** A metric's name may hold anything, so its note is named by a hash. */
  static String metricNoteName(String metric) {
    try {
      byte[] hash = MessageDigest.getInstance("SHA-256").digest(metric.getBytes(UTF_8));
      return "metric-" + HexFormat.of().formatHex(hash, 0, 16);
    } catch (NoSuchAlgorithmException e) {
      throw new AssertionError("Every JVM has SHA-256", e);
    }
  }

  static byte[] metricNote(String name, double value) {
    return Json.object(
        out -> {
          out.writeStringField("name", name);
          out.writeNumberField("value", value);
        });
  }

  public StorageMetadata applyTo(StorageMetadata metadata) {
    return withLateMetrics(metadata, metrics).pinned(pinned).damaged(damaged).build();
  }

  /** Adds those of these metrics that it lacks, up to the limit. */
  static StorageMetadata.Builder withLateMetrics(
      StorageMetadata metadata, Map<String, Double> late) {
    StorageMetadata.Builder builder = metadata.toBuilder();
    late.entrySet().stream()
        .filter(metric -> !metadata.metrics().containsKey(metric.getKey()))
        .limit(Limits.METRICS - metadata.metrics().size())
        .forEach(metric -> builder.metric(metric.getKey(), metric.getValue()));
    return builder;
  }

  /** Returns what keeps the checkpoint even from a deletion on request. */
  public Optional<String> keeper() {
    if (!aliases.isEmpty()) {
      return Optional.of(
          (pinned ? "pinned, and " : "")
              + "held by the alias "
              + String.join(" and the alias ", aliases));
    }
    return pinned ? Optional.of("pinned") : Optional.empty();
  }

  /** Returns why retention must leave the checkpoint alone, whatever the policy. */
  public Optional<String> protection() {
    if (keeper().isPresent()) {
      return keeper();
    } else if (damaged) {
      return Optional.of("found damaged, and kept for inspection");
    } else if (unknown) {
      return Optional.of("has a note that this version of Cairn does not know");
    }
    return Optional.empty();
  }
}
