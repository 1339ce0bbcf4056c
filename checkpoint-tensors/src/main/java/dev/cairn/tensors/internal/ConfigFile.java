package dev.cairn.tensors.internal;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.core.JsonToken;
import com.fasterxml.jackson.core.json.JsonReadFeature;
import dev.cairn.Checkpoint;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.util.Map;
import java.util.Set;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.zip.CRC32;
import java.util.zip.CheckedInputStream;
import java.util.zip.Checksum;

/** Reads a configuration or a tokenizer of Hugging Face's, which may be tens of megabytes. */
public final class ConfigFile {
  /** Stands for the key in a file that is not a JSON object. */
  public static final String CONTENT = "its content";

  private static final JsonFactory JSON =
      JsonFactory.builder()
          .disable(JsonFactory.Feature.CANONICALIZE_FIELD_NAMES)
          .enable(JsonReadFeature.ALLOW_NON_NUMERIC_NUMBERS)
          .build();
  private static final Set<String> TYPE_KEYS = Set.of("dtype", "torch_dtype");

  /** These say how and where a model was last used, and nothing of what its weights mean. */
  private static final Set<String> INCIDENTAL =
      Set.of(
          "_name_or_path",
          "_diffusers_version",
          "transformers_version",
          "peft_version",
          "dtype",
          "torch_dtype",
          "use_cache",
          "inference_mode",
          "truncation",
          "padding");

  private static final Map<FloatFormat, String> TYPE_NAMES =
      Map.of(
          FloatFormat.F64, "float64",
          FloatFormat.F32, "float32",
          FloatFormat.F16, "float16",
          FloatFormat.BF16, "bfloat16");

  private ConfigFile() {}

  /** Returns a configuration that names another type, and its parts' configurations too. */
  public static byte[] withType(Checkpoint checkpoint, String name, FloatFormat type)
      throws IOException {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    try (InputStream file = LoaderFiles.open(checkpoint, name);
        JsonParser in = JSON.createParser(file);
        JsonGenerator out = JSON.createGenerator(bytes).useDefaultPrettyPrinter()) {
      for (JsonToken token; (token = in.nextToken()) != null; ) {
        if (token.isNumeric()) {
          out.writeNumber(in.getText());
        } else if (token == JsonToken.VALUE_STRING
            && in.currentName() != null
            && TYPE_KEYS.contains(in.currentName())
            && TYPE_NAMES.containsValue(in.getText())) {
          out.writeString(requireNonNull(TYPE_NAMES.get(type)));
        } else {
          out.copyCurrentEvent(in);
        }
      }
    } catch (JsonProcessingException e) {
      throw new IOException(
          "%s in %s is not JSON, so its type cannot be set: %s"
              .formatted(name, checkpoint, e.getOriginalMessage()),
          e);
    }
    return bytes.toByteArray();
  }

  /** Returns each key's value, or a checksum of one that is large. A null is left out. */
  public static SortedMap<String, String> settings(Checkpoint checkpoint, String name)
      throws IOException {
    SortedMap<String, String> settings = new TreeMap<>();
    // A vocabulary has a key for each token.
    if (name.endsWith(".json") && !name.endsWith("vocab.json")) {
      try (InputStream file = LoaderFiles.open(checkpoint, name);
          JsonParser in = JSON.createParser(file)) {
        if (in.nextToken() == JsonToken.START_OBJECT) {
          for (String key; (key = in.nextFieldName()) != null; in.skipChildren()) {
            if (in.nextToken() != JsonToken.VALUE_NULL && !INCIDENTAL.contains(key)) {
              settings.put(key, valueOf(in, key));
            }
          }
          return settings;
        }
      } catch (JsonProcessingException e) {
        settings.clear();
      }
    }
    try (CheckedInputStream in =
        new CheckedInputStream(LoaderFiles.open(checkpoint, name), new CRC32())) {
      in.transferTo(OutputStream.nullOutputStream());
      settings.put(CONTENT, describe(in.getChecksum()));
    }
    return settings;
  }

  private static String valueOf(JsonParser in, String key) throws IOException {
    if (in.currentToken().isNumeric()) {
      return in.getText().replaceFirst("\\.0$", "");
    } else if (in.currentToken().isScalarValue()) {
      return in.getText();
    } else if (key.endsWith("_modules") && in.currentToken() == JsonToken.START_ARRAY) {
      // PEFT writes a set, in another order in each process.
      Set<String> modules = new TreeSet<>();
      for (; in.nextToken() != JsonToken.END_ARRAY; in.skipChildren()) {
        modules.add(in.getText());
      }
      return modules.toString();
    }
    Checksum sum = new CRC32();
    for (int depth = 1; depth > 0; ) {
      JsonToken token = in.nextToken();
      depth += token.isStructStart() ? 1 : token.isStructEnd() ? -1 : 0;
      // Deeper down, such a key is a token of a vocabulary.
      if (token == JsonToken.FIELD_NAME
          && key.endsWith("config")
          && INCIDENTAL.contains(in.getText())) {
        in.nextToken();
        in.skipChildren();
      } else {
        sum.update((in.getText() + "\n").getBytes(UTF_8));
      }
    }
    return describe(sum);
  }

  private static String describe(Checksum sum) {
    return "one with the checksum %08x".formatted(sum.getValue());
  }
}
