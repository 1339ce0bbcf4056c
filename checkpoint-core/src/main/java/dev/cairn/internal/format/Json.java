package dev.cairn.internal.format;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.JsonLocation;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.core.JsonToken;
import com.fasterxml.jackson.core.StreamReadConstraints;
import com.fasterxml.jackson.core.json.JsonReadFeature;
import com.fasterxml.jackson.core.util.DefaultIndenter;
import com.fasterxml.jackson.core.util.DefaultPrettyPrinter;
import com.fasterxml.jackson.core.util.Separators;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.Reader;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;

/**
 * Streaming JSON for the format's few documents. No tree is built, so a hostile document costs no
 * more memory than what it legitimately describes. Malformed input is an {@link
 * IllegalArgumentException}, which keeps it apart from a store that cannot be reached.
 */
public final class Json {
  private static final JsonFactory FACTORY =
      JsonFactory.builder()
          .disable(JsonFactory.Feature.CANONICALIZE_FIELD_NAMES)
          // Python writes NaN bare, and Determined's metadata comes from Python.
          .enable(JsonReadFeature.ALLOW_NON_NUMERIC_NUMBERS)
          .streamReadConstraints(
              StreamReadConstraints.builder()
                  .maxNestingDepth(Limits.NESTING)
                  .maxStringLength(4 * Limits.VALUE_CHARS)
                  .maxNumberLength(64)
                  .build())
          .build();

  /** Writes the fields of an object. */
  public interface Fields {
    void write(JsonGenerator out) throws IOException;
  }

  /** Reads the value under the parser's cursor. */
  public interface Value<T> {
    T read(JsonParser in) throws IOException;
  }

  /** Reads one field's value, or leaves it to be skipped. */
  public interface Field {
    void read(String name) throws IOException;
  }

  private Json() {}

  public static byte[] object(Fields fields) {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    try (JsonGenerator out = FACTORY.createGenerator(bytes)) {
      out.setPrettyPrinter(
          new DefaultPrettyPrinter()
              .withObjectIndenter(new DefaultIndenter("  ", "\n"))
              .withSeparators(
                  Separators.createDefaultInstance()
                      .withObjectFieldValueSpacing(Separators.Spacing.AFTER)));
      out.writeStartObject();
      fields.write(out);
      out.writeEndObject();
    } catch (IOException e) {
      throw new IllegalArgumentException(e.getMessage(), e);
    }
    bytes.write('\n');
    return bytes.toByteArray();
  }

  public static byte[] strings(Map<String, String> fields) {
    return object(
        out -> {
          for (Map.Entry<String, String> field : new TreeMap<>(fields).entrySet()) {
            out.writeStringField(field.getKey(), field.getValue());
          }
        });
  }

  /** Returns the scalar fields of a small object as text, or none if it is torn or malformed. */
  public static Map<String, String> parseStrings(byte[] json) {
    Map<String, String> fields = new HashMap<>();
    try {
      return parse(
          json,
          in -> {
            eachField(
                in,
                name -> {
                  if (in.currentToken().isScalarValue()) {
                    fields.put(name, in.getText());
                  }
                });
            return fields;
          });
    } catch (IllegalArgumentException e) {
      return Map.of();
    }
  }

  public static <T> T parse(byte[] json, Value<T> value) {
    // Decoding here keeps Jackson from guessing at UTF-16 or UTF-32.
    Reader text = new InputStreamReader(new ByteArrayInputStream(json), UTF_8.newDecoder());
    try (JsonParser in = FACTORY.createParser(text)) {
      if (in.nextToken() == null) {
        throw new IllegalArgumentException("The JSON is empty");
      }
      T result = value.read(in);
      if (in.nextToken() != null) {
        throw new IllegalArgumentException("There is text after the JSON");
      }
      return result;
    } catch (JsonProcessingException e) {
      JsonLocation at = e.getLocation();
      String place =
          at == null ? "" : " at line " + at.getLineNr() + ", column " + at.getColumnNr();
      throw new IllegalArgumentException("Bad JSON" + place + ": " + e.getOriginalMessage(), e);
    } catch (IOException e) {
      throw new IllegalArgumentException("The JSON is not UTF-8", e);
    }
  }

  /** Visits the fields of an object, other than those that are null. */
  public static void eachField(JsonParser in, Field field) throws IOException {
    expect(in, in.currentToken() == JsonToken.START_OBJECT, "an object");
    for (String name; (name = in.nextFieldName()) != null; ) {
      if (in.nextToken() != JsonToken.VALUE_NULL) {
        field.read(name);
        in.skipChildren();
      }
    }
  }

  public static <T> List<T> list(JsonParser in, Value<T> element) throws IOException {
    expect(in, in.currentToken() == JsonToken.START_ARRAY, "a list");
    List<T> list = new ArrayList<>();
    while (in.nextToken() != JsonToken.END_ARRAY) {
      list.add(element.read(in));
      Names.checkCount(list.size());
    }
    return list;
  }

  static String text(JsonParser in) throws IOException {
    expect(in, in.currentToken() == JsonToken.VALUE_STRING, "a string");
    return in.getText();
  }

  static long count(JsonParser in) throws IOException {
    expect(
        in,
        in.currentToken() == JsonToken.VALUE_NUMBER_INT && in.getLongValue() >= 0,
        "a whole number");
    return in.getLongValue();
  }

  /** Reads a number, or one of the strings that stand for the numbers that JSON lacks. */
  static double number(JsonParser in) throws IOException {
    if (in.currentToken().isNumeric()) {
      return in.getDoubleValue();
    }
    expect(in, Set.of("NaN", "Infinity", "-Infinity").contains(in.getText()), "a number");
    return Double.parseDouble(in.getText());
  }

  static void expect(JsonParser in, boolean found, String what) throws IOException {
    if (!found) {
      String path = in.getParsingContext().pathAsPointer().toString();
      throw new IllegalArgumentException(
          "Expected " + what + " at " + (path.isEmpty() ? "the top" : Names.quote(path)));
    }
  }
}
