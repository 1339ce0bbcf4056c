package dev.cairn.djl.internal.tensors;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import com.google.gson.JsonElement;
import com.google.gson.JsonParser;
import java.io.IOException;
import java.io.InputStream;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.TreeMap;
import java.util.TreeSet;

/** The JSON file that says which shard holds each tensor, as Hugging Face writes it. */
final class ShardIndex {
  static final String SUFFIX = Shard.EXTENSION + ".index.json";

  private static final int MAX_BYTES = 32 << 20;
  private static final Gson GSON =
      new GsonBuilder().setPrettyPrinting().disableHtmlEscaping().create();

  private ShardIndex() {}

  static byte[] encode(Map<String, String> fileByTensor, long totalBytes) {
    Map<String, Object> index = new LinkedHashMap<>();
    index.put("metadata", Map.of("total_size", totalBytes));
    index.put("weight_map", fileByTensor);
    return (GSON.toJson(index) + "\n").getBytes(UTF_8);
  }

  /** Returns the shard of each tensor, which is a file beside the index. */
  static Map<String, String> read(TensorFiles files, String index) throws IOException {
    String where = index + " in " + files;
    if (files.size(index) > MAX_BYTES) {
      throw new IOException(where + " is over the limit of " + MAX_BYTES + " bytes");
    }
    Map<String, String> shards = new TreeMap<>();
    try (InputStream in = files.open(index)) {
      JsonElement json = JsonParser.parseString(new String(in.readAllBytes(), UTF_8));
      JsonElement map =
          requireNonNull(json.getAsJsonObject().get("weight_map"), "it has no weight_map");
      map.getAsJsonObject()
          .asMap()
          .forEach((tensor, shard) -> shards.put(tensor, shard.getAsString()));
    } catch (RuntimeException e) {
      throw new IOException(where + " is not a safetensors index: " + e.getMessage(), e);
    }
    for (String shard : new TreeSet<>(shards.values())) {
      if (!shard.matches("[^/\\\\:\\p{Cntrl}]+") || !files.has(shard)) {
        throw new IOException(where + " names " + shard + ", which is not a file beside it");
      }
    }
    return shards;
  }
}
