package dev.cairn.support;

import static dev.cairn.support.GcsObjects.check;
import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import dev.cairn.support.GcsObjects.Refusal;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.URI;
import java.net.URLDecoder;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import java.util.NavigableSet;
import java.util.Objects;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentSkipListSet;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.zip.GZIPInputStream;
import org.jspecify.annotations.Nullable;

/**
 * The object calls of the Cloud Storage JSON API, in memory and strict: preconditions, multipart
 * and resumable uploads, checksums, compose, ranges and paging. It refuses whatever it does not
 * know.
 */
public final class GcsServer implements Server {
  private static final Pattern ROUTE =
      Pattern.compile(
          "(/upload|/download)?/storage/v1/b/([^/]+)/o(?:/([^/]+)(?:/(compose|rewriteTo)(?:/b/[^/]+/o/([^/]+))?)?)?");
  private static final Pattern RANGE = Pattern.compile("bytes=([0-9]+)-([0-9]*)");
  private static final Pattern CONTENT_RANGE =
      Pattern.compile("bytes (?:\\*|([0-9]+)-([0-9]+))/(?:\\*|([0-9]+))");
  private static final int CHUNK_ALIGNMENT = 256 << 10;
  private static final Set<String> PARAMETERS =
      Set.of(
          "alt",
          "delimiter",
          "destinationKmsKeyName",
          "fields",
          "generation",
          "ifGenerationMatch",
          "kmsKeyName",
          "maxResults",
          "name",
          "pageToken",
          "prefix",
          "projection",
          "rewriteToken",
          "sourceGeneration",
          "uploadType",
          "upload_id");

  private static final class Session {
    final JsonObject metadata;
    final Map<String, String> query;
    final ByteArrayOutputStream content = new ByteArrayOutputStream();
    @Nullable JsonObject result;

    Session(JsonObject metadata, Map<String, String> query) {
      this.metadata = metadata;
      this.query = query;
    }
  }

  private final GcsObjects objects = new GcsObjects();
  private final Map<String, Session> sessions = new ConcurrentHashMap<>();
  private final ExecutorService threads = Executors.newCachedThreadPool();
  private final HttpServer http;

  /** Starts the server. */
  public GcsServer() throws IOException {
    System.setProperty("sun.net.httpserver.nodelay", "true");
    http = HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), 200);
    http.setExecutor(threads);
    http.createContext("/", this::handle);
    http.start();
  }

  /** Sets the class of new objects that name none. */
  public void defaultClass(String storageClass) {
    objects.defaultClass = storageClass;
  }

  /** Sets the key of new objects that name none. */
  public void defaultKmsKey(String key) {
    objects.defaultKmsKey = key;
  }

  /** Gives the bucket a hierarchical namespace, and returns a live view of its folders. */
  public Set<String> hierarchicalNamespace() {
    NavigableSet<String> folders = new ConcurrentSkipListSet<>();
    objects.folders = folders;
    return folders;
  }

  /** Has the bucket refuse to delete any object. */
  public void retentionPolicy() {
    objects.hasRetentionPolicy = true;
  }

  private void handle(HttpExchange exchange) throws IOException {
    try (exchange) {
      try {
        route(exchange);
      } catch (Refusal | RuntimeException e) {
        JsonObject error = new JsonObject();
        int status = e instanceof Refusal refusal ? refusal.status : 400;
        error.addProperty("code", status);
        error.addProperty("message", e.getMessage());
        JsonObject body = new JsonObject();
        body.add("error", error);
        reply(exchange, status, body);
      }
    }
  }

  private void route(HttpExchange exchange) throws IOException, Refusal {
    boolean zipped = "gzip".equals(exchange.getRequestHeaders().getFirst("Content-Encoding"));
    byte[] body =
        (zipped ? new GZIPInputStream(exchange.getRequestBody()) : exchange.getRequestBody())
            .readAllBytes();
    if (exchange.getRequestURI().getRawPath().equals("/storage/v1/b/" + BUCKET)) {
      reply(exchange, 200, objects.bucket());
      return;
    }
    String folders = "/storage/v1/b/" + BUCKET + "/folders/";
    String path = exchange.getRequestURI().getRawPath();
    if (path.startsWith(folders) && exchange.getRequestMethod().equals("DELETE")) {
      objects.deleteFolder(decode(path.substring(folders.length())));
      exchange.sendResponseHeaders(204, -1);
      return;
    }
    Matcher route = ROUTE.matcher(exchange.getRequestURI().getRawPath());
    check(route.matches(), 400, "Unknown path");
    check(route.group(2).equals(BUCKET), 404, "The specified bucket does not exist.");
    Map<String, String> query = query(exchange);
    String name = decode(route.group(3));
    String kind =
        "/upload".equals(route.group(1))
            ? query.getOrDefault("uploadType", "")
            : route.group(4) != null
                ? route.group(4)
                : name.isEmpty() ? "objects" : query.getOrDefault("alt", "json");
    switch (exchange.getRequestMethod() + " " + kind) {
      case "GET objects" -> reply(exchange, 200, objects.list(query));
      case "GET json" -> reply(exchange, 200, objects.get(name, query).resource());
      case "GET media" -> download(exchange, objects.get(name, query));
      case "DELETE json" -> {
        objects.delete(name, query);
        exchange.sendResponseHeaders(204, -1);
      }
      case "POST compose" ->
          reply(exchange, 200, objects.compose(name, json(body, 0, body.length), query));
      case "POST rewriteTo" ->
          reply(
              exchange,
              200,
              objects.rewrite(name, decode(route.group(5)), json(body, 0, body.length), query));
      case "POST multipart" -> reply(exchange, 200, multipart(exchange, body, query));
      case "POST resumable" -> begin(exchange, json(body, 0, body.length), query);
      case "PUT resumable" -> resume(exchange, body, query);
      default -> throw new Refusal(400, "Unknown call");
    }
  }

  private static String decode(@Nullable String name) {
    return name == null ? "" : URLDecoder.decode(name.replace("+", "%2B"), UTF_8);
  }

  private static Map<String, String> query(HttpExchange exchange) throws Refusal {
    Map<String, String> query = new HashMap<>();
    for (String pair :
        Objects.requireNonNullElse(exchange.getRequestURI().getRawQuery(), "").split("&", -1)) {
      String[] parts = pair.split("=", 2);
      check(pair.isEmpty() || PARAMETERS.contains(parts[0]), 400, "Unknown parameter " + parts[0]);
      query.put(parts[0], parts.length < 2 ? "" : URLDecoder.decode(parts[1], UTF_8));
    }
    return query;
  }

  private static void download(HttpExchange exchange, GcsObjects.Stored stored)
      throws IOException, Refusal {
    int size = stored.content().limit();
    long from = 0;
    long end = size;
    String range = exchange.getRequestHeaders().getFirst("Range");
    if (range != null) {
      Matcher bounds = RANGE.matcher(range);
      check(bounds.matches(), 400, "Bad range");
      from = Long.parseLong(bounds.group(1));
      end = bounds.group(2).isEmpty() ? size : Math.min(size, Long.parseLong(bounds.group(2)) + 1);
      check(from < size, 416, "The requested range cannot be satisfied.");
      exchange
          .getResponseHeaders()
          .set("Content-Range", "bytes " + from + "-" + (end - 1) + "/" + size);
    }
    exchange.getResponseHeaders().set("x-goog-generation", stored.generation());
    exchange.sendResponseHeaders(range == null ? 200 : 206, end == from ? -1 : end - from);
    for (long at = from; at < end; at += CHUNK_ALIGNMENT) {
      exchange
          .getResponseBody()
          .write(stored.content().array(), (int) at, (int) Math.min(CHUNK_ALIGNMENT, end - at));
    }
  }

  private JsonObject multipart(HttpExchange exchange, byte[] body, Map<String, String> query)
      throws Refusal {
    String boundary =
        "\r\n--" + header(exchange, "Content-Type").replaceAll(".*boundary=\"?([^\";]+).*", "$1");
    String head = new String(body, 0, Math.min(body.length, 16_384), ISO_8859_1);
    int metadataStart = head.indexOf("\r\n\r\n") + 4;
    int metadataEnd = head.indexOf(boundary, metadataStart);
    int contentStart = head.indexOf("\r\n\r\n", metadataEnd) + 4;
    int contentEnd = body.length - (boundary + "--\r\n").length();
    check(
        new String(body, contentEnd, body.length - contentEnd, ISO_8859_1).startsWith(boundary),
        400,
        "No closing boundary");
    JsonObject metadata = json(body, metadataStart, metadataEnd);
    return insert(exchange, metadata, Arrays.copyOfRange(body, contentStart, contentEnd), query);
  }

  private JsonObject insert(
      HttpExchange exchange, JsonObject metadata, byte[] content, Map<String, String> query)
      throws Refusal {
    Matcher hash = Pattern.compile("crc32c=([^,]+)").matcher(header(exchange, "x-goog-hash"));
    if (hash.find()) {
      metadata.addProperty("crc32c", hash.group(1));
    }
    return objects.insert(nameOf(metadata, query), metadata, content, query);
  }

  private static String nameOf(JsonObject metadata, Map<String, String> query) {
    return query.getOrDefault("name", GcsObjects.text(metadata, "name", ""));
  }

  private void begin(HttpExchange exchange, JsonObject metadata, Map<String, String> query)
      throws IOException, Refusal {
    objects.checkPrecondition(nameOf(metadata, query), query);
    String id = UUID.randomUUID().toString();
    sessions.put(id, new Session(metadata, query));
    exchange
        .getResponseHeaders()
        .set(
            "Location",
            "http://"
                + header(exchange, "Host")
                + exchange.getRequestURI().getRawPath()
                + "?uploadType=resumable&upload_id="
                + id);
    exchange.sendResponseHeaders(200, -1);
  }

  private void resume(HttpExchange exchange, byte[] body, Map<String, String> query)
      throws IOException, Refusal {
    Session session = sessions.get(query.getOrDefault("upload_id", ""));
    if (session == null) {
      throw new Refusal(404, "No such upload");
    }
    Matcher range = CONTENT_RANGE.matcher(header(exchange, "Content-Range"));
    check(range.matches(), 400, "Bad Content-Range");
    synchronized (session) {
      if (session.result == null && range.group(1) != null) {
        long from = Long.parseLong(range.group(1));
        check(
            from <= session.content.size()
                && Long.parseLong(range.group(2)) - from + 1 == body.length,
            400,
            "The chunk does not follow on");
        check(
            range.group(3) != null || body.length % CHUNK_ALIGNMENT == 0,
            400,
            "The chunk is not a multiple of 256 KiB");
        int known = (int) Math.min(body.length, session.content.size() - from);
        session.content.write(body, known, body.length - known);
      }
      if (session.result == null && range.group(3) != null) {
        check(
            Long.parseLong(range.group(3)) == session.content.size(),
            400,
            "The total size is not what was sent");
        session.result =
            insert(exchange, session.metadata, session.content.toByteArray(), session.query);
      }
      if (session.result != null) {
        reply(exchange, 200, session.result);
        return;
      } else if (session.content.size() > 0) {
        exchange.getResponseHeaders().set("Range", "bytes=0-" + (session.content.size() - 1));
      }
      exchange.sendResponseHeaders(308, -1);
    }
  }

  private static String header(HttpExchange exchange, String name) {
    return Objects.requireNonNullElse(exchange.getRequestHeaders().getFirst(name), "");
  }

  private static JsonObject json(byte[] bytes, int from, int to) {
    return JsonParser.parseString(new String(bytes, from, to - from, UTF_8)).getAsJsonObject();
  }

  private static void reply(HttpExchange exchange, int status, JsonObject body) throws IOException {
    byte[] bytes = body.toString().getBytes(UTF_8);
    exchange.getResponseHeaders().set("Content-Type", "application/json; charset=UTF-8");
    exchange.sendResponseHeaders(status, bytes.length);
    exchange.getResponseBody().write(bytes);
  }

  @Override
  public URI endpoint() {
    return URI.create("http://127.0.0.1:" + http.getAddress().getPort());
  }

  @Override
  public String uri(String prefix, URI through) {
    return "gs://" + BUCKET + "/" + prefix + "?endpoint=" + through;
  }

  @Override
  public Map<String, String> environment() {
    return Map.of("STORAGE_EMULATOR_HOST", endpoint().getAuthority());
  }

  @Override
  public void close() {
    http.stop(0);
    threads.shutdownNow();
  }
}
