package dev.cairn;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import dev.cairn.internal.format.Json;
import dev.cairn.internal.format.Labels;
import dev.cairn.internal.format.Limits;
import dev.cairn.internal.format.MetadataJson;
import dev.cairn.internal.format.Names;
import dev.cairn.internal.format.RunId;
import java.time.Instant;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.SortedMap;
import java.util.TreeMap;
import org.jspecify.annotations.Nullable;

/** What is known about a committed checkpoint without reading its files. Immutable. */
public final class StorageMetadata {
  private final String storageId;
  private final SortedMap<String, Long> resources;
  private final SortedMap<String, String> labels;
  private final SortedMap<String, Double> metrics;
  private final @Nullable String framework;
  private final @Nullable String format;
  private final OptionalLong step;
  private final Instant createdAt;
  private final @Nullable String continues;
  private final boolean pinned;
  private final boolean damaged;

  private StorageMetadata(Builder builder) {
    storageId = builder.storageId;
    resources = builder.resources;
    labels = Collections.unmodifiableSortedMap(new TreeMap<>(builder.labels));
    metrics = Collections.unmodifiableSortedMap(new TreeMap<>(builder.metrics));
    framework = builder.framework;
    format = builder.format;
    step = builder.step;
    createdAt = builder.createdAt;
    continues = builder.continues;
    pinned = builder.pinned;
    damaged = builder.damaged;
  }

  /** Starts metadata for an id. A commit makes its own; this is for tests and for other tools. */
  public static Builder builder(String storageId) {
    return new Builder(Names.checkId(storageId));
  }

  /**
   * Parses what {@link #toJson} wrote, or Determined's form with {@code uuid}. Unknown fields are
   * ignored.
   *
   * @throws IllegalArgumentException naming the field or position that is wrong
   */
  public static StorageMetadata fromJson(String json) {
    String text = json.startsWith("\uFEFF") ? json.substring(1) : json;
    return Json.parse(text.getBytes(UTF_8), MetadataJson::read);
  }

  /** Returns this as one JSON object, in which NaN and the infinities are strings. */
  public String toJson() {
    return new String(Json.object(out -> MetadataJson.write(this, out)), UTF_8).strip();
  }

  /** Returns the id, which is also the name of the checkpoint's directory. */
  public String storageId() {
    return storageId;
  }

  /** Returns each relative path with its size, sorted. A directory ends in {@code /} and has 0. */
  public Map<String, Long> resources() {
    return resources;
  }

  /** Returns the sum of the files' sizes. */
  public long totalBytes() {
    return resources.values().stream().mapToLong(Long::longValue).sum();
  }

  /** Returns the labels, sorted by key. */
  public Map<String, String> labels() {
    return labels;
  }

  /** Returns the metrics, sorted by name, with those that were added after the commit. */
  public Map<String, Double> metrics() {
    return metrics;
  }

  /** Returns the framework that the writer named. */
  public Optional<String> framework() {
    return Optional.ofNullable(framework);
  }

  /** Returns the file format that the writer named. */
  public Optional<String> format() {
    return Optional.ofNullable(format);
  }

  /** Returns the training step that the writer gave. */
  public OptionalLong step() {
    return step;
  }

  /** Returns the time of the commit by the writer's clock. */
  public Instant createdAt() {
    return createdAt;
  }

  /**
   * Returns the name of the run that has committed this, or the checkpoint of which it is the slim
   * copy.
   */
  public Optional<String> run() {
    return RunId.parseMember(storageId).map(RunId::run);
  }

  /** Returns the id of the checkpoint that the run had last resumed or saved before this one. */
  public Optional<String> continues() {
    return Optional.ofNullable(continues);
  }

  /** Returns whether the checkpoint was pinned when this was read. */
  public boolean pinned() {
    return pinned;
  }

  /** Returns whether damage had been recorded when this was read. False does not prove it whole. */
  public boolean damaged() {
    return damaged;
  }

  /**
   * Returns whether the writer {@linkplain Draft#markDiverged marked} its weights as not finite.
   */
  public boolean diverged() {
    return "true".equals(labels.get(Labels.DIVERGED));
  }

  /**
   * Returns whether this is a {@linkplain StorageManager#slim slimmed} copy or an average, which
   * lacks part of a job's state. No run goes on from it.
   */
  public boolean partial() {
    return "true".equals(labels.get(Labels.PARTIAL)) || RunId.isSlim(storageId);
  }

  /** Returns a builder that starts from these values. */
  public Builder toBuilder() {
    Builder copy = new Builder(storageId);
    copy.resources = resources;
    copy.labels.putAll(labels);
    copy.metrics.putAll(metrics);
    copy.framework = framework;
    copy.format = format;
    copy.step = step;
    copy.createdAt = createdAt;
    copy.continues = continues;
    copy.pinned = pinned;
    copy.damaged = damaged;
    return copy;
  }

  private List<Object> fields() {
    return Arrays.asList(
        storageId, resources, labels, metrics, framework, format, step, createdAt, continues,
        pinned, damaged);
  }

  @Override
  public boolean equals(@Nullable Object other) {
    return other instanceof StorageMetadata that && fields().equals(that.fields());
  }

  @Override
  public int hashCode() {
    return storageId.hashCode();
  }

  @Override
  public String toString() {
    return storageId + (step.isPresent() ? " (step " + step.getAsLong() + ")" : "");
  }

  /** Builds metadata. A value beyond the format's limits is an {@link IllegalArgumentException}. */
  public static final class Builder {
    private final String storageId;
    private SortedMap<String, Long> resources = Collections.emptySortedMap();
    private final Map<String, String> labels = new HashMap<>();
    private final Map<String, Double> metrics = new HashMap<>();
    private @Nullable String framework;
    private @Nullable String format;
    private OptionalLong step = OptionalLong.empty();
    private Instant createdAt = Instant.EPOCH;
    private @Nullable String continues;
    private boolean pinned;
    private boolean damaged;

    private Builder(String storageId) {
      this.storageId = storageId;
    }

    /** Replaces the resources. */
    public Builder resources(Map<String, Long> resources) {
      // Unlike the constructor, this copies a map that is sorted already in linear time.
      SortedMap<String, Long> sorted = new TreeMap<>();
      sorted.putAll(resources);
      this.resources = Collections.unmodifiableSortedMap(sorted);
      return this;
    }

    /** Sets a label. */
    public Builder label(String key, String value) {
      put(labels, "label", Limits.LABELS, key, checkText("value of label " + key, value));
      return this;
    }

    /** Sets a metric, which may be NaN or infinite. */
    public Builder metric(String name, double value) {
      put(metrics, "metric", Limits.METRICS, name, value);
      return this;
    }

    /** Sets the framework. */
    public Builder framework(String framework) {
      this.framework = checkText("framework", framework);
      return this;
    }

    /** Sets the file format. */
    public Builder format(String format) {
      this.format = checkText("format", format);
      return this;
    }

    /** Sets the step, which is not negative. */
    public Builder step(long step) {
      if (step < 0) {
        throw new IllegalArgumentException("The step must not be negative, but is " + step);
      }
      this.step = OptionalLong.of(step);
      return this;
    }

    /** Sets the time of the commit, which is otherwise the start of 1970. */
    public Builder createdAt(Instant createdAt) {
      this.createdAt = requireNonNull(createdAt);
      return this;
    }

    /** Sets the checkpoint that this one continues. */
    public Builder continues(String storageId) {
      this.continues = Names.checkId(storageId);
      return this;
    }

    /** Sets whether the checkpoint is pinned. This pins nothing in a store. */
    public Builder pinned(boolean pinned) {
      this.pinned = pinned;
      return this;
    }

    /** Sets whether damage has been recorded. This changes nothing in a store. */
    public Builder damaged(boolean damaged) {
      this.damaged = damaged;
      return this;
    }

    /** Returns the metadata. */
    public StorageMetadata build() {

      return new StorageMetadata(this);
    }

    private static <V> void put(Map<String, V> map, String kind, int limit, String key, V value) {
      if (key.isEmpty() || !UTF_8.newEncoder().canEncode(key) || key.length() > Limits.KEY_CHARS) {
        throw new IllegalArgumentException(
            "The %s name %s must be valid Unicode of 1 to %s characters"
                .formatted(kind, Names.quote(key), Limits.KEY_CHARS));
      }
      if (map.size() >= limit && !map.containsKey(key)) {
        throw new IllegalArgumentException(
            "A checkpoint is limited to " + limit + " " + kind + "s");
      }
      map.put(key, value);
    }

    private static String checkText(String what, String text) {
      if (text.length() > Limits.VALUE_CHARS || !UTF_8.newEncoder().canEncode(text)) {
        throw new IllegalArgumentException(
            "The %s must be valid Unicode of at most %s characters"
                .formatted(what, Limits.VALUE_CHARS));
      }
      return text;
    }
  }
}
