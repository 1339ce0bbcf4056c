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
import java.util.Set;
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

  /** Returns the names of the shards, each of which is a file beside the index. */
  static Set<String> read(TensorFiles files, String index) throws IOException {
    String where = index + " in " + files;
    if (files.size(index) > MAX_BYTES) {
      throw new IOException(where + " is over the limit of " + MAX_BYTES + " bytes");
    }
    Set<String> shards = new TreeSet<>();
    try (InputStream in = files.open(index)) {
      JsonElement json = JsonParser.parseString(new String(in.readAllBytes(), UTF_8));
      JsonElement map =
          requireNonNull(json.getAsJsonObject().get("weight_map"), "it has no weight_map");
      map.getAsJsonObject().asMap().values().forEach(shard -> shards.add(shard.getAsString()));
    } catch (RuntimeException e) {
      throw new IOException(where + " is not a safetensors index: " + e.getMessage(), e);
    }
    for (String shard : shards) {
      if (!shard.matches("[^/\\\\:\\p{Cntrl}]+") || !files.has(shard)) {
        throw new IOException(where + " names " + shard + ", which is not a file beside it");
      }
    }
    return shards;
  }
}
