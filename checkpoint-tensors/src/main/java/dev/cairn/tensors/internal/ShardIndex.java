package dev.cairn.tensors.internal;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonGenerator;
import dev.cairn.internal.shared.TensorFamilies;
import dev.cairn.tensors.MalformedTensorsException;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.TreeSet;

/** The JSON file that says which shard holds each tensor, as Hugging Face writes it. */
public final class ShardIndex {
  private static final JsonFactory JSON = new JsonFactory();

  private static final String PLAIN_NAME = "[^/\\\\:\\p{Cntrl}]+";

  private ShardIndex() {}

  /** Takes the path of each tensor's shard. */
  public static byte[] encode(Map<String, String> shards, long totalBytes) throws IOException {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    try (JsonGenerator out = JSON.createGenerator(bytes).useDefaultPrettyPrinter()) {
      out.writeStartObject();
      out.writeObjectFieldStart("metadata");
      out.writeNumberField("total_size", totalBytes);
      out.writeEndObject();
      out.writeObjectFieldStart("weight_map");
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

  /**
   * Returns whether none of an index's shards is there. {@code save_pretrained} leaves such a one.
   */
  static boolean isOrphan(TensorFiles files, String index) throws IOException {
    try {
      return TensorFamilies.readIndex(files::open, index, files.size(index))
          .shards()
          .values()
          .stream()
          .distinct()
          .noneMatch(
              shard ->
                  !shard.matches(PLAIN_NAME) || files.has(FileNames.directoryOf(index) + shard));
    } catch (IllegalArgumentException e) {
      // Reading it says what is wrong with it.
      return false;
    }
  }

  /** Returns the path of each tensor's shard, which is a file beside the index. */
  static TensorFamilies.Index read(TensorFiles files, String index) throws IOException {
    String where = index + " in " + files;
    TensorFamilies.Index found;
    try {
      found = TensorFamilies.readIndex(files::open, index, files.size(index));
    } catch (IllegalArgumentException e) {
      throw new MalformedTensorsException(where + " " + e.getMessage());
    }
    Map<String, String> shards = new LinkedHashMap<>(found.shards());
    String directory = FileNames.directoryOf(index);
    for (String shard : new TreeSet<>(shards.values())) {
      if (!shard.matches(PLAIN_NAME) || !files.has(directory + shard)) {
        throw new MalformedTensorsException(
            where + " names " + shard + ", which is not a file beside it");
      }
    }
    shards.replaceAll((tensor, shard) -> directory + shard);
    return new TensorFamilies.Index(shards, found.totalBytes());
  }
}
