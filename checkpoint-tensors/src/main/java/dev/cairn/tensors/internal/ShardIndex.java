package dev.cairn.tensors.internal;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.JsonParseException;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.core.JsonToken;
import com.fasterxml.jackson.core.json.JsonReadFeature;
import dev.cairn.tensors.MalformedTensorsException;
import java.io.ByteArrayOutputStream;
import java.io.CharConversionException;
import java.io.IOException;
import java.io.InputStream;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.TreeSet;

/** The JSON file that says which shard holds each tensor, as Hugging Face writes it. */
public final class ShardIndex {
  private static final int MAX_BYTES = 32 << 20;
  private static final String WEIGHT_MAP = "weight_map";

  /** People edit this file by hand when they merge or prune models. */
  private static final JsonFactory JSON =
      JsonFactory.builder()
          .disable(JsonFactory.Feature.CANONICALIZE_FIELD_NAMES)
          .enable(
              JsonReadFeature.ALLOW_JAVA_COMMENTS,
              JsonReadFeature.ALLOW_YAML_COMMENTS,
              JsonReadFeature.ALLOW_SINGLE_QUOTES,
              JsonReadFeature.ALLOW_UNQUOTED_FIELD_NAMES,
              JsonReadFeature.ALLOW_TRAILING_COMMA,
              JsonReadFeature.ALLOW_NON_NUMERIC_NUMBERS)
          .build();

  private ShardIndex() {}

  /** Takes the path of each tensor's shard. */
  public static byte[] encode(Map<String, String> shards, long totalBytes) throws IOException {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    try (JsonGenerator out = JSON.createGenerator(bytes).useDefaultPrettyPrinter()) {
      out.writeStartObject();
      out.writeObjectFieldStart("metadata");
      out.writeNumberField("total_size", totalBytes);
      out.writeEndObject();
      out.writeObjectFieldStart(WEIGHT_MAP);
      for (Map.Entry<String, String> shard : shards.entrySet()) {
        out.writeStringField(
            shard.getKey(),
            shard.getValue().substring(FileNames.directoryOf(shard.getValue()).length()));
      }
      out.writeEndObject();
      out.writeEndObject();
      out.writeRaw('\n');
    }
    return bytes.toByteArray();
  }

  /** Returns the path of each tensor's shard, which is a file beside the index. */
  static Map<String, String> read(TensorFiles files, String index) throws IOException {
    String where = index + " in " + files;
    if (files.size(index) > MAX_BYTES) {
      throw new MalformedTensorsException(where + " is over the limit of " + MAX_BYTES + " bytes");
    }
    Map<String, String> shards;
    try (InputStream in = files.open(index);
        JsonParser json = JSON.createParser(in)) {
      shards = parse(json);
    } catch (JsonProcessingException | CharConversionException e) {
      throw new MalformedTensorsException(
          where
              + " is not a safetensors index: "
              + (e instanceof JsonProcessingException json
                  ? json.getOriginalMessage()
                  : e.getMessage()));
    }
    String directory = FileNames.directoryOf(index);
    for (String shard : new TreeSet<>(shards.values())) {
      if (!shard.matches("[^/\\\\:\\p{Cntrl}]+") || !files.has(directory + shard)) {
        throw new MalformedTensorsException(
            where + " names " + shard + ", which is not a file beside it");
      }
    }
    shards.replaceAll((tensor, shard) -> directory + shard);
    return shards;
  }

  private static Map<String, String> parse(JsonParser json) throws IOException {
    json.nextToken();
    for (String field; (field = json.nextFieldName()) != null; json.skipChildren()) {
      if (json.nextToken() == JsonToken.START_OBJECT && field.equals(WEIGHT_MAP)) {
        Map<String, String> shards = new LinkedHashMap<>();
        for (String tensor; (tensor = json.nextFieldName()) != null; ) {
          if (json.nextToken() != JsonToken.VALUE_STRING) {
            throw new JsonParseException(json, "the shard of " + tensor + " is not a string");
          }
          shards.put(tensor, json.getText());
        }
        return shards;
      }
    }
    throw new JsonParseException(json, "it has no weight_map");
  }
}
