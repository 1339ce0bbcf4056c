package dev.cairn.support;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import com.google.gson.JsonArray;
import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import java.nio.ByteBuffer;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.Base64;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.NavigableSet;
import java.util.Set;
import java.util.TreeMap;
import java.util.stream.Stream;
import java.util.zip.CRC32C;
import org.jspecify.annotations.Nullable;

/** The objects of {@link GcsServer}, and the rules for changing and listing them. */
final class GcsObjects {
  volatile String defaultClass = "STANDARD";
  volatile String defaultKmsKey = "";

  private static final int MAX_PAGE = 1_000;
  private static final int MAX_SOURCES = 32;

  /** An error reply. */
  static final class Refusal extends Exception {
    private static final long serialVersionUID = 1L;

    final int status;

    Refusal(int status, String message) {
      super(message, null, false, false);
      this.status = status;
    }
  }

  record Stored(JsonObject resource, ByteBuffer content) {
    String generation() {
      return resource.get("generation").getAsString();
    }
  }

  private final NavigableMap<String, Stored> objects = new TreeMap<>();
  private long lastGeneration;

  /** The folders of a bucket with a hierarchical namespace, or null in a flat one. */
  volatile @Nullable NavigableSet<String> folders;

  volatile boolean hasRetentionPolicy;

  static void check(boolean holds, int status, String otherwise) throws Refusal {
    if (!holds) {
      throw new Refusal(status, otherwise);
    }
  }

  synchronized Stored get(String name, Map<String, String> query) throws Refusal {
    Stored stored = objects.get(name);
    if (stored == null
        || !query.getOrDefault("generation", stored.generation()).equals(stored.generation())) {
      throw new Refusal(404, "No such object: " + Server.BUCKET + "/" + name);
    }
    checkPrecondition(name, query);
    return stored;
  }

  synchronized void checkPrecondition(String name, Map<String, String> query) throws Refusal {
    Stored stored = objects.get(name);
    String generation = stored == null ? "0" : stored.generation();
    check(
        query.getOrDefault("ifGenerationMatch", generation).equals(generation),
        412,
        "At least one of the pre-conditions you specified did not hold.");
  }

  JsonObject insert(String name, JsonObject metadata, byte[] content, Map<String, String> query)
      throws Refusal {
    check(
        !name.isEmpty()
            && name.getBytes(UTF_8).length <= 1_024
            && !name.matches("(?s).*[\\r\\n].*|\\.\\.?"),
        400,
        "Invalid object name");
    CRC32C crc = new CRC32C();
    crc.update(content);
    String crc32c =
        Base64.getEncoder()
            .encodeToString(ByteBuffer.allocate(4).putInt((int) crc.getValue()).array());
    String claimed = text(metadata, "crc32c", crc32c);
    check(
        claimed.equals(crc32c),
        400,
        "Provided CRC32C \"" + claimed + "\" doesn't match calculated CRC32C \"" + crc32c + "\".");
    JsonObject resource = new JsonObject();
    resource.addProperty("kind", "storage#object");
    resource.addProperty("bucket", Server.BUCKET);
    resource.addProperty("name", name);
    resource.addProperty("size", Integer.toString(content.length));
    resource.addProperty("crc32c", crc32c);
    resource.addProperty("metageneration", "1");
    resource.addProperty("storageClass", text(metadata, "storageClass", defaultClass));
    resource.addProperty("updated", Instant.now().truncatedTo(ChronoUnit.MILLIS).toString());
    if (query.containsKey("kmsKeyName") || !defaultKmsKey.isEmpty()) {
      resource.addProperty("kmsKeyName", query.getOrDefault("kmsKeyName", defaultKmsKey));
    }
    if (hasRetentionPolicy) {
      resource.addProperty("retentionExpirationTime", "2099-01-01T00:00:00.000Z");
    }
    if (metadata.has("metadata")) {
      resource.add("metadata", metadata.get("metadata"));
    }
    synchronized (this) {
      checkPrecondition(name, query);
      resource.addProperty("generation", Long.toString(++lastGeneration));
      objects.put(name, new Stored(resource, ByteBuffer.wrap(content)));
      Set<String> all = folders;
      for (int end = name.indexOf('/'); all != null && end >= 0; end = name.indexOf('/', end + 1)) {
        all.add(name.substring(0, end + 1));
      }
    }
    return resource;
  }

  static String text(JsonObject json, String field, String otherwise) {
    JsonElement value = json.get(field);
    return value == null || value.isJsonNull() ? otherwise : value.getAsString();
  }

  JsonObject compose(String name, JsonObject request, Map<String, String> query) throws Refusal {
    JsonArray sources = request.getAsJsonArray("sourceObjects");
    check(
        !sources.isEmpty() && sources.size() <= MAX_SOURCES,
        400,
        "The number of source components must be from 1 to 32");
    List<ByteBuffer> parts = new ArrayList<>();
    for (JsonElement source : sources) {
      parts.add(get(text(source.getAsJsonObject(), "name", ""), Map.of()).content().duplicate());
    }
    ByteBuffer whole = ByteBuffer.allocate(parts.stream().mapToInt(ByteBuffer::remaining).sum());
    parts.forEach(whole::put);
    JsonObject composed =
        insert(name, request.getAsJsonObject("destination"), whole.array(), query);
    if (Boolean.parseBoolean(text(request, "deleteSourceObjects", "false"))) {
      for (JsonElement source : sources) {
        delete(text(source.getAsJsonObject(), "name", ""), Map.of());
      }
    }
    return composed;
  }

  /** Like Google, takes more than one call for a large object that changes its class. */
  JsonObject rewrite(String source, String name, JsonObject metadata, Map<String, String> query)
      throws Refusal {
    Stored stored =
        get(
            source,
            query.containsKey("sourceGeneration")
                ? Map.of("generation", query.get("sourceGeneration"))
                : Map.of());
    checkPrecondition(name, query);
    int size = stored.content().limit();
    boolean done =
        query.containsKey("rewriteToken")
            || size < 1 << 20
            || text(metadata, "storageClass", defaultClass).equals(defaultClass);
    JsonObject reply = new JsonObject();
    reply.addProperty("done", done);
    reply.addProperty("objectSize", Integer.toString(size));
    reply.addProperty("totalBytesRewritten", Integer.toString(done ? size : size / 2));
    if (done) {
      Map<String, String> options = new HashMap<>(query);
      options.compute("kmsKeyName", (key, none) -> query.get("destinationKmsKeyName"));
      reply.add("resource", insert(name, metadata, stored.content().array(), options));
    } else {
      reply.addProperty("rewriteToken", "half");
    }
    return reply;
  }

  synchronized void delete(String name, Map<String, String> query) throws Refusal {
    get(name, query);
    check(
        !hasRetentionPolicy,
        403,
        "Object '"
            + name
            + "' is subject to bucket's retention policy or object retention and cannot be deleted or overwritten until 2099-01-01");
    objects.remove(name);
  }

  synchronized void deleteFolder(String name) throws Refusal {
    NavigableSet<String> all = folders;
    if (all == null) {
      throw new Refusal(409, "The bucket does not support hierarchical namespace.");
    }
    check(all.contains(name), 404, "The folder does not exist.");
    check(
        Stream.of(objects.ceilingKey(name), all.higher(name))
            .noneMatch(next -> next != null && next.startsWith(name)),
        409,
        "The folder you tried to delete is not empty.");
    all.remove(name);
  }

  synchronized JsonObject list(Map<String, String> query) {
    String prefix = query.getOrDefault("prefix", "");
    String delimiter = query.getOrDefault("delimiter", "");
    int room = Math.min(MAX_PAGE, Integer.parseInt(query.getOrDefault("maxResults", "1000")));
    JsonArray items = new JsonArray();
    JsonArray prefixes = new JsonArray();
    JsonObject page = new JsonObject();
    String token = query.get("pageToken");
    String name =
        objects.ceilingKey(
            token == null ? prefix : new String(Base64.getUrlDecoder().decode(token), UTF_8));
    while (name != null && name.startsWith(prefix)) {
      if (items.size() + prefixes.size() == room) {
        page.addProperty(
            "nextPageToken", Base64.getUrlEncoder().encodeToString(name.getBytes(UTF_8)));
        break;
      }
      int cut = delimiter.isEmpty() ? -1 : name.indexOf(delimiter, prefix.length());
      if (cut < 0) {
        items.add(requireNonNull(objects.get(name)).resource());
        name = objects.higherKey(name);
      } else {
        prefixes.add(name.substring(0, cut + 1));
        name = objects.higherKey(name.substring(0, cut + 1) + Character.MAX_VALUE);
      }
    }
    page.addProperty("kind", "storage#objects");
    // Like Google, leave out what is empty, and what the client did not ask for.
    String fields = query.getOrDefault("fields", "items,prefixes,nextPageToken");
    Map.of("items", items, "prefixes", prefixes)
        .forEach(
            (field, values) -> {
              if (!values.isEmpty()) {
                page.add(field, values);
              }
            });
    page.keySet().removeIf(field -> !field.equals("kind") && !fields.contains(field));
    return page;
  }

  /** Describes the bucket, which has soft delete for seven days, as a new one does. */
  JsonObject bucket() {
    return JsonParser.parseString(
            "{name: '%s', storageClass: '%s', softDeletePolicy: {retentionDurationSeconds: '604800'}}"
                .formatted(Server.BUCKET, defaultClass))
        .getAsJsonObject();
  }
}
