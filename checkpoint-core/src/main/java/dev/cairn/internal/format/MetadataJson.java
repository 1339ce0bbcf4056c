package dev.cairn.internal.format;

import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.JsonParser;
import dev.cairn.StorageMetadata;
import java.io.IOException;
import java.time.DateTimeException;
import java.time.Instant;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** {@link StorageMetadata} as JSON, on its own and inside a manifest. */
public final class MetadataJson {
  private MetadataJson() {}

  public static void write(StorageMetadata metadata, JsonGenerator out) throws IOException {
    writeDescription(metadata, out);
    out.writeBooleanField("pinned", metadata.pinned());
    if (metadata.damaged()) {
      out.writeBooleanField("damaged", true);
    }
    out.writeObjectFieldStart("resources");
    for (Map.Entry<String, Long> resource : metadata.resources().entrySet()) {
      out.writeNumberField(resource.getKey(), resource.getValue());
    }
    out.writeEndObject();
  }

  /** Writes the fields that a manifest does not record in some other way. */
  static void writeDescription(StorageMetadata metadata, JsonGenerator out) throws IOException {
    out.writeStringField("storage_id", metadata.storageId());
    out.writeStringField("created_at", metadata.createdAt().toString());
    out.writeFieldName("step");
    if (metadata.step().isPresent()) {
      out.writeNumber(metadata.step().getAsLong());
    } else {
      out.writeNull();
    }
    out.writeStringField("framework", metadata.framework().orElse(null));
    out.writeStringField("format", metadata.format().orElse(null));
    out.writeStringField("continues", metadata.continues().orElse(null));
    out.writeObjectFieldStart("labels");
    for (Map.Entry<String, String> label : metadata.labels().entrySet()) {
      out.writeStringField(label.getKey(), label.getValue());
    }
    out.writeEndObject();
    writeMetrics(metadata, out);
  }

  /** Writes only the step and the metrics of each. */
  public static byte[] writeMeasured(List<StorageMetadata> measurements) {
    return Json.object(
        out -> {
          out.writeArrayFieldStart("measured");
          for (StorageMetadata each : measurements) {
            out.writeStartObject();
            out.writeNumberField("step", each.step().orElse(0));
            writeMetrics(each, out);
            out.writeEndObject();
          }
          out.writeEndArray();
        });
  }

  public static List<StorageMetadata> readMeasured(JsonParser in) throws IOException {
    List<StorageMetadata> measurements = new ArrayList<>();
    Json.eachField(
        in,
        field -> {
          if (field.equals("measured")) {
            measurements.addAll(Json.list(in, each -> read(each, new ArrayList<>(List.of(field)))));
          }
        });
    return measurements;
  }

  private static void writeMetrics(StorageMetadata metadata, JsonGenerator out) throws IOException {
    out.writeObjectFieldStart("metrics");
    for (Map.Entry<String, Double> metric : metadata.metrics().entrySet()) {
      // Jackson quotes NaN and the infinities.
      out.writeNumberField(metric.getKey(), metric.getValue());
    }
    out.writeEndObject();
  }

  public static StorageMetadata read(JsonParser in) throws IOException {
    return read(in, new ArrayList<>());
  }

  /** Adds the ids that it finds to the given ones, and takes the last. */
  private static StorageMetadata read(JsonParser in, List<String> ids) throws IOException {
    StorageMetadata.Builder builder = StorageMetadata.builder("unknown");
    Json.eachField(
        in,
        field -> {
          switch (field) {
            case "storage_id", "uuid" -> ids.add(Names.checkId(Json.text(in)));
            case "created_at" -> builder.createdAt(instant(in));
            case "step" -> builder.step(Json.count(in));
            case "framework" -> builder.framework(Json.text(in));
            case "format" -> builder.format(Json.text(in));
            case "continues" -> builder.continues(Json.text(in));
            case "pinned" -> builder.pinned(in.getBooleanValue());
            case "damaged" -> builder.damaged(in.getBooleanValue());
            case "labels" -> Json.eachField(in, key -> builder.label(key, scalar(in)));
            case "metrics" -> Json.eachField(in, name -> builder.metric(name, Json.number(in)));
            case "resources" -> builder.resources(resources(in));
            default -> {}
          }
        });
    if (ids.isEmpty()) {
      throw new IllegalArgumentException("The metadata has no storage_id");
    }
    return Manifest.renamed(builder.build(), ids.get(ids.size() - 1));
  }

  private static Map<String, Long> resources(JsonParser in) throws IOException {
    Map<String, Long> resources = new HashMap<>();
    Json.eachField(
        in,
        name -> {
          resources.put(name, Json.count(in));
          Names.checkCount(resources.size());
        });
    return resources;
  }

  private static String scalar(JsonParser in) throws IOException {
    Json.expect(in, in.currentToken().isScalarValue(), "a string");
    return in.getText();
  }

  private static Instant instant(JsonParser in) throws IOException {
    try {
      return Instant.parse(Json.text(in));
    } catch (DateTimeException e) {
      throw new IllegalArgumentException("created_at is not a time like 2026-01-31T12:00:00Z", e);
    }
  }
}
