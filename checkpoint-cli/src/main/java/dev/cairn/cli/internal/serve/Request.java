package dev.cairn.cli.internal.serve;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import com.fasterxml.jackson.core.StreamReadConstraints;
import com.fasterxml.jackson.core.json.JsonReadFeature;
import dev.cairn.Draft;
import dev.cairn.RetentionPolicy;
import dev.cairn.StorageMetadata;
import dev.cairn.internal.handover.WrittenFiles;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;

/** One line from the Python client, or an object within one. Null is absence. */
record Request(
    Map<String, String> scalars, Map<String, Request> objects, Map<String, Elements> arrays) {
  /** An array's scalars, or its objects. */
  record Elements(List<String> scalars, List<Request> objects) {}

  private static final Elements NONE = new Elements(List.of(), List.of());

  /** Whatever is too long is refused later, by its name. */
  private static final JsonFactory JSON =
      JsonFactory.builder()
          .enable(JsonReadFeature.ALLOW_NON_NUMERIC_NUMBERS)
          .disable(JsonFactory.Feature.CANONICALIZE_FIELD_NAMES)
          .streamReadConstraints(
              StreamReadConstraints.builder()
                  .maxNameLength(Integer.MAX_VALUE)
                  .maxStringLength(Integer.MAX_VALUE)
                  .maxNumberLength(Integer.MAX_VALUE)
                  .build())
          .build();

  static Request parse(String line) throws IOException {
    try (JsonParser in = JSON.createParser(line)) {
      in.nextToken();
      return readObject(in);
    }
  }

  private static Request readObject(JsonParser in) throws IOException {
    Request object = new Request(new LinkedHashMap<>(), new HashMap<>(), new HashMap<>());
    for (String name; (name = in.nextFieldName()) != null; ) {
      JsonToken token = in.nextToken();
      if (token == JsonToken.START_OBJECT) {
        object.objects.put(name, readObject(in));
      } else if (token == JsonToken.START_ARRAY) {
        object.arrays.put(name, readArray(in));
      } else if (token != JsonToken.VALUE_NULL) {
        object.scalars.put(name, in.getText());
      }
    }
    return object;
  }

  private static Elements readArray(JsonParser in) throws IOException {
    Elements elements = new Elements(new ArrayList<>(), new ArrayList<>());
    while (in.nextToken() != JsonToken.END_ARRAY) {
      if (in.currentToken() == JsonToken.START_OBJECT) {
        elements.objects().add(readObject(in));
      } else {
        elements.scalars().add(in.getText());
      }
    }
    return elements;
  }

  List<Request> list(String name) {
    return arrays.getOrDefault(name, NONE).objects();
  }

  List<String> words(String name) {
    return arrays.getOrDefault(name, NONE).scalars();
  }

  List<Long> numbers(String name) {
    return words(name).stream().map(Long::valueOf).toList();
  }

  Optional<String> optional(String name) {
    return Optional.ofNullable(scalars.get(name));
  }

  String text(String name) {
    return optional(name)
        .orElseThrow(() -> new IllegalArgumentException("The request has no " + name));
  }

  long number(String name) {
    try {
      return Long.parseLong(text(name));
    } catch (NumberFormatException e) {
      throw new IllegalArgumentException(
          "The %s must be at most %s, but is %s".formatted(name, Long.MAX_VALUE, text(name)), e);
    }
  }

  int count(String name) {
    if (!text(name).matches("-?[0-9]{1,9}")) {
      throw new IllegalArgumentException(name + " may have at most 9 digits, but is " + text(name));
    }
    return Integer.parseInt(text(name));
  }

  boolean flag(String name) {
    return Boolean.parseBoolean(scalars.get(name));
  }

  RetentionPolicy.Mode mode() {
    return RetentionPolicy.Mode.valueOf(text("mode").toUpperCase(Locale.ROOT));
  }

  Optional<Duration> seconds(String name) {
    return optional(name)
        .map(text -> Duration.ofMillis(Math.round(1_000 * Double.parseDouble(text))));
  }

  Map<String, String> texts(String name) {
    Request object = objects.get(name);
    return object == null ? Map.of() : object.scalars;
  }

  Map<String, Double> metrics() {
    Map<String, Double> metrics = new LinkedHashMap<>();
    texts("metrics").forEach((name, value) -> metrics.put(name, Double.valueOf(value)));
    return metrics;
  }

  /**
   * Returns a save's step. A bad step, label or metric is refused before the script has written
   * anything.
   */
  long checkedStep() {
    StorageMetadata.Builder check = StorageMetadata.builder("check").step(number("step"));
    texts("labels").forEach((key, value) -> check.label(WrittenFiles.checkLabel(key), value));
    metrics().forEach(check::metric);
    return number("step");
  }

  /** Gives a draft this save's labels and metrics. */
  Draft describe(Draft draft) {
    texts("labels").forEach(draft::label);
    metrics().forEach(draft::metric);
    return flag("diverged") ? draft.markDiverged() : draft;
  }
}
