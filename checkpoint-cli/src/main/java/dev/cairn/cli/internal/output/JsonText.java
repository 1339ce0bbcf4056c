package dev.cairn.cli.internal.output;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import com.fasterxml.jackson.core.json.JsonReadFeature;
import com.fasterxml.jackson.core.json.JsonWriteFeature;
import dev.cairn.StorageMetadata;
import java.io.IOException;
import java.io.StringWriter;
import java.io.Writer;
import java.util.Map;
import java.util.OptionalLong;

/** Writes the JSON of the commands. NaN and the infinities become strings. */
public final class JsonText {
  static final JsonFactory FACTORY =
      JsonFactory.builder()
          .enable(JsonReadFeature.ALLOW_NON_NUMERIC_NUMBERS)
          .enable(JsonWriteFeature.ESCAPE_NON_ASCII)
          .build();

  public interface Content {
    void write(JsonGenerator out) throws IOException;
  }

  /** Writes the fields of an item's object. */
  public interface Fields<T> {
    void write(JsonGenerator out, T item) throws IOException;
  }

  private JsonText() {}

  public static <T> void array(JsonGenerator out, Iterable<T> items, Fields<T> fields)
      throws IOException {
    out.writeStartArray();
    for (T item : items) {
      out.writeStartObject();
      fields.write(out, item);
      out.writeEndObject();
    }
    out.writeEndArray();
  }

  public static void labels(JsonGenerator out, Map<String, String> labels) throws IOException {
    out.writeObjectFieldStart("labels");
    for (Map.Entry<String, String> label : labels.entrySet()) {
      out.writeStringField(label.getKey(), label.getValue());
    }
    out.writeEndObject();
  }

  public static String of(boolean pretty, Content content) throws IOException {
    StringWriter text = new StringWriter();
    write(text, pretty, content);
    return text.toString();
  }

  /** Leaves the writer open. */
  static void write(Writer text, boolean pretty, Content content) throws IOException {
    try (JsonGenerator out =
        FACTORY.createGenerator(text).disable(JsonGenerator.Feature.AUTO_CLOSE_TARGET)) {
      content.write(pretty ? out.useDefaultPrettyPrinter() : out);
    }
  }

  public static void step(JsonGenerator out, String field, OptionalLong step) throws IOException {
    out.writeFieldName(field);
    if (step.isPresent()) {
      out.writeNumber(step.getAsLong());
    } else {
      out.writeNull();
    }
  }

  public static void metrics(JsonGenerator out, String field, Map<String, Double> metrics)
      throws IOException {
    out.writeObjectFieldStart(field);
    for (Map.Entry<String, Double> metric : metrics.entrySet()) {
      out.writeNumberField(metric.getKey(), metric.getValue());
    }
    out.writeEndObject();
  }

  public static void metadata(JsonGenerator out, StorageMetadata metadata) throws IOException {
    out.writeStartObject();
    fields(out, metadata);
    out.writeEndObject();
  }

  public static void fields(JsonGenerator out, StorageMetadata metadata) throws IOException {
    try (JsonParser in = FACTORY.createParser(metadata.toJson())) {
      in.nextToken();
      while (in.nextToken() == JsonToken.FIELD_NAME) {
        out.copyCurrentStructure(in);
      }
    }
  }
}
