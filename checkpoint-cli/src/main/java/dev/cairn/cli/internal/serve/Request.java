package dev.cairn.cli.internal.serve;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import com.fasterxml.jackson.core.StreamReadConstraints;
import com.fasterxml.jackson.core.json.JsonReadFeature;
import java.io.IOException;
import java.time.Duration;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Optional;

/**
 * One call of the Python client: an object of scalars, and of objects of scalars. Null is absence.
 */
record Request(Map<String, String> scalars, Map<String, Map<String, String>> objects) {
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
    Request request = new Request(new HashMap<>(), new HashMap<>());
    try (JsonParser in = JSON.createParser(line)) {
      in.nextToken();
      request.read(in, request.scalars);
    }
    return request;
  }

  private void read(JsonParser in, Map<String, String> into) throws IOException {
    for (String name; (name = in.nextFieldName()) != null; ) {
      if (in.nextToken() == JsonToken.START_OBJECT) {
        read(in, objects.computeIfAbsent(name, any -> new LinkedHashMap<>()));
      } else if (in.currentToken() != JsonToken.VALUE_NULL) {
        into.put(name, in.getText());
      }
    }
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

  Optional<Duration> seconds(String name) {
    return optional(name)
        .map(text -> Duration.ofMillis(Math.round(1_000 * Double.parseDouble(text))));
  }

  Map<String, String> labels() {
    return objects.getOrDefault("labels", Map.of());
  }

  Map<String, Double> metrics() {
    Map<String, Double> metrics = new LinkedHashMap<>();
    objects
        .getOrDefault("metrics", Map.of())
        .forEach((name, value) -> metrics.put(name, Double.valueOf(value)));
    return metrics;
  }
}
